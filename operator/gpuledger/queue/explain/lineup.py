"""The order in which the waiting requests would be released, if room came and nothing else changed."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from heapq import merge
from typing import Literal, NamedTuple

from gpuledger.queue.lanes.lane import Lane
from gpuledger.queue.lanes.places import Place, place_of
from gpuledger.queue.policy.borrowing import awaited_by, claim_of, fits_beside_guarantees
from gpuledger.queue.policy.check import check_lane
from gpuledger.queue.policy.order import Rank, place_in_line, rank_of, rank_under_way
from gpuledger.queue.policy.turns import keeper_over, turns_in
from gpuledger.queue.policy.verdict import HOPELESS
from gpuledger.queue.quotas.accounts import Account, Line
from gpuledger.queue.snapshot import Snapshot, once

Claim = Literal["guarantee", "loan"]
_UNDER_WAY, _GUARANTEES, _LOANS = 0, 1, 2
"""The numbers of those passes over a line."""


class Spot(NamedTuple):
    place: Place
    claim: Claim | None = None
    """In a pool: whether it would start within a guarantee, after those of its team that are ahead of it."""
    passed_over: bool = False
    """Room in its pool would not start it, as a limit of its own, a budget or the others' guarantees would hold it."""


class _Unit(NamedTuple):
    """One request, or the waiting members of a group, which go together."""

    lane: Lane
    places: list[Place]


_Ranked = tuple[int, Rank, list[Spot]]


@once
def line_up(snapshot: Snapshot) -> list[Spot]:
    """Every gated request. Outside pools and FairShare, that is the order of their places."""
    plain, units = list[Spot](), defaultdict[Line, dict[object, _Unit]](dict)
    for place, lane in sorted(
        (place_of(e.request), e.lane) for e in snapshot.state.entries.values() if e.request.is_gated
    ):
        if lane and lane.key.line.takes_turns:
            whose = (lane.key.group and lane.key.owner) or place.id
            units[lane.key.line].setdefault(whose, _Unit(lane, [])).places.append(place)
        else:
            plain.append(Spot(place))
    teams_of = defaultdict(list)
    for line, own in units.items():
        teams_of[line.pool or line].append(_on_paper(snapshot.what_if(), line, list(own.values())))
    lines = [plain]
    for pool, teams in teams_of.items():
        has_free_gpus = isinstance(pool, str) and snapshot.balance(Account(pool)).free > 0
        first = _first_in(snapshot, str(pool)) if has_free_gpus else None
        # A merge compares only the heads, so each team keeps its own order.
        turns = sorted(merge(*teams), key=lambda ranked: not first or ranked[-1][0].place.id != first.id)
        lines.append([spot for *_, spots in turns for spot in spots])
    return list(merge(*lines, key=lambda spot: spot.place))


def _first_in(snapshot: Snapshot, pool: str) -> Place | None:
    lane, keeper = turns_in(snapshot, pool).next, keeper_over(snapshot, pool)
    return lane.first() if lane else keeper and keeper.place


def _on_paper(what_if: Snapshot, line: Line, units: list[_Unit]) -> Iterator[_Ranked]:
    """Releases one line in the rounds of a pool's turns. Limits that it shares with other lines are left out."""
    team = line.team

    def claim(lane: Lane) -> Account | None:
        return team and claim_of(what_if, team, lane.demand._replace(gpus=lane.demand.unbooked))

    def may_start(lane: Lane) -> bool:
        """Once what it awaits has room."""
        awaited, waits = awaited_by(what_if, lane), check_lane(what_if, lane.deciding).waits
        return all((each.account in awaited or each.on_nodes) and each.reason not in HOPELESS for each in waits)

    def may_borrow(lane: Lane) -> bool:
        return not team or fits_beside_guarantees(what_if, team, lane.demand)

    passes: list[Callable[[Lane], bool]] = [
        lambda lane: lane.demand.jumps_the_line and may_start(lane),
        lambda lane: bool(claim(lane)) and may_start(lane),
        lambda lane: may_borrow(lane) and may_start(lane),
        may_borrow,
        lambda _: True,
    ]
    for number, accepts in enumerate(passes):
        left = []
        for unit in _by_turn(what_if, line, units):
            if not accepts(unit.lane):
                left.append(unit)
                continue
            within, first = claim(unit.lane), unit.places[0]
            rank = rank_of(what_if, first, team, within if number == _GUARANTEES else None)
            told: Claim | None = team and ("guarantee" if within else "loan")
            spots = [Spot(place, told, number > _LOANS) for place in unit.places]
            yield number, rank_under_way(first) if number == _UNDER_WAY else rank, spots
            what_if.release(unit.lane)
        units = sorted(left, key=lambda unit: unit.places[0])


def _by_turn(what_if: Snapshot, line: Line, units: list[_Unit]) -> Iterable[_Unit]:
    """Lazily, so that under FairShare each user's next request counts what has been released until then."""
    of_user = defaultdict(list)
    for unit in units:
        of_user[line.fair and what_if.first_in(unit.lane).user].append(unit)
    return merge(*of_user.values(), key=lambda unit: place_in_line(what_if, unit.lane, unit.places[0]))
