"""Whose turn it is in a pool, with all its departments."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from gpuledger.queue.lanes.index import Branch
from gpuledger.queue.lanes.lane import Lane
from gpuledger.queue.lanes.places import Place
from gpuledger.queue.lanes.teams import Ask
from gpuledger.queue.policy.borrowing import (
    barred_teams,
    could_fit_pool,
    fits_beside_guarantees,
    fits_pool,
    lacking_pool,
)
from gpuledger.queue.policy.keeping import first_keeper, in_line_order, kept_from
from gpuledger.queue.policy.kept_nodes import Keep, finds_no_node, keeps_ahead_from, keeps_ahead_of
from gpuledger.queue.policy.nodes import outlook_of, outlooks_of
from gpuledger.queue.policy.order import Rank, Round, borrowed_by, place_in_line, rank_by_claim
from gpuledger.queue.policy.passing import held_back
from gpuledger.queue.policy.teams import by_rank, rows_in, team_of, teams_in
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
    given_by: Place | None = None
    """The request within that guarantee whose turn it is, if that leaves it to an earlier, larger one of its team."""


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


def has_free_gpus(snapshot: Snapshot, pool: str) -> bool:
    return all(balance.used < balance.limit for balance in map(snapshot.balance, snapshot.tree.pools[pool].shared))


def keeper_over(snapshot: Snapshot, pool: str) -> Turn | None:
    """The turn for which the free GPUs of this pool, or of one above it, are kept."""
    own = snapshot.tree.pools[pool]
    return next(filter(None, map(turns_in(snapshot, own.top).keeping.get, own.totals)), None)


def _turns(snapshot: Snapshot, pool: str) -> Iterator[Turn]:
    def in_round(round_: Round, at_best: Callable[[Snapshot, Ask, Rank], Rank | None]) -> Iterator[Turn]:
        return by_rank(
            snapshot, pool, round_, lambda each: _turn_of(snapshot, round_, team_of(each)), partial(at_best, snapshot)
        )

    # 1. Members of started groups, and replacements, for which there is room. Then those that have evicted.
    under_way = [Team(snapshot, team) for team in sorted(teams_in(snapshot, pool, Round.UNDER_WAY))]
    yield from _oldest_first([team.booked_turn() for team in under_way])
    yield from _heirs(snapshot, pool)

    # 2 and 3. Within a team's guarantee, and then within a department's. In each, those that can start pass keepers.
    for round_ in (Round.GUARANTEED, Round.WITHIN_DEPARTMENT):
        if rows_in(snapshot, pool, round_):
            yield from (turn for turn in in_round(round_, _best_start) if turn.lane)
            yield from in_round(round_, _best_turn)

    # Started groups that lack room keep it from all borrowers.
    yield from _oldest_first([team.incomplete_turn() for team in under_way])

    # 4. Borrowers, by what their departments and teams have borrowed.
    yield from in_round(Round.OTHER, _best_turn)


@once
def _turn_of(snapshot: Snapshot, round_: Round, account: Account) -> tuple[Rank, Turn] | None:
    team, levels = Team(snapshot, account), snapshot.tree.levels(account)
    if round_ == Round.OTHER:
        if not (turn := team.borrowing_turn()):
            return None
        ahead = keeps_ahead_of(snapshot, turn.lane) if turn.lane else []
        return Rank(round_, _borrowed_after(snapshot, account, *_lanes_of(ahead)), turn.place.among_teams()), turn
    turns = map(team.guaranteed_turn, levels[:1] if round_ == Round.GUARANTEED else levels[1:])
    turn = min(
        filter(None, turns), key=lambda each: (not each.lane, (each.given_by or each.place).among_teams()), default=None
    )
    return turn and (rank_by_claim(snapshot, turn.given_by or turn.place, account, turn.claim), turn)


def _best_start(snapshot: Snapshot, ask: Ask, rank: Rank) -> Rank | None:
    """The best rank at which any such request could start, from this rank on."""
    pool, demand = snapshot.tree.pools[ask.pool], ask.demand
    if not all(snapshot.balance(account).fits(demand) for account in pool.shared):
        return None
    if finds_no_node(snapshot, demand, ahead := keeps_ahead_from(snapshot, pool.top, demand, rank)):
        return None
    if not (ahead and pool.above and rank.round == Round.OTHER):
        return rank
    departments = _borrowed_after(snapshot, pool.above[0], *_lanes_of(ahead))
    return rank._replace(score=departments + rank.score[len(departments) :])


def _best_turn(snapshot: Snapshot, ask: Ask, rank: Rank) -> Rank | None:
    """The same, for starting or for keeping room."""
    stranger = Account(ask.pool, "team")  # It has the least room, since nothing that is not lent is its own.
    could_keep = any(lacking_pool(snapshot, stranger, ask.demand, each) for each in outlooks_of(snapshot, ask.demand))
    return rank if could_keep else _best_start(snapshot, ask, rank)


@once
def _borrowed_after(snapshot: Snapshot, level: Account, *keepers: Lane) -> tuple[float, ...]:
    """Nodes that are kept for a team count as borrowed by its later pods. Or those would use up the keeper's turn."""
    what_if = snapshot.what_if()
    for lane in keepers:
        what_if.release(lane)
    return borrowed_by(what_if, level)


