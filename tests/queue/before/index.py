"""Finds the first lane that passes a test in all its accounts, in a time that does not grow with the number of lanes.

Lanes form a tree: by line, by what they ask for, then by their accounts, from the broadest to the narrowest. A branch
lists those of its children that have a passing lane below them, in order. When an account fills up, its branch drops
out of its parent's list, and takes all the lanes below with it.
"""

from bisect import bisect_left, insort
from collections.abc import Callable, Hashable, Iterator
from operator import itemgetter
from typing import NamedTuple

from tests.queue.before.accounts import Account, Accounts, Line, Room
from tests.queue.before.fit import Demand
from tests.queue.before.lanes import Lane
from tests.queue.before.order import Place

Test = Callable[[Demand, Room], bool]

_PLACE = itemgetter(0)


class Shape(NamedTuple):
    """What all the lanes below a branch have in common. With one priority, their first request is also their oldest."""

    line: Line
    demand: Demand
    minus_priority: float
    crossed: bool


_NO_SHAPE = Shape(Line(), Demand(0, 0, 0), 0, False)


class Branch:
    __slots__ = ("account", "children", "fronts", "key", "listed_at", "parent", "passes", "shape")

    def __init__(self, parent: "Branch | None", key: Hashable, shape: Shape, account: Account | None) -> None:
        self.parent = parent
        self.key = key
        self.shape = shape
        self.account = account
        self.passes = True
        self.children: dict[Hashable, Branch] = {}
        self.fronts: list[tuple[Place, Branch | Lane]] = []
        """Its own lanes and its passing children, each with its first place. Sorted."""
        self.listed_at: Place | None = None
        """Its place among its parent's fronts."""

    def first(self) -> Place:
        return self.fronts[0][0]

    def passing_children(self) -> "list[Branch]":
        return [below for _, below in self.fronts if isinstance(below, Branch)]

    def passing_lanes(self) -> Iterator[Lane]:
        for _, below in self.fronts:
            yield from [below] if isinstance(below, Lane) else below.passing_lanes()

    def passes_from_the_top(self) -> bool:
        branch = self
        while branch.passes and branch.parent:
            branch = branch.parent
        return branch.passes


class LaneIndex:
    def __init__(self, room_of: Callable[[Account], Room], *, in_quota: Test, in_allowance: Test) -> None:
        self._room_of = room_of
        self._in_quota, self._in_allowance = in_quota, in_allowance
        self.root = Branch(None, None, _NO_SHAPE, None)
        """Its children are pools, and lines outside pools. A pool's are its teams' lines, and a line's are shapes."""
        self.branches: dict[Account, set[Branch]] = {}
        self._filed: dict[Lane, tuple[Branch, Place]] = {}

    def file(self, lane: Lane, demand: Demand, path: Accounts) -> None:
        """Call it again whenever the lane's first request or its demand changes."""
        before, first = self._filed.get(lane), lane.first()
        if before and before[0].shape.demand == demand:
            branch = before[0]
        else:
            line = lane.need.line
            shape, branch = Shape(line, demand, lane.need.minus_priority, lane.crossed), self.root
            for key in (line.pool, line, shape) if line.pool else (line, shape):
                branch = self._child(branch, key, shape, None)
            for account in path:
                branch = self._child(branch, account, shape, account)
        if before == (filed := (branch, first)):
            return
        if before:
            _unlist(*before)
        self._filed[lane] = filed
        insort(branch.fronts, (first, lane), key=_PLACE)
        if before and before[0] is not branch:
            self._pass_up(before[0])
        self._pass_up(branch)

    def drop(self, lane: Lane) -> None:
        if filed := self._filed.pop(lane, None):
            _unlist(*filed)
            self._pass_up(filed[0])

    def review(self, account: Account, room: Room) -> None:
        """Call it whenever the room changes in an account that has branches."""
        test = self._test_in(account)
        for branch in self.branches[account]:
            if (passes := test(branch.shape.demand, room)) != branch.passes:
                branch.passes = passes
                self._pass_up(branch)

    def _test_in(self, account: Account) -> Test:
        return self._in_quota if account.scope == "total" else self._in_allowance

    def _child(self, parent: Branch, key: Hashable, shape: Shape, account: Account | None) -> Branch:
        if (child := parent.children.get(key)) is None:
            child = parent.children[key] = Branch(parent, key, shape, account)
            if account:
                child.passes = self._test_in(account)(shape.demand, self._room_of(account))
                self.branches.setdefault(account, set()).add(child)
        return child

    def _pass_up(self, branch: Branch) -> None:
        """Tells each ancestor of the branch's new first place, and removes the branches that have become empty."""
        while parent := branch.parent:
            first = branch.fronts[0][0] if branch.passes and branch.fronts else None
            if not (branch.fronts or branch.children):
                self._remove(branch, parent)
            elif first == branch.listed_at:
                return
            if branch.listed_at:
                _unlist(parent, branch.listed_at)
            if first:
                insort(parent.fronts, (first, branch), key=_PLACE)
            branch.listed_at, branch = first, parent

    def _remove(self, branch: Branch, parent: Branch) -> None:
        del parent.children[branch.key]
        if account := branch.account:
            self.branches[account].remove(branch)
            if not self.branches[account]:
                del self.branches[account]


def _unlist(branch: Branch, place: Place) -> None:
    fronts = branch.fronts
    del fronts[0 if fronts[0][0] is place else bisect_left(fronts, place, key=_PLACE)]
