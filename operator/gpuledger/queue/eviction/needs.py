"""The requests that a pool may evict for: those that would start within their guarantee as soon as it had room."""

import math
from collections.abc import Iterator
from heapq import merge
from typing import Literal, NamedTuple

from gpuledger.model.requests import Request
from gpuledger.queue.lanes.index import walk
from gpuledger.queue.lanes.lane import Lane
from gpuledger.queue.lanes.places import Place, place_of
from gpuledger.queue.policy.borrowing import fits_beside_guarantees
from gpuledger.queue.policy.keeping import keeps_from, kept_from
from gpuledger.queue.policy.order import place_in_line, rank_among_guarantees
from gpuledger.queue.policy.turns import Team, teams_in
from gpuledger.queue.quotas.accounts import Account
from gpuledger.queue.snapshot import Snapshot, once
from gpuledger.queue.state.state import State

EXIT_SECONDS = 60
"""Victims take a while to go. Nothing is evicted for a request that a larger one will be holding back by then."""

Pause = Literal["unschedulable", "incomplete", "backing-off"]


class Need(NamedTuple):
    team: Account
    request: Request
    lane: Lane


@once
def needs_in(snapshot: Snapshot, pool: str) -> list[Need]:
    """In the order in which they will be served."""
    soon = Snapshot(snapshot.state, ahead=min(EXIT_SECONDS, snapshot.tree.reclaiming[pool].max_grace))
    teams = (
        _needs_of(soon, team, lanes)
        for team in teams_in(soon, pool)
        if (lanes := _guaranteed_lanes(soon, team)) and not pause_of(snapshot.state, team.account)
    )
    return list(merge(*teams, key=lambda need: rank_among_guarantees(snapshot, need.team, place_of(need.request))))


def note_needs(snapshot: Snapshot) -> None:
    """So that those for whom victims are chosen keep their turn."""
    for pool in snapshot.tree.reclaiming:
        snapshot.state.memory.note_needs(pool, (need.request.id for need in needs_in(snapshot, pool)), snapshot.now)


def next_need(snapshot: Snapshot) -> float:
    """When the next request will have waited long enough, or a back-off or a grace ends."""
    state = snapshot.state
    times = list(state.memory.backoffs.values())
    for pool in snapshot.tree.reclaiming:
        times += (snapshot.overdue_at(entry.request) for entry in snapshot.leaving())
        for team in teams_in(snapshot, pool):
            places = (place for lane in _guaranteed_lanes(snapshot, team) for place in _front(snapshot, team, lane))
            times += (reclaims_from(state, pool, place.created_at) for place in places)
    return min((at for at in times if at > state.now), default=math.inf)


def reclaims_from(state: State, pool: str, created_at: float) -> float:
    _, guaranteed_since = state.memory.guarantees[pool]
    return max(created_at, guaranteed_since) + state.tree.reclaiming[pool].after


def pause_of(state: State, team: Account) -> Pause | None:
    """GPUs that it has been given stand unused, or did, so more would probably be taken in vain."""
    if state.tallies.unschedulable[team]:
        return "unschedulable"
    if any(team in booking.accounts for booking in state.holds.lapsed.values()):
        return "incomplete"
    return "backing-off" if state.memory.backoffs.get(team, 0) > state.now else None


def _guaranteed_lanes(snapshot: Snapshot, team: Team) -> list[Lane]:
    """Those whose first request would start within the guarantee if the pool had room."""
    branches = team.within_guarantee() if team.has_unused_guarantee else []
    lanes = [lane for lane in walk(branches) if not kept_from(snapshot, lane)]
    keeper = team.keeper_of_guarantee() if lanes else None
    return [lane for lane in lanes if not keeper or place_in_line(snapshot, lane) <= keeper]


def _front(snapshot: Snapshot, team: Team, lane: Lane) -> Iterator[Place]:
    """As many of a lane's requests as the guarantee could hold, and the next, which may keep the rest of it."""
    return lane.places.islice(stop=1 if lane.key.group else snapshot.tree.limit(team.account) // lane.key.gpus + 1)


def _needs_of(snapshot: Snapshot, team: Team, lanes: list[Lane]) -> Iterator[Need]:
    """Releases the team's line on paper, for as long as it fits the guarantee and the team's own limits."""
    guarantee, what_if, kept = snapshot.balance(team.account), snapshot.what_if(), dict[Account, Place]()
    larger = walk(each for each in team.branches if not guarantee.fits(each.shape.demand))
    line = ((place, lane) for lane in (*lanes, *larger) for place in _front(snapshot, team, lane))
    for place, lane in sorted((place_in_line(snapshot, lane, place), lane) for place, lane in line):
        demand, own = lane.demand, [team.account, *(each for each in lane.key.enforced if each not in lane.key.shared)]
        if lacking := [account for account in own if not what_if.balance(account).fits(demand)]:
            may_keep = demand.whole > 1 and fits_beside_guarantees(snapshot, team.account, demand)
            for account in lacking if may_keep else ():
                if demand.whole <= snapshot.tree.limit(account) and (keeper := keeps_from(snapshot, place, account)):
                    kept[account] = min(keeper, kept.get(account, keeper))
        elif demand.jumps_the_line or not any(kept.get(account, place) < place for account in own):
            if snapshot.now < reclaims_from(snapshot.state, team.account.quota, place.created_at):
                return
            what_if.release(lane)
            yield Need(team.account, snapshot.state.entries[place.id].request, lane)
