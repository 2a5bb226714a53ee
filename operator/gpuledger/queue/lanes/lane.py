"""Waiting requests, in lanes of those that ask for the same thing.

If a lane's first request cannot start, none behind it can. So a decision looks at one a lane, however long the backlog.
"""

from collections.abc import Iterator
from typing import NamedTuple

from sortedcontainers import SortedList

from gpuledger.model.groups.group import Group
from gpuledger.model.pods.charge import Booking
from gpuledger.model.pods.controllers import Controller
from gpuledger.model.requests import GroupKey, Request
from gpuledger.queue.lanes.places import Place
from gpuledger.queue.quotas.accounts import Account, Accounts, Line
from gpuledger.queue.quotas.assignments import Assignment
from gpuledger.queue.quotas.fit import Demand
from gpuledger.queue.quotas.tree import QuotaTree, Stop


class LaneKey(NamedTuple):
    gpus: int
    minus_priority: float
    accounts: Accounts
    enforced: Accounts
    bookable: Accounts
    path: tuple[Stop, ...]
    line: Line
    shared: Accounts
    """Those of the enforced accounts that the teams of its pool take turns in."""
    owner: GroupKey | None = None
    """Its group, or else its service. What such a lane asks for depends on the owner's other pods."""
    service: Controller | None = None
    group: Group | None = None
    is_gathering: bool = False
    """The size of its group is not settled yet."""


def lane_key(request: Request, place: Place, assignment: Assignment, tree: QuotaTree) -> LaneKey:
    """Without its group, whose size depends on the other members."""
    enforced, line = assignment.enforced, assignment.line
    pool = line.pool if line.pool and Account(line.pool) in enforced else None
    if not pool:  # What cannot make it wait cannot make it take turns either.
        line = Line(None, line.fair if enforced else None)
    service = request.service if enforced else None
    return LaneKey(
        gpus=request.gpus,
        minus_priority=place.minus_priority,
        accounts=assignment.accounts,
        enforced=enforced,
        bookable=assignment.bookable,
        path=assignment.path,
        line=line,
        shared=tree.pools[pool].shared if pool else (),
        owner=service,
        service=request.controller if service else None,
    )


class Lane:
    __slots__ = ("behind", "booking", "demand", "key", "members", "places", "size")

    def __init__(self, key: LaneKey) -> None:
        self.key = key
        self.places: SortedList[Place] = SortedList()
        self.demand = Demand(key.gpus, key.gpus, key.gpus)
        """What releasing its first request would take."""
        self.booking: Booking | None = None
        """What would be left of its group's booking afterwards."""
        self.behind: Lane | None = None
        """A group that has not started waits as one, behind its first request."""
        self.size = 1
        """Of its group, in pods with GPUs."""
        self.members = 0
        """How many of its requests the group needs."""

    def first(self) -> Place:
        return self.places[0]

    @property
    def deciding(self) -> "Lane":
        return self.behind or self


class Entry(NamedTuple):
    """How one request is counted, kept so that exactly this can be taken back."""

    request: Request
    assignment: Assignment
    uses_gpus: bool = False
    lane: Lane | None = None

    @property
    def project(self) -> str:
        return self.assignment.scope.project

    @property
    def accounts(self) -> Accounts:
        return self.assignment.accounts

    @property
    def quotas(self) -> list[str]:
        return [account.quota for account in self.assignment.totals]

    @property
    def team(self) -> Account | None:
        return self.assignment.line.team

    @property
    def group(self) -> Group | None:
        """Of one that waits, as far as its size is known."""
        return self.lane.key.group if self.lane else None

    @property
    def demand(self) -> Demand | None:
        return self.lane.deciding.demand if self.lane else None

    @property
    def is_unevictable(self) -> bool:
        return any(account.scope == "unevictable" for account in self.accounts)

    def owners(self) -> Iterator[GroupKey]:
        request = self.request
        group = self.lane.key.owner if self.lane else request.charged_group or request.group_without_gpus
        return filter(None, (group, request.service))