def _lanes_of(kept: list[Keep]) -> list[Lane]:
    return [each.keeper.lane for each in kept if each.keeper.lane]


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


class Team:
    """Which of one team's requests would take each kind of turn."""

    def __init__(self, snapshot: Snapshot, account: Account) -> None:
        self._snapshot, self.account, self.branches = snapshot, account, snapshot.branches_of(account)

    def booked_turn(self) -> Turn | None:
        return self._first([each for each in self.branches if each.demand.jumps_the_line and self._fits(each)])

    def guaranteed_turn(self, claim: Account) -> Turn | None:
        if not ((branches := self.within(claim)) and (first := self._first(branches)) and first.lane):
            return None
        if (keeper := self.keeper_of(claim)) and keeper.place < first.place:
            return keeper._replace(claim=claim, given_by=first.place)
        if fits_pool(self._snapshot, self.account, first.lane.demand):
            return first._replace(claim=claim)
        return Turn(self.account, first.place, None, self._lacking_pool(first.lane), claim)

    def incomplete_turn(self) -> Turn | None:
        return self._keeper([each for each in self.branches if each.demand.completes_group])

    def borrowing_turn(self) -> Turn | None:
        if self.account in barred_teams(self._snapshot):
            return None
        first, keeper = self._first(list(filter(self._fits, self.branches))), self._keeper(self.branches)
        return keeper if keeper and not (first and first.place <= keeper.place) else first

    def within(self, claim: Account) -> list[Branch]:
        snapshot, guarantee = self._snapshot, self._snapshot.balance(claim)
        if guarantee.used >= guarantee.limit or (claim != self.account and self.account in barred_teams(snapshot)):
            return []
        fitting = (each for each in self.branches if guarantee.fits(each.demand))
        return [each for each in fitting if could_fit_pool(snapshot, self.account, each.demand)]

    def keeper_of(self, claim: Account) -> Turn | None:
        """A large pod that the guarantee could hold alone must not be starved by its own team's small ones."""
        guarantee = self._snapshot.balance(claim)
        lacking = (each for each in self.branches if not guarantee.fits(each.demand))
        return self._keeper([each for each in lacking if each.demand.whole <= guarantee.limit])

    def _fits(self, branch: Branch) -> bool:
        return fits_pool(self._snapshot, self.account, branch.demand)

    def _lacking_pool(self, lane: Lane) -> Account | None:
        return lacking_pool(self._snapshot, self.account, lane.demand, outlook_of(self._snapshot, lane))

    def _first(self, branches: list[Branch]) -> Turn | None:
        """The first of these from which no room is kept, and that lacks nothing, or lacks room by count."""
        snapshot = self._snapshot
        for lane in in_line_order(snapshot, branches):
            if kept_from(snapshot, lane):
                continue
            if self._lacking_pool(lane) or not held_back(snapshot, lane):
                return Turn(self.account, place_in_line(snapshot, lane), lane)
        return None

    def _keeper(self, branches: list[Branch]) -> Turn | None:
        """The first of these that lacks room in a pool, and may have it kept."""
        snapshot, turns = self._snapshot, []
        for branch in branches:
            for prospect in outlooks_of(snapshot, branch.demand):
                pool = lacking_pool(snapshot, self.account, branch.demand, prospect)
                is_hopeful = pool and fits_beside_guarantees(snapshot, self.account, branch.demand)
                if is_hopeful and (place := first_keeper(snapshot, branch, prospect, self.account, own_line=True)):
                    turns.append(Turn(self.account, place, None, pool))
        return min(turns, key=lambda turn: turn.place, default=None)
