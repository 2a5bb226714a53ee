"""GPUs that a service or a running group has just lost, kept for the pod that replaces the one that went.

They follow from seeing a pod go, so they are the one thing that a restart forgets. They last only seconds.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from gpuledger.model.requests import GroupKey, Request
from tests.queue.before.accounts import Accounts

KEEP_SECONDS = 15
JOB_KEEP_SECONDS = 45
"""A Job waits 10, 20 and then 40 seconds before it replaces a pod."""


@dataclass
class _Vacancy:
    is_service: bool
    owed: int = 0
    """GPUs of pods that have gone or are going, and have no replacement yet."""
    leaving: dict[str, int] = field(default_factory=dict)
    still_held: int = 0
    """By those that are leaving."""
    taken: dict[str, int] = field(default_factory=dict)
    """What each replacement took, in case its release fails."""
    ends_at: float = math.inf

    @property
    def kept(self) -> int:
        return max(self.owed - self.still_held, 0)


class Vacancies:
    def __init__(self) -> None:
        self.of_kin: dict[GroupKey, dict[Accounts, _Vacancy]] = {}

    def kept(self, key: GroupKey) -> dict[Accounts, int]:
        return {seat: each.kept for seat, each in self.of_kin[key].items() if each.kept} if key in self.of_kin else {}

    def ends_at(self, key: GroupKey) -> float:
        return min((each.ends_at for each in self._of(key)), default=math.inf)

    def is_leaving(self, key: GroupKey, request: Request) -> bool:
        return any(request.id in each.leaving for each in self._of(key))

    def note_leaving(self, key: GroupKey, seat: Accounts, request: Request) -> None:
        """A ReplicaSet replaces a pod as soon as that is told to stop."""
        if not self.is_leaving(key, request):
            vacancy = self.of_kin.setdefault(key, {}).setdefault(seat, _Vacancy(request.kind != "task"))
            vacancy.leaving[request.id] = request.gpus
            vacancy.owed += request.gpus
            vacancy.still_held += request.gpus

    def note_gone(self, key: GroupKey, request: Request, now: float, *, is_replaced: bool) -> None:
        for vacancy in self._of(key):
            gpus = vacancy.leaving.pop(request.id, 0)
            vacancy.still_held -= gpus
            if not is_replaced:
                vacancy.owed = max(vacancy.owed - gpus, 0)
            elif gpus:
                is_jobs = request.controller and request.controller.kind == "Job"
                # In whole seconds, or a drain of many pods would have all vacancies looked at once for each.
                vacancy.ends_at = now // 1 + (JOB_KEEP_SECONDS if is_jobs else KEEP_SECONDS)

    def fill(self, key: GroupKey, seat: Accounts, request_id: str, gpus: int) -> None:
        if (vacancy := self.of_kin.get(key, {}).get(seat)) and (taken := min(gpus, vacancy.owed)) > 0:
            vacancy.taken[request_id] = taken
            vacancy.owed -= taken

    def unfill(self, key: GroupKey, request_id: str) -> None:
        for vacancy in self._of(key):
            vacancy.owed += vacancy.taken.pop(request_id, 0)

    def review(self, key: GroupKey, now: float, *, has_members: bool) -> None:
        """A group with no member left has no place to keep, unless it is a service."""
        seats = self.of_kin.get(key, {})
        for seat, vacancy in list(seats.items()):
            if vacancy.ends_at <= now:
                vacancy.owed, vacancy.ends_at = min(vacancy.owed, vacancy.still_held), math.inf
                vacancy.taken.clear()
            is_over = not vacancy.leaving and vacancy.ends_at == math.inf
            if is_over or not (has_members or vacancy.is_service):
                del seats[seat]
        if not seats:
            self.of_kin.pop(key, None)

    def _of(self, key: GroupKey) -> Iterator[_Vacancy]:
        return iter(self.of_kin.get(key, {}).values())
