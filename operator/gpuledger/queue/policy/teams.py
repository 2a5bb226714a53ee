"""Goes through what a pool's teams wait for, in the order of a round and no further than need be."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from heapq import heappop, heappush, merge
from itertools import count, takewhile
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
    is_hopeful: Callable[[Ask, Rank], bool],
) -> Iterator[Found]:
    """What is found in the branches, the best first. One is looked at only if nothing found so far is ahead of it.

    `look_at` gives its find a rank, perhaps with a tie-breaker after it, which is never ahead of `_best_rank`. Once an
    ask is not hopeful at some rank, the branches behind that are left out.
    """
    asks = rows_in(snapshot, top, round_)
    if not (hopeful := {ask for ask in asks if is_hopeful(ask, Rank(round_, (), _FRONT))}):
        return

    def ranked(ask: Ask, row: list[Branch]) -> Iterator[tuple[Rank, Ask, Branch]]:
        return ((_best_rank(snapshot, round_, each), ask, each) for each in takewhile(lambda _: ask in hopeful, row))

    rows = (ranked(ask, row) for ask in asks if ask in hopeful for row in asks[ask].values())
    found, number = list[tuple[tuple[Any, ...], int, Found]](), count()
    for rank, ask, branch in merge(*rows, key=lambda each: each[0]):
        while found and found[0][0] < rank:
            yield heappop(found)[-1]
        if not (ask in hopeful and is_hopeful(ask, rank)):
            hopeful.discard(ask)
        elif seen := look_at(branch):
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
    return Rank(round_, _borrowed_by(snapshot, team) if round_ > Round.GUARANTEED else (), place)


@once
def _oldest_of(snapshot: Snapshot, team: Account) -> Place:
    return min(each.first().among_teams() for each in snapshot.branches_of(team))


_borrowed_by = once(borrowed_by)
