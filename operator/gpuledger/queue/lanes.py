"""Waiting pods, in lanes of pods that ask for the same thing.

If a lane's first pod cannot start, none behind it can. So a decision looks at one pod a lane, however long the backlog.
"""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from gpuledger.model.groups import Group
from gpuledger.model.pods import Pod
from gpuledger.queue.accounts import Accounts

GroupKey = tuple[str, str]
"""Namespace and name."""


class Place(NamedTuple):
    """Sorts in release order."""

    minus_priority: int
    created_at: float
    name: str
    namespace: str
    uid: str


def place_of(pod: Pod) -> Place:
    return Place(-pod.priority, pod.life.created_at or 0, pod.name, pod.namespace, pod.uid)


class Need(NamedTuple):
    gpus: int
    priority: int
    accounts: Accounts
    enforced: Accounts
    """Those of the accounts that can hold the pod."""
    group: Group | None = None
    group_key: GroupKey | None = None


class Lane:
    __slots__ = ("messages", "need", "places")

    def __init__(self, need: Need) -> None:
        self.need = need
        self.places: list[Place] = []
        self.messages: Counter[str | None] = Counter()
        """What its pods show now, so that finding outdated messages needs no walk over the pods."""

    def first(self) -> Place:
        return self.places[0]


class Lanes:
    def __init__(self) -> None:
        self.by_quotas: dict[Accounts, dict[Need, Lane]] = {}
        """Keyed by the enforced totals, so that a full quota rules out all its lanes at once."""
        self.by_group: dict[GroupKey, set[Lane]] = {}
        self.large: set[Lane] = set()
        """Lanes that a smaller pod could pass."""

    def __iter__(self) -> Iterator[Lane]:
        return (lane for lanes in self.by_quotas.values() for lane in lanes.values())

    def add(self, pod: Pod, need: Need) -> Lane:
        lanes = self.by_quotas.setdefault(_totals(need), {})
        if (lane := lanes.get(need)) is None:
            lane = lanes[need] = Lane(need)
            if need.group_key:
                self.by_group.setdefault(need.group_key, set()).add(lane)
            if need.gpus > 1 or need.group:
                self.large.add(lane)
        insort(lane.places, place_of(pod))
        lane.messages[pod.queued_message] += 1
        return lane

    def remove(self, pod: Pod, lane: Lane) -> None:
        del lane.places[bisect_left(lane.places, place_of(pod))]
        lane.messages[pod.queued_message] -= 1
        if not lane.messages[pod.queued_message]:
            del lane.messages[pod.queued_message]
        if not lane.places:
            self._close(lane)

    def _close(self, lane: Lane) -> None:
        self.large.discard(lane)
        totals = _totals(lane.need)
        del self.by_quotas[totals][lane.need]
        if not self.by_quotas[totals]:
            del self.by_quotas[totals]
        if key := lane.need.group_key:
            self.by_group[key].remove(lane)
            if not self.by_group[key]:
                del self.by_group[key]


def _totals(need: Need) -> Accounts:
    return tuple(account for account in need.enforced if account.scope == "total")
