"""Ways to find the requests that hold GPUs, with no walk over them all."""

from bisect import insort
from typing import Generic, TypeVar

from gpuledger.model.quotas import Timeouts
from gpuledger.model.requests import GroupKey, Request
from tests.queue.before.accounts import Account
from tests.queue.before.bookings import remove_sorted

Key = TypeVar("Key")


class IdsBy(dict[Key, set[str]], Generic[Key]):
    __slots__ = ()

    def count(self, key: Key, request_id: str, sign: int) -> None:
        if sign < 0:
            (ids := self[key]).discard(request_id)
            if not ids:
                del self[key]
        elif known := self.get(key):
            known.add(request_id)
        else:
            self[key] = {request_id}


class Sizes(dict[Account, dict[int, int]]):
    """Each team's GPUs, by the size of the pod or group that they belong to."""

    __slots__ = ()

    def count(self, team: Account, request: Request, sign: int) -> None:
        sizes, gpus = self.get(team) or self.setdefault(team, {}), request.gpus
        size = request.gpus_with_group if request.group else gpus
        if total := sizes.get(size, 0) + sign * gpus:
            sizes[size] = total
            return
        sizes.pop(size, None)
        if not sizes:
            del self[team]

    def up_to(self, team: Account, largest: int) -> int:
        return sum(gpus for size, gpus in self[team].items() if size <= largest) if team in self else 0


class Holders:
    def __init__(self) -> None:
        self.of_team: IdsBy[Account] = IdsBy()
        self.sizes = Sizes()
        self.of_service: IdsBy[GroupKey] = IdsBy()
        self.leaving: set[str] = set()
        """Being deleted, or chosen for eviction."""
        self.not_started: set[str] = set()
        self.deadlines: list[tuple[float, str]] = []
        """When the start or run time-out of each holder that stays runs out. Sorted."""

    def count_progress(self, request: Request, sign: int) -> None:
        change = set.add if sign > 0 else set.remove
        if request.started_at is None:
            change(self.not_started, request.id)
        if request.is_leaving:
            change(self.leaving, request.id)
        elif (charge := request.charge) and charge.timeouts and (at := deadline_of(request, charge.timeouts)):
            (insort if sign > 0 else remove_sorted)(self.deadlines, (at, request.id))


def deadline_of(request: Request, timeouts: Timeouts) -> float | None:
    if request.started_at is None:
        return timeouts.start and request.holds_since + timeouts.start
    # A node's clock may be slow, but no pod starts before its release.
    return timeouts.run and max(request.started_at, request.holds_since) + timeouts.run
