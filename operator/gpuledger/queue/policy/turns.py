"""Whose turn it is in a pool, with all its departments."""

from collections.abc import Iterator
from heapq import heapify, heappop, heappush
from typing import NamedTuple

from gpuledger.queue.lanes.index import Branch
from gpuledger.queue.lanes.lane import Lane
from gpuledger.queue.lanes.places import Place
from gpuledger.queue.policy.borrowing import (
    barred_teams,
    could_fit_pool,
    fits_beside_guarantees,
    fits_pool,
    lacking_pool,
)
from gpuledger.queue.policy.keeping import first_keeper, in_order, kept_from
from gpuledger.queue.policy.kept_nodes import keeps_ahead_of
from gpuledger.queue.policy.order import borrowed_by, place_in_line, rank_of
from gpuledger.queue.policy.passing import held_back
from gpuledger.queue.quotas.accounts import Account
from gpuledger.queue.snapshot import Snapshot, once, promised_lanes, promises


class Turn(NamedTuple):
    team: Account
    place: Place
    lane: Lane | None = None
    """None if the request at `place` cannot start yet."""
    kept_in: Account | None = None
    """Then, the pool or department whose free GPUs are kept for it."""
    claim: Account | None = None
    """The guarantee that it is within."""


class Turns(NamedTuple):
    next: Lane | None
    keeping: dict[Account, Turn]
    """Those ahead of it that cannot start yet, by where they keep room."""


@once
def turns_in(snapshot: Snapshot, pool: str) -> Turns:
    keeping: dict[Account, Turn] = {}
    for turn in _turns(snapshot, pool):
        if keeping.keys().isdisjoint(snapshot.tree.pools[turn.team.quota].totals):
            if turn.lane:
                return Turns(turn.lane, keeping)
            keeping[turn.kept_in or Account(pool)] = turn
            if Account(pool) in keeping:
                break
    return Turns(None, keeping)


def keeper_over(snapshot: Snapshot, pool: str) -> Turn | None:
    """The turn for which the free GPUs of this pool, or of one above it, are kept."""
    own = snapshot.tree.pools[pool]
    return next(filter(None, map(turns_in(snapshot, own.top).keeping.get, own.totals)), None)


def _turns(snapshot: Snapshot, pool: str) -> Iterator[Turn]:
    teams = teams_in(snapshot, pool)
    with_owners = teams if snapshot.state.waiting.of_owner else []

    # 1. Members of started groups, and replacements, for which there is room. Then those that have evicted.
    yield from _oldest_first([team.booked_turn() for team in with_owners])
    yield from _heirs(snapshot, pool)

    # 2. Requests within their team's guarantee, and then within a department's. Freed GPUs are kept for them at once.
    for levels in (slice(1), slice(1, None)):
        guaranteed = [turn for team in teams for claim in team.levels[levels] if (turn := team.guaranteed_turn(claim))]
        guaranteed.sort(key=lambda turn: rank_of(snapshot, turn.place, turn.team, turn.claim))
        if guaranteed and not snapshot.being_reclaimed(pool):  # What was evicted for the first is not for another.
            yield from (turn for turn in guaranteed if turn.lane)
        yield from guaranteed

    # 3. Started groups that lack room.
    yield from _oldest_first([team.incomplete_turn() for team in with_owners])

    # 4. Borrowers, by what their departments and teams have borrowed.
    yield from _borrowers(snapshot, teams)


def _borrowers(snapshot: Snapshot, teams: "list[Team]") -> Iterator[Turn]:
    """A team stands at its oldest request until that comes to the top. Only then is its turn worked out."""
    heap = [(borrowed_by(snapshot, team.account), team.oldest(), index) for index, team in enumerate(teams)]
    heapify(heap)
    turns: dict[int, Turn] = {}
    while heap:
        *_, index = heappop(heap)
        if index in turns:
            yield turns[index]
        elif turn := teams[index].borrowing_turn():
            turns[index] = turn
            borrowed = borrowed_by(_after_keepers(snapshot, turn.lane), turn.team)
            heappush(heap, (borrowed, turn.place.among_teams(), index))


def _after_keepers(snapshot: Snapshot, lane: Lane | None) -> Snapshot:
    """Nodes that are kept for a team count as borrowed by its later pods. Or those would use up the keeper's turn."""
    what_if = snapshot.what_if()
    for keeper, _ in keeps_ahead_of(snapshot, lane) if lane else ():
        if keeper.lane:
            what_if.release(keeper.lane)
    return what_if


def _oldest_first(turns: list[Turn | None]) -> list[Turn]:
    return sorted(filter(None, turns), key=lambda turn: turn.place.among_teams())


