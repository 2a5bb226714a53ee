"""The order in which the waiting requests would be released, if room came and nothing else changed."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from tests.queue.before.accounts import Account, Line, Room
from tests.queue.before.fit import Demand, could_fit, fits
from tests.queue.before.lanes import Lane
from tests.queue.before.order import Place, place_of, team_share
from tests.queue.before.reserve import Reservations
from tests.queue.before.state import QueueState
from tests.queue.before.turns import Turns

Claim = Literal["guarantee", "loan"]
_GUARANTEES, _LOANS = 1, 2
"""The numbers of those rounds."""


class Spot(NamedTuple):
    place: Place
    claim: Claim | None = None
    """In a pool: whether it would start within its team's guarantee, after those of the team that are ahead of it."""
    passed_over: bool = False
    """Room in its pool would not start it, as a limit of its own, a budget or the others' guarantees would hold it."""


class _Unit(NamedTuple):
    """One request, or the waiting members of a group, which go together."""

    places: list[Place]
    lane: Lane
    demand: Demand
    user: str | None


class _Taken(NamedTuple):
    rank: tuple[int, float, Place]
    """Among the teams of a pool, the smaller goes first."""
    spots: list[Spot]


def line_up(state: QueueState) -> list[Spot]:
    """Every held request. Outside pools and FairShare, that is the order of their places."""
    reservations = Reservations(state)
    plain, units = _units_by_line(state)
    lines: list[Iterable[Spot]] = [map(Spot, plain)]
    teams_of: defaultdict[str, list[list[_Taken]]] = defaultdict(list)
    for line, own in units.items():
        taken = _Forecast(reservations, line).order(own)
        if line.pool:
            teams_of[line.pool].append(taken)
        else:
            lines.append(spot for each in taken for spot in each.spots)
    for pool, teams in teams_of.items():
        # A merge compares only the heads, so each team keeps its own order.
        turns = list(heapq.merge(*teams, key=lambda each: each.rank))
        keeper = _keeper_in(reservations, pool)
        turns.sort(key=lambda each: each.spots[0].place.id != keeper)
        lines.append([spot for each in turns for spot in each.spots])
    return list(heapq.merge(*lines, key=lambda spot: spot.place))


def _units_by_line(state: QueueState) -> tuple[list[Place], dict[Line, list[_Unit]]]:
    plain = []
    units: dict[object, _Unit] = {}
    for place, entry in sorted((place_of(e.request), e) for e in state.entries.values() if e.request.held):
        lane = entry.lane
        if not (lane and any(lane.need.line)):
            plain.append(place)
        elif (key := (lane.need.group and lane.need.kin) or place.id) in units:
            units[key].places.append(place)
        else:
            units[key] = _Unit([place], lane, lane.demand, entry.request.user)
    by_line = defaultdict(list)
    for unit in units.values():
        by_line[unit.lane.need.line].append(unit)
    return plain, by_line


def _keeper_in(reservations: Reservations, pool: str) -> str | None:
    room = reservations.state.room(Account(pool))
    turn = Turns(reservations, pool).next() if room.used + room.booked < room.limit else None
    return turn.place.id if turn else None


class _Forecast:
    """Releases one line's requests on paper. Limits that it shares with other lines are left out of account."""

    def __init__(self, reservations: Reservations, line: Line) -> None:
        self._reservations = reservations
        self._state = reservations.state
        self._line = line
        self._turns = Turns(reservations, line.pool) if line.pool else None
        self._added: Counter[Account] = Counter()

    def order(self, units: list[_Unit]) -> list[_Taken]:
        """In the rounds of `Turns`: started groups, the guarantee and loans. Then what a limit holds, and the rest."""
        rounds: list[Callable[[_Unit], bool]] = [
            lambda unit: not unit.demand.yields and self._may_start(unit),
            lambda unit: self._claim_of(unit) == "guarantee" and self._may_start(unit),
            lambda unit: self._may_start(unit) and self._may_borrow(unit),
            self._may_borrow,
            lambda _: True,
        ]
        taken = []
        for number, accepts in enumerate(rounds):
            left = []
            for unit in self._by_turn(units):
                if not accepts(unit):
                    left.append(unit)
                    continue
                rank = (number, *self._rank_in(number, unit.places[0]))
                claim, passed_over = self._claim_of(unit), number > _LOANS
                taken.append(_Taken(rank, [Spot(place, claim, passed_over) for place in unit.places]))
                self._added.update(dict.fromkeys(unit.lane.need.accounts, unit.demand.unbooked))
            units = sorted(left, key=lambda unit: unit.places[0])
        return taken

    def _rank_in(self, round_number: int, place: Place) -> tuple[float, Place]:
        if self._turns and round_number == _GUARANTEES:
            return self._turns.rank_of(place)
        return self._team_share() if round_number >= _LOANS else 0, place.among_teams()

    def _by_turn(self, units: list[_Unit]) -> Iterable[_Unit]:
        """Lazily, so that under FairShare each user's next request counts what has been taken until then."""
        if not (fair := self._line.fair):
            return units
        of_user = defaultdict(list)
        for unit in units:
            of_user[unit.user].append(unit)

        def place(unit: _Unit) -> Place:
            user = Account(fair, "user", unit.user)
            return unit.places[0].with_share(self._state.memory.share(user, self._state.now) + self._added[user])

        return heapq.merge(*of_user.values(), key=place)

    def _room(self, account: Account) -> Room:
        room = self._state.room(account)
        return room.with_used(room.used + self._added[account])

    def _may_start(self, unit: _Unit) -> bool:
        """Once the pool, or outside pools the FairShare quota, has room."""
        awaited = unit.lane.need.shared or (Account(self._line.fair or ""),)
        if any(account not in awaited for account in self._reservations.kept_from(unit.lane, unit.demand)):
            return False
        return all(
            could_fit(unit.demand, self._state.room(account))
            if account in awaited
            else fits(unit.demand, self._room(account))
            for account in unit.lane.need.enforced
        )

    def _may_borrow(self, unit: _Unit) -> bool:
        team = self._line.team
        return not team or self._reservations.fits_beside_guarantees(team, unit.demand)

    def _claim_of(self, unit: _Unit) -> Claim | None:
        if not (team := self._line.team):
            return None
        room = self._room(team)
        return "guarantee" if room.used + room.booked + unit.demand.unbooked <= room.limit else "loan"

    def _team_share(self) -> float:
        if not (team := self._line.team):
            return 0
        state, before, after = self._state, self._state.room(team), self._room(team)
        newly_borrowed = max(after.used - after.limit, 0) - max(before.used - before.limit, 0)
        return team_share(state.memory.share(team, state.now) + newly_borrowed, state.rules.weight_of(team))
