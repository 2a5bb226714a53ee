"""Whose turn it is in a pool, with all its departments."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from gpuledger.queue.lanes.lane import Lane
from gpuledger.queue.lanes.teams import Ask
from gpuledger.queue.policy.borrowing import lacking_pool
from gpuledger.queue.policy.kept_nodes import Keep, finds_no_node, keeps_ahead_from, keeps_ahead_of
from gpuledger.queue.policy.nodes import outlooks_of
from gpuledger.queue.policy.order import Rank, Round, borrowed_by, rank_by_claim
from gpuledger.queue.policy.ranking import by_rank, rows_in, team_of, teams_in
from gpuledger.queue.policy.team_turn import Team, Turn, has_room, is_barred
from gpuledger.queue.quotas.accounts import Account
from gpuledger.queue.snapshot import Snapshot, once, promised_lanes, promises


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
    turn = min(filter(None, turns), key=lambda each: (not each.lane, each.place.among_teams()), default=None)
    return turn and (rank_by_claim(snapshot, turn.place, account, turn.claim), turn)


def _best_start(snapshot: Snapshot, ask: Ask, rank: Rank) -> Rank | None:
    """The best rank at which any such request could start, from this rank on."""
    pool, demand = snapshot.tree.pools[ask.pool], ask.demand
    if not all(snapshot.balance(account).fits(demand) for account in pool.shared):
        return None
    if finds_no_node(snapshot, demand, []):  # Then there is no need to work out which are kept.
        return None
    if finds_no_node(snapshot, demand, ahead := keeps_ahead_from(snapshot, pool.top, demand, rank)):
        return None
    if not (ahead and pool.above and rank.round == Round.OTHER):
        return rank
    # The last part of the score, the team's own, is left as it is: it can only rise.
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
        if has_room(snapshot, lane):
            yield Turn(team, lane.first(), lane)
