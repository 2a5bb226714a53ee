"""Finds the lanes that pass a test in all their accounts, in a time that does not grow with the number of lanes.

Lanes form a tree: by pool, by line, by what they ask for, then by their accounts, from the broadest to the narrowest.
When an account fills up, its branch drops out of its parent's list, and takes all the lanes below with it.
"""

from bisect import bisect_left, insort
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from heapq import heappop, heappush
from operator import itemgetter
from typing import NamedTuple

from gpuledger.queue.counting import Sets
from gpuledger.queue.lanes.lane import Lane
from gpuledger.queue.lanes.places import Place
from gpuledger.queue.quotas.accounts import Account, Line
from gpuledger.queue.quotas.fit import Balance, Demand
from gpuledger.queue.quotas.tree import Stop

Test = Callable[[Balance, Demand], bool]
_PLACE = itemgetter(0)
_NO_LINE, _NO_DEMAND = Line(), Demand(0, 0, 0)


class Shape(NamedTuple):
    """What all the lanes below a branch have in common. With one priority, their first request is also their oldest."""

    line: Line
    demand: Demand
    minus_priority: float


@dataclass(slots=True, eq=False)
class Branch:
    parent: "Branch | None" = None
    key: Hashable = None
    line: Line = _NO_LINE
    demand: Demand = _NO_DEMAND
    """Of all its lanes, if it is at or below a shape."""
    stop: Stop | None = None
    passes: bool = True
    closed_from: Place | None = None
    """It is left out for as long as it has no request ahead of this one."""
    children: "dict[Hashable, Branch]" = field(default_factory=dict)
    # Nearly all of these lists have one item, for which a SortedList takes several times the memory.
    listed: "list[tuple[Place, Branch | Lane]]" = field(default_factory=list)
    """Its own lanes, and its children that have a passing lane below them, by their first places."""
    listed_at: Place | None = None

    def first(self) -> Place:
        return self.listed[0][0]

    def below(self) -> "list[Branch]":
        """Its children that have a passing lane, in order."""
        return [below for _, below in self.listed if isinstance(below, Branch)]

    def upwards(self) -> "Iterator[Branch]":
        branch: Branch | None = self
        while branch:
            yield branch
            branch = branch.parent

    def deciding(self, account: Account) -> "Branch":
        """The branch at or above this one in which all lanes ask the same of this account."""
        return next(
            each
            for each in self.upwards()
            if (each.stop and each.stop.account == account) or isinstance(each.key, Shape)
        )

    def unlist(self, place: Place, item: "Branch | Lane") -> None:
        del self.listed[self.listed.index((place, item), bisect_left(self.listed, place, key=_PLACE))]

    def __lt__(self, other: "Branch") -> bool:
        """A request with a choice of models heads several. Which of them comes first decides nothing."""
        return False


def by_place(tops: Iterable[Branch], closed_to: Callable[[Lane], Iterable[Account]] = lambda _: ()) -> Iterator[Lane]:
    """The passing lanes. After a lane to which an account is closed, it skips the like of it there."""
    heap = sorted((top.first(), top, 0) for top in tops)
    skipped: set[Branch] = set()
    while heap:
        place, branch, position = heappop(heap)
        if skipped and not skipped.isdisjoint(branch.upwards()):
            continue
        if position + 1 < len(branch.listed):
            heappush(heap, (branch.listed[position + 1][0], branch, position + 1))
        if isinstance(below := branch.listed[position][1], Branch):
            heappush(heap, (place, below, 0))
        else:
            yield below
            skipped.update(map(branch.deciding, closed_to(below)))


class LaneIndex:
    def __init__(self, balance_of: Callable[[Account], Balance], *, in_quota: Test, in_allowance: Test) -> None:
        self._balance_of = balance_of
        self._in_quota, self._in_allowance = in_quota, in_allowance
        self.root = Branch()
        self.branches: Sets[Account, Branch] = Sets()
        self._filed: dict[Lane, tuple[Branch, Place]] = {}

    def file(self, lane: Lane, path: Iterable[Stop]) -> None:
        """Call it again whenever the lane's first request or its demand changes."""
        line, before = lane.key.line, self._filed.get(lane)
        branch, shape = self.root, Shape(line, lane.demand, lane.key.minus_priority)
        for key in filter(None, (line.pool, line.team or line, shape, *path)):
            branch = branch.children.get(key) or self._grow(branch, key, shape)
        if before:
            before[0].unlist(before[1], lane)
        self._filed[lane] = branch, lane.first()
        insort(branch.listed, (lane.first(), lane), key=_PLACE)
        if before and before[0] is not branch:
            self._pass_up(before[0])
        self._pass_up(branch)

    def drop(self, lane: Lane) -> None:
        if lane in self._filed:
            branch, place = self._filed.pop(lane)
            branch.unlist(place, lane)
            self._pass_up(branch)

    def review(self, account: Account) -> list[Branch]:
        """Call it whenever the balance changes in an account of `branches`. Returns those that this has turned."""
        balance, test = self._balance_of(account), self._test_in(account)
        turned = [branch for branch in self.branches[account] if test(balance, branch.demand) != branch.passes]
        for branch in turned:
            branch.passes = not branch.passes
            self._pass_up(branch)
        return [branch for branch in turned if branch.listed]

    def close(self, lane: Lane, account: Account) -> Branch:
        """Leaves out the lane and its later like in this account, until `open` is called with what this returns."""
        branch = self._filed[lane][0].deciding(account)
        branch.closed_from = lane.first()
        self._pass_up(branch)
        return branch

    def open(self, branch: Branch) -> None:
        branch.closed_from = None
        if branch.listed:
            self._pass_up(branch)

    def _test_in(self, account: Account) -> Test:
        return self._in_quota if account.scope == "total" else self._in_allowance

    def _grow(self, parent: Branch, key: Hashable, shape: Shape) -> Branch:
        child = parent.children[key] = Branch(parent, key, shape.line, shape.demand)
        if isinstance(key, Stop):
            child.stop = key
            child.passes = self._test_in(key.account)(self._balance_of(key.account), shape.demand)
            self.branches.count(key.account, child, +1)
        return child

    def _pass_up(self, branch: Branch) -> None:
        """Tells each ancestor of the branch's new first place, and removes the branches that have become empty."""
        while parent := branch.parent:
            first = branch.first() if branch.passes and branch.listed else None
            if first and branch.closed_from and first >= branch.closed_from:
                first = None
            if not (branch.listed or branch.children):
                del parent.children[branch.key]
                if branch.stop:
                    self.branches.count(branch.stop.account, branch, -1)
            elif first == branch.listed_at:
                return
            if branch.listed_at:
                parent.unlist(branch.listed_at, branch)
            if first:
                insort(parent.listed, (first, branch), key=_PLACE)
            branch.listed_at, branch = first, parent
