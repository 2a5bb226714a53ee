"""GPUs that a service or a running group has just lost, set apart for the pod that replaces the one that went.

They follow from seeing a pod go, so they are the one thing that a restart forgets. They last only seconds.
"""

import math
from dataclasses import dataclass, field

from gpuledger.model.requests import Request
from gpuledger.queue.counting import Tally
from gpuledger.queue.lanes.lane import Entry
from gpuledger.queue.quotas.accounts import Accounts

KEEP_SECONDS = 15
JOB_KEEP_SECONDS = 45
"""A Job waits 10, 20 and then 40 seconds before it replaces a pod."""


@dataclass
class _Vacancy:
    is_service: bool
    owed: int = 0
    """GPUs of pods that have gone or are going, and have no replacement yet."""
    leaving: dict[str, int] = field(default_factory=dict)
    still_used: int = 0
    """By those that are leaving."""
    taken: dict[str, int] = field(default_factory=dict)
    """What each replacement took, in case its release fails."""
    ends_at: float = math.inf


class Vacancies(dict[Accounts, _Vacancy]):
    """Of one group or service."""

    def kept(self) -> Tally[Accounts]:
        return Tally({key: each.owed - each.still_used for key, each in self.items() if each.owed > each.still_used})

    def note_change(self, accounts: Accounts, old: Entry | None, new: Entry | None, booked: int, now: float) -> None:
        """For a request that used GPUs, or does now. `booked` is what its group had booked until then."""
        if new and new.uses_gpus:
            request = new.request
            if request.deletion_deadline is not None and not request.eviction:
                self._note_leaving(accounts, request)  # A ReplicaSet replaces a pod as soon as that is told to stop.
            elif old and old.request.is_gated and (vacancy := self.get(accounts)):
                newly_booked = request.charge.booking.left - booked if request.charge and request.charge.booking else 0
                vacancy.taken[request.id] = taken = max(min(request.gpus + newly_booked, vacancy.owed), 0)
                vacancy.owed -= taken
        elif new and new.request.is_gated:
            for vacancy in self.values():
                vacancy.owed += vacancy.taken.pop(new.request.id, 0)
        elif old:
            last = new.request if new else old.request
            # The replacement of a pod that we evicted would undo the eviction.
            if is_replaced := not (last.eviction or old.request.eviction) and _is_expected_back(last):
                self._note_leaving(accounts, old.request)
            self._note_gone(old.request, now, is_replaced=is_replaced)

    def review(self, now: float, *, has_members: bool) -> None:
        """A group with no member left has no place to keep, unless it is a service."""
        for accounts, vacancy in list(self.items()):
            if vacancy.ends_at <= now:
                vacancy.owed, vacancy.ends_at = min(vacancy.owed, vacancy.still_used), math.inf
                vacancy.taken.clear()
            is_over = not vacancy.leaving and vacancy.ends_at == math.inf
            if is_over or not (has_members or vacancy.is_service):
                del self[accounts]

    def _note_leaving(self, accounts: Accounts, request: Request) -> None:
        if not any(request.id in each.leaving for each in self.values()):
            vacancy = self.setdefault(accounts, _Vacancy(request.kind != "task"))
            vacancy.leaving[request.id] = request.gpus
            vacancy.owed += request.gpus
            vacancy.still_used += request.gpus

    def _note_gone(self, request: Request, now: float, *, is_replaced: bool) -> None:
        for vacancy in self.values():
            gpus = vacancy.leaving.pop(request.id, 0)
            vacancy.still_used -= gpus
            if not is_replaced:
                vacancy.owed = max(vacancy.owed - gpus, 0)
            elif gpus:
                is_jobs = request.controller and request.controller.kind == "Job"
                # In whole seconds, or a drain of many pods would have all vacancies looked at once for each.
                vacancy.ends_at = now // 1 + (JOB_KEEP_SECONDS if is_jobs else KEEP_SECONDS)


def _is_expected_back(request: Request) -> bool:
    """Engines retry pods that have no controller too, but not those that someone has removed by force."""
    if request.stage == "ended" and request.outcome:
        return request.outcome == "failed"
    return request.deletion_deadline is not None or bool(request.controller)