def _heirs(snapshot: Snapshot, pool: str) -> Iterator[Turn]:
    """What their victims have freed is theirs, whoever's turn it would be."""
    for lane in (lane for heir in promises(snapshot) for lane in promised_lanes(snapshot, heir)):
        team = lane.key.line.team
        if not team or lane.key.line.pool != pool or lane.behind or is_barred(snapshot, team, lane):
            continue
        has_room = all(balance.fits(lane.demand) for balance in snapshot.balances(lane).values())
        if has_room and not held_back(snapshot, lane):
            yield Turn(team, lane.first(), lane)


def is_barred(snapshot: Snapshot, team: Account, lane: Lane) -> bool:
    return team in barred_teams(snapshot) and not snapshot.balance(team).fits(lane.demand)


def teams_in(snapshot: Snapshot, pool: str) -> "list[Team]":
    lines = snapshot.state.waiting.lines_with_room(pool)
    return [Team(snapshot, line.shape.line.team, line.passing()) for line in lines if line.shape.line.team]


class Team:
    """One team's lanes that lack nothing but their turn and room in the pool, in branches by what they ask for."""

    def __init__(self, snapshot: Snapshot, account: Account, branches: list[Branch]) -> None:
        self._snapshot, self.account, self.branches = snapshot, account, branches
        self.levels = snapshot.tree.levels(account)

    def oldest(self) -> Place:
        return min(branch.first().among_teams() for branch in self.branches)

    def booked_turn(self) -> Turn | None:
        return self._first([each for each in self.branches if each.shape.demand.jumps_the_line and self._fits(each)])

    def guaranteed_turn(self, claim: Account) -> Turn | None:
        if not ((branches := self.within(claim)) and (first := self._first(branches)) and first.lane):
            return None
        if (keeper := self.keeper_of(claim)) and keeper.place < first.place:
            return keeper._replace(claim=claim)
        if fits_pool(self._snapshot, self.account, first.lane.demand):
            return first._replace(claim=claim)
        kept_in = lacking_pool(self._snapshot, self.account, first.lane.demand)
        return Turn(self.account, first.place, None, kept_in, claim)

    def incomplete_turn(self) -> Turn | None:
        return self._keeper([each for each in self.branches if each.shape.demand.completes_group])

    def borrowing_turn(self) -> Turn | None:
        if self.account in barred_teams(self._snapshot):
            return None
        first, keeper = self._first(list(filter(self._fits, self.branches))), self._keeper(self.branches)
        return keeper if keeper and not (first and first.place <= keeper.place) else first

    def within(self, claim: Account) -> list[Branch]:
        snapshot, guarantee = self._snapshot, self._snapshot.balance(claim)
        if guarantee.used >= guarantee.limit or (claim != self.account and self.account in barred_teams(snapshot)):
            return []
        fitting = (each for each in self.branches if guarantee.fits(each.shape.demand))
        return [each for each in fitting if could_fit_pool(snapshot, self.account, each.shape.demand)]

    def keeper_of(self, claim: Account) -> Turn | None:
        """A large pod that the guarantee could hold alone must not be starved by its own team's small ones."""
        guarantee = self._snapshot.balance(claim)
        lacking = (each for each in self.branches if not guarantee.fits(each.shape.demand))
        return self._keeper([each for each in lacking if each.shape.demand.whole <= guarantee.limit])

    def _fits(self, branch: Branch) -> bool:
        return fits_pool(self._snapshot, self.account, branch.shape.demand)

    def _first(self, branches: list[Branch]) -> Turn | None:
        """The first of these from which no room is kept, and that lacks nothing, or lacks room by count."""
        snapshot = self._snapshot
        for lane in in_order(snapshot, branches):
            if kept_from(snapshot, lane):
                continue
            if lacking_pool(snapshot, self.account, lane.demand) or not held_back(snapshot, lane):
                return Turn(self.account, place_in_line(snapshot, lane), lane)
        return None

    def _keeper(self, branches: list[Branch]) -> Turn | None:
        """The first of these that lacks room in a pool, and may have it kept."""
        snapshot, turns = self._snapshot, []
        for branch in branches:
            pool = lacking_pool(snapshot, self.account, branch.shape.demand)
            is_hopeful = pool and fits_beside_guarantees(snapshot, self.account, branch.shape.demand)
            if is_hopeful and (place := first_keeper(snapshot, [branch], self.account, own_line=True)):
                turns.append(Turn(self.account, place, None, pool))
        return min(turns, key=lambda turn: turn.place, default=None)
