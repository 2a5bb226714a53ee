"""Whose turn it is in a pool: started groups, then guarantees, then the team that has borrowed least."""

import math
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from tests.queue.before.accounts import Account
from tests.queue.before.fit import Demand, could_fit, fits
from tests.queue.before.index import Branch
from tests.queue.before.lanes import Lane
from tests.queue.before.order import Place, team_share
from tests.queue.before.reserve import Candidate, Reservations


class Turn(NamedTuple):
    team: Account
    place: Place
    lane: Lane | None
    """None if the request at `place` cannot start yet, and the pool's free GPUs are kept for it."""
    guaranteed: bool

    def seniority(self) -> Place:
        return self.place.among_teams()


class Turns:
    """For one pool at one moment."""

    def __init__(self, reservations: Reservations, pool: str) -> None:
        self._reservations = reservations
        self._state = state = reservations.state
        self._pool = pool
        self._rooms = [state.room(account) for account in state.rules.pools[pool].shared]
        self._fitting: dict[Demand, bool] = {}
        branch = state.waiting.fitting.root.children.get(pool)
        lines = branch.passing_children() if branch else []
        self._lines = {line.shape.line.team: line for line in lines if line.shape.line.team}

    def next(self) -> Turn | None:
        if turn := self._started_group():
            return turn
        if guaranteed := sorted(filter(None, map(self._within_guarantee, self._lines)), key=self._rank):
            # What was evicted for an earlier pod is not for a later one to take, as that would cost a second round.
            ready = guaranteed[:1] if self._is_reclaiming() else guaranteed
            return next((turn for turn in ready if turn.lane), guaranteed[0])
        if turn := self._started_group_that_lacks_room():
            return turn
        shares = {team: self.share_of(team) for team in self._lines}
        for _, teams in groupby(sorted(shares, key=shares.__getitem__), key=shares.__getitem__):
            if turns := list(filter(None, map(self._borrowing, teams))):
                return min(turns, key=Turn.seniority)
        return None

    def rank_of(self, place: Place) -> tuple[float, Place]:
        """Among guarantees. What was evicted for one pod is not for an older one that has only just come to fit."""
        return self._state.memory.needs.get(self._pool, {}).get(place.id, math.inf), place.among_teams()

    def _rank(self, turn: Turn) -> tuple[float, Place]:
        return self.rank_of(turn.place)

    def share_of(self, team: Account) -> float:
        return team_share(self._state.memory.share(team, self._state.now), self._state.rules.weight_of(team))

    def fits_pool(self, demand: Demand) -> bool:
        if demand not in self._fitting:
            self._fitting[demand] = all(fits(demand, room) for room in self._rooms)
        return self._fitting[demand]

    def guaranteed_lanes(self) -> Iterator[tuple[Account, list[Candidate]]]:
        """For each team, the lanes that would start within its guarantee if the pool had room, in order."""
        for team in self._lines:
            lanes = [
                Candidate(self._reservations.place_in_line(lane), lane)
                for branch in self._guaranteed_shapes(team)
                for lane in branch.passing_lanes()
                if not self._reservations.kept_from(lane, branch.shape.demand)
            ]
            last = self._claim_on_guarantee(team) if lanes else None
            yield team, sorted(each for each in lanes if not last or each.place <= last)

    def lanes_of(self, team: Account) -> Iterator[Lane]:
        """Those that lack nothing but their turn and room in the pool."""
        return self._lines[team].passing_lanes()

    def _started_group(self) -> Turn | None:
        if not self._state.waiting.of_kin:
            return None
        turns = []
        for team, line in self._lines.items():
            shapes = (
                b for b in line.passing_children() if not b.shape.demand.yields and self.fits_pool(b.shape.demand)
            )
            if found := self._reservations.first_free(shapes):
                turns.append(Turn(team, *found, guaranteed=False))
        return min(turns, key=Turn.seniority, default=None)

    def _started_group_that_lacks_room(self) -> Turn | None:
        turns = []
        for team, line in self._lines.items() if self._state.waiting.of_kin else ():
            if claim := self._claim(team, [b for b in line.passing_children() if b.shape.demand.completes_group]):
                turns.append(Turn(team, claim, None, guaranteed=False))
        return min(turns, key=Turn.seniority, default=None)

    def _within_guarantee(self, team: Account) -> Turn | None:
        shapes = self._guaranteed_shapes(team)
        if not (shapes and (first := self._reservations.first_free(shapes))):
            return None
        if (claim := self._claim_on_guarantee(team)) and claim < first.place:
            return Turn(team, claim, None, guaranteed=True)
        return Turn(team, first.place, first.lane if self.fits_pool(first.lane.demand) else None, guaranteed=True)

    def _guaranteed_shapes(self, team: Account) -> list[Branch]:
        if self._state.free_in(team) <= 0:
            return []
        room = self._state.room(team)
        shapes = (branch for branch in self._lines[team].passing_children() if fits(branch.shape.demand, room))
        return [b for b in shapes if all(could_fit(b.shape.demand, shared) for shared in self._rooms)]

    def _claim_on_guarantee(self, team: Account) -> Place | None:
        """A large pod that the guarantee could hold alone must not be starved by its own team's small ones."""
        room = self._state.room(team)
        return self._claim(
            team,
            [
                branch
                for branch in self._lines[team].passing_children()
                if branch.shape.demand.whole <= room.limit and not fits(branch.shape.demand, room)
            ],
        )

    def _borrowing(self, team: Account) -> Turn | None:
        if team in self._reservations.barred:
            return None
        shapes = self._lines[team].passing_children()
        claim = self._claim(team, shapes)
        if first := self._reservations.first_free((b for b in shapes if self.fits_pool(b.shape.demand)), claim):
            return Turn(team, *first, guaranteed=False)
        return Turn(team, claim, None, guaranteed=False) if claim else None

    def _claim(self, team: Account, shapes: list[Branch]) -> Place | None:
        """Of the first large pod among these that lacks room in the pool, and may have it kept."""
        claims = (
            self._reservations.claim_of(branch, team, among_fellows=True)
            for branch in shapes
            if not self.fits_pool(branch.shape.demand)
            and self._reservations.fits_beside_guarantees(team, branch.shape.demand)
        )
        return min(filter(None, claims), default=None)

    def _is_reclaiming(self) -> bool:
        evicted = (self._state.entries[each].request for each in self._state.holders.leaving)
        return any(
            each.eviction and each.eviction.quota == self._pool and self._state.is_on_its_way_out(each)
            for each in evicted
        )
