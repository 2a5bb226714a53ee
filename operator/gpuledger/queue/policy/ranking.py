"""Goes through what a pool's teams wait for, in the order of a round and no further than need be."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from heapq import heappop, heappush, merge
from itertools import count, starmap
from operator import itemgetter
from typing import Any, TypeVar

from gpuledger.queue.lanes.index import Branch
from gpuledger.queue.lanes.places import Place
from gpuledger.queue.lanes.teams import Ask, Rows, Teams
from gpuledger.queue.policy.order import Rank, Round, borrowed_by
from gpuledger.queue.quotas.accounts import Account
from gpuledger.queue.snapshot import Snapshot, once

Found = TypeVar("Found")
_FRONT = Place(-math.inf, 0, 0, "", "", "")


def by_rank(
    snapshot: Snapshot,
    top: str | None,
    round_: Round,
    look_at: Callable[[Branch], tuple[tuple[Any, ...], Found] | None],
    at_best: Callable[[Ask, Rank], Rank | None],
) -> Iterator[Found]:
    """What is found in the branches, the best first. One is looked at only if nothing found so far is ahead of it.

    `look_at` gives its find a rank, perhaps with a tie-breaker after it. `at_best` gives the best rank of any find for
    an ask from some rank on, or None if there can be none.
    """

    def in_order(ask: Ask, rows: Rows) -> Iterator[tuple[Rank, Branch | None]]:
        department = next(iter(snapshot.tree.pools[ask.pool].above), None)
        yield Rank(round_, _score(snapshot, round_, department), _FRONT), None  # Its rows wait for its turn.
        yield from merge(*(((_best_rank(snapshot, round_, each), each) for each in row) for row in rows.values()))

    def hopeful(ask: Ask, rows: Rows) -> Iterator[tuple[Rank, Branch | None]]:
        for rank, branch in in_order(ask, rows):
            if not (best := at_best(ask, rank)):
                return
            yield best, branch

    found, number = list[tuple[tuple[Any, ...], int, Found]](), count()
    for rank, branch in merge(*starmap(hopeful, rows_in(snapshot, top, round_).items()), key=itemgetter(0)):
        while found and found[0][0] < rank:
            yield heappop(found)[-1]
        if branch and (seen := look_at(branch)):
            heappush(found, (seen[0], next(number), seen[1]))
    yield from (each for *_, each in sorted(found))


def teams_in(snapshot: Snapshot, top: str | None, round_: Round) -> set[Account]:
    """All that may have a request in that round."""
    return {team_of(each) for rows in rows_in(snapshot, top, round_).values() for row in rows.values() for each in row}


def rows_in(snapshot: Snapshot, top: str | None, round_: Round) -> dict[Ask, Rows]:
    """In that pool with its departments, or in all."""
    pools, asks = snapshot.tree.pools, filed_teams(snapshot).rows[round_]
    if asks and top:
        asks = {ask: rows for ask, rows in asks.items() if pools[ask.pool].top == top}
    if asks and round_ == Round.WITHIN_DEPARTMENT:
        levels = {ask: map(snapshot.balance, pools[ask.pool].above) for ask in asks}
        asks = {ask: rows for ask, rows in asks.items() if any(each.fits(ask.demand) for each in levels[ask])}
    return asks


def team_of(branch: Branch) -> Account:
    assert branch.line.team
    return branch.line.team


@once
def filed_teams(snapshot: Snapshot) -> Teams:
    """Files again those that have changed since the last decision."""
    waiting, teams = snapshot.state.waiting, snapshot.state.waiting.teams
    if not teams.is_filled:
        teams.is_filled, teams.stale = True, {team for pool in snapshot.tree.pools for team in waiting.teams_of(pool)}
    stale = sorted(team for team in teams.stale if team and team.quota in snapshot.tree.pools)
    teams.stale.clear()
    for team in stale:
        teams.unfile(team)
        for level in snapshot.tree.levels(team):
            teams.in_demand[level.quota].pop(level.holder or "", None)
    for team in stale:
        for branch in snapshot.branches_of(team):
            for round_, row in _rows_for(snapshot, team, branch):
                teams.file(team, round_, row, branch, partial(_best_rank, snapshot, round_))
    return teams


def _rows_for(snapshot: Snapshot, team: Account, branch: Branch) -> Iterator[tuple[Round, object]]:
    guarantee, demand = snapshot.balance(team), branch.demand
    if demand.jumps_the_line:
        yield Round.UNDER_WAY, None
    if guarantee.fits(demand):
        yield Round.GUARANTEED, None
    # With the same loan and weight, what two teams have borrowed lately fades alike.
    pace = max(guarantee.used - guarantee.limit, 0), snapshot.tree.weight_of(team)
    if snapshot.tree.pools[team.quota].above:
        yield Round.WITHIN_DEPARTMENT, pace
    yield Round.OTHER, pace


def _best_rank(snapshot: Snapshot, round_: Round, branch: Branch) -> Rank:
    """A branch that is within a guarantee may give its turn to an older, larger request of its team."""
    team = team_of(branch)
    place = branch.first().among_teams() if round_ == Round.OTHER else _oldest_of(snapshot, team)
    return Rank(round_, _score(snapshot, round_, team), place)


@once
def _oldest_of(snapshot: Snapshot, team: Account) -> Place:
    return min(each.first().among_teams() for each in snapshot.branches_of(team))


def _score(snapshot: Snapshot, round_: Round, level: Account | None) -> tuple[float, ...]:
    return _borrowed_by(snapshot, level) if level and round_ > Round.GUARANTEED else ()


_borrowed_by = once(borrowed_by)
