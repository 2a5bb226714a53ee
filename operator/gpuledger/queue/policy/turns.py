"""Whose turn it is in a pool."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from gpuledger.queue.lanes.index import Branch
from gpuledger.queue.lanes.lane import Lane
from gpuledger.queue.lanes.places import Place
from gpuledger.queue.policy.borrowing import barred_teams, could_fit_pool, fits_beside_guarantees, fits_pool
from gpuledger.queue.policy.keeping import first_keeper, in_order, kept_from
from gpuledger.queue.policy.order import place_in_line, rank_among_borrowers, rank_among_guarantees
from gpuledger.queue.quotas.accounts import Account
from gpuledger.queue.snapshot import Snapshot, once


class Turn(NamedTuple):
    team: Account
    place: Place
    lane: Lane | None = None
    """None if the request at `place` cannot start yet, and the pool's free GPUs are kept for it."""
    guaranteed: bool = False


@once
def turn_in(snapshot: Snapshot, pool: str) -> Turn | None:
    return next(_turns(snapshot, pool), None)


def _turns(snapshot: Snapshot, pool: str) -> Iterator[Turn]:
    teams = teams_in(snapshot, pool)
    with_owners = teams if snapshot.state.waiting.of_owner else []

    # 1. Members of started groups, and replacements, for which the pool has room.
    yield from _oldest_first([team.booked_turn() for team in with_owners])

    # 2. Requests within their team's guarantee. Freed GPUs are kept for them at once.
    guaranteed = [turn for team in teams if (turn := team.guaranteed_turn())]
    guaranteed.sort(key=lambda turn: rank_among_guarantees(snapshot, turn.team, turn.place))
    if guaranteed and not snapshot.being_reclaimed(pool):  # What was evicted for the first is not for another to take.
        yield from (turn for turn in guaranteed if turn.lane)
    yield from guaranteed

    # 3. Started groups that lack room.
    yield from _oldest_first([team.incomplete_turn() for team in with_owners])

    # 4. Borrowers, by what their teams have borrowed.
    ranks = {team: rank_among_borrowers(snapshot, team.account) for team in teams}
    for _, equals in groupby(sorted(teams, key=ranks.__getitem__), key=ranks.__getitem__):
        yield from _oldest_first([team.borrowing_turn() for team in equals])


def _oldest_first(turns: list[Turn | None]) -> list[Turn]:
    return sorted(filter(None, turns), key=lambda turn: turn.place.among_teams())


def teams_in(snapshot: Snapshot, pool: str) -> "list[Team]":
    lines = snapshot.state.waiting.lines_with_room(pool)
    return [Team(snapshot, line.shape.line.team, line.passing()) for line in lines if line.shape.line.team]


class Team:
    """One team's lanes that lack nothing but their turn and room in the pool, in branches by what they ask for."""

    def __init__(self, snapshot: Snapshot, account: Account, branches: list[Branch]) -> None:
        self._snapshot, self.account, self.branches = snapshot, account, branches
        self._guarantee = snapshot.balance(account)

    @property
    def has_unused_guarantee(self) -> bool:
        return self._guarantee.used < self._guarantee.limit

    def booked_turn(self) -> Turn | None:
        return self._first([each for each in self.branches if each.shape.demand.jumps_the_line and self._fits(each)])

    def guaranteed_turn(self) -> Turn | None:
        if not (first := self.has_unused_guarantee and self._first(self.within_guarantee())):
            return None
        if (keeper := self.keeper_of_guarantee()) and keeper < first.place:
            return Turn(self.account, keeper, guaranteed=True)
        has_room = first.lane and fits_pool(self._snapshot, self.account.quota, first.lane.demand)
        return Turn(self.account, first.place, first.lane if has_room else None, guaranteed=True)

    def incomplete_turn(self) -> Turn | None:
        keeper = self._keeper([each for each in self.branches if each.shape.demand.completes_group])
        return Turn(self.account, keeper) if keeper else None

    def borrowing_turn(self) -> Turn | None:
        if self.account in barred_teams(self._snapshot):
            return None
        first, keeper = self._first(list(filter(self._fits, self.branches))), self._keeper(self.branches)
        return Turn(self.account, keeper) if keeper and not (first and first.place <= keeper) else first

    def within_guarantee(self) -> list[Branch]:
        guarantee, pool = self._guarantee, self.account.quota
        fitting = (each for each in self.branches if guarantee.fits(each.shape.demand))
        return [each for each in fitting if could_fit_pool(self._snapshot, pool, each.shape.demand)]

    def keeper_of_guarantee(self) -> Place | None:
        """A large pod that the guarantee could hold alone must not be starved by its own team's small ones."""
        guarantee = self._guarantee
        lacking = (each for each in self.branches if not guarantee.fits(each.shape.demand))
        return self._keeper([each for each in lacking if each.shape.demand.whole <= guarantee.limit])

    def _fits(self, branch: Branch) -> bool:
        return fits_pool(self._snapshot, self.account.quota, branch.shape.demand)

    def _first(self, branches: list[Branch]) -> Turn | None:
        """The first of these from which no room is kept."""
        for lane in in_order(self._snapshot, branches) if branches else ():
            if not kept_from(self._snapshot, lane):
                return Turn(self.account, place_in_line(self._snapshot, lane), lane)
        return None

    def _keeper(self, branches: list[Branch]) -> Place | None:
        """The first of these that lacks room in the pool, and may have it kept."""
        snapshot, lacking = self._snapshot, (each for each in branches if not self._fits(each))
        hopeful = (each for each in lacking if fits_beside_guarantees(snapshot, self.account, each.shape.demand))
        return first_keeper(snapshot, hopeful, self.account, own_line=True)
