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
from gpuledger.queue.nodes.wants import Want, Wants, want_of, without_amounts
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
    user: Account | None
    """By whose use FairShare orders it."""
    shared: Accounts
    """Those of the enforced accounts that the teams of its pool take turns in."""
    pools: Accounts
    """Those of the shared accounts that are pools."""
    want: Want
    hardware: tuple[str, ...]
    model: str | None
    choices: tuple[str | None, ...]
    """A request waits in a lane for each model that it could have. Where no quota is on a model, that is `None`."""
    owner: GroupKey | None = None
    """Its group, or else its service. What such a lane asks for depends on the owner's other pods."""
    service: Controller | None = None
    group: Group | None = None
    is_gathering: bool = False
    """The size of its group is not settled yet."""

    @property
    def choice(self) -> int:
        """0 for the model that its requests like best."""
        return self.choices.index(self.model)

    def stands_for(self, model: str | None) -> bool:
        """Whether this is the lane of its requests to go by, if their group has that model."""
        return self.model == (model if model in self.choices else self.choices[0])


def lane_key(
    request: Request,
    place: Place,
    assignment: Assignment,
    tree: QuotaTree,
    model: str | None,
    choices: tuple[str | None, ...],
) -> LaneKey:
    """Without its group, whose size depends on the other members."""
    enforced, line = assignment.enforced, assignment.line
    pool = tree.pools[line.team.quota] if line.team and Account(line.pool or "") in enforced else None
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
        user=Account(line.fair, "user", request.user) if line.fair else None,
        shared=pool.shared if pool else (),
        pools=pool.totals if pool else (),
        want=want_of(request, model),
        hardware=assignment.hardware,
        model=model,
        choices=choices,
        owner=service,
        service=request.controller if service else None,
    )


class Lane:
    __slots__ = ("behind", "booking", "demand", "is_dormant", "key", "members", "places", "size", "wants")

    def __init__(self, key: LaneKey) -> None:
        self.key = key
        self.places: SortedList[Place] = SortedList()
        self.ask(Demand(key.gpus, key.gpus, key.gpus), Wants(((key.want, 1),), key.hardware, key.choices))
        self.is_dormant = False
        """Its group has started on another model."""
        self.booking: Booking | None = None
        """What would be left of its group's booking afterwards."""
        self.behind: Lane | None = None
        """A group that has not started waits as one, behind its first request."""
        self.size = 1
        """Of its group, in pods with GPUs."""
        self.members = 0
        """How many of its requests the group needs."""

    def ask(self, demand: Demand, wants: Wants) -> None:
        """Sets what releasing its first request would take."""
        self.demand, self.wants = demand, wants
        if wants.hardware:
            # Pods of mixed kinds might fit where smaller ones did not, and each that is under way keeps its own nodes.
            is_exact = len(wants.pods) > 1 or demand.jumps_the_line
            self.demand = demand._replace(wants=wants if is_exact else wants.with_first(without_amounts(wants.first)))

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
    lanes: tuple[Lane, ...] = ()
    """One for each model that it could have, the likeliest first. `assignment` is of that one."""

    @property
    def open_lanes(self) -> list[Lane]:
        return [lane for lane in self.lanes if not lane.is_dormant]

    @property
    def lane(self) -> Lane | None:
        return next((lane for lane in self.lanes if not lane.is_dormant), self.lanes[0]) if self.lanes else None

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
        group = self.lanes[0].key.owner if self.lanes else request.charged_group or request.group_without_gpus
        return filter(None, (group, request.service))
