"""Waiting requests, in lanes of those that ask for the same thing.

If a lane's first request cannot start, none behind it can. So a decision looks at one a lane, however long the backlog.
"""

from typing import NamedTuple

from gpuledger.model.charge import Booking
from gpuledger.model.controllers import Controller
from gpuledger.model.groups import Group
from gpuledger.model.requests import GroupKey, Request
from tests.queue.before.accounts import Account, Accounts, Line
from tests.queue.before.fit import alone
from tests.queue.before.order import Place
from tests.queue.before.rules import Rules
from tests.queue.before.seats import Seat


class Need(NamedTuple):
    gpus: int
    minus_priority: float
    accounts: Accounts
    enforced: Accounts
    """Those of the accounts that can hold the request."""
    line: Line = Line()
    shared: Accounts = ()
    """Those of the enforced accounts that the teams of its pool take turns in."""
    bookable: Accounts = ()
    kin: GroupKey | None = None
    """Its group, or else its service. What such a lane asks for depends on its fellows."""
    group: Group | None = None
    service: Controller | None = None
    is_gathering: bool = False
    """The size of its group is not settled yet."""


def need_of(request: Request, place: Place, seat: Seat, rules: Rules) -> Need:
    """Without its group, whose size depends on its fellows."""
    enforced, line = seat.enforced, seat.line
    pool = line.team.quota if line.team and Account(line.team.quota) in enforced else None
    if (line.team and not pool) or not enforced:  # Where nothing can hold it, it need not wait for any turn either.
        line = Line(None, line.fair if enforced else None)
    shared = rules.pools[pool].shared if pool else ()
    need = Need(request.gpus, place.minus_priority, seat.accounts, enforced, line, shared, seat.bookable)
    if enforced and request.controller and (service := request.service):
        return need._replace(kin=service, service=request.controller)
    return need


class Lane:
    __slots__ = (
        "behind",
        "booking",
        "crossed",
        "demand",
        "members",
        "need",
        "path_to_fit",
        "path_to_reserve",
        "places",
        "quotas",
        "size",
    )

    def __init__(self, need: Need, path: Accounts, *, crossed: bool) -> None:
        self.need = need
        self.path_to_fit = self.path_to_reserve = path
        """The enforced accounts, the broadest first, less those in which a pool's turns decide."""
        if pool := need.line.pool:
            self.path_to_fit = tuple(each for each in path if each not in need.shared)
            self.path_to_reserve = tuple(each for each in path if each != Account(pool))
        self.quotas = frozenset(account.quota for account in path)
        self.crossed = crossed
        self.places: list[Place] = []
        self.demand = alone(need.gpus)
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
