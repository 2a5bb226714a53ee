"""The requests that a pool may evict for: those that would start within their guarantee as soon as it had room."""

import math
from collections import Counter
from collections.abc import Iterator
from heapq import merge
from itertools import chain, repeat
from typing import NamedTuple

from gpuledger.model.requests import Request
from tests.queue.before.accounts import Account
from tests.queue.before.fit import Demand, fits
from tests.queue.before.lanes import Lane
from tests.queue.before.order import Place, place_of
from tests.queue.before.reserve import Candidate, Reservations
from tests.queue.before.state import QueueState
from tests.queue.before.turns import Turns

EXIT_SECONDS = 60
"""Victims take a while to go. Nothing is evicted for a request that a larger one will be holding back by then."""


class Entitled(NamedTuple):
    team: Account
    request: Request
    demand: Demand
    pods: list[int]
    """The GPUs of each pod that needs room on a node, the largest first."""


def needs_in(state: QueueState, pool: str) -> list[Entitled]:
    """In the order in which they will be served."""
    if not _may_have_needs(state, pool):
        return []
    reservations = Reservations(state, ahead=min(EXIT_SECONDS, state.rules.reclaiming[pool].max_grace))
    turns = Turns(reservations, pool)
    teams = (
        _needs_of(reservations, team, _line_up(reservations, team, lanes, turns))
        for team, lanes in turns.guaranteed_lanes()
        if lanes and not why_it_cannot_reclaim(state, team)
    )
    return list(merge(*teams, key=lambda need: turns.rank_of(place_of(need.request))))


def next_need(state: QueueState) -> float:
    """The next time at which a request within its guarantee will have waited long enough, or a back-off ends."""
    times = list(state.memory.backoffs.values())
    for pool in (each for each in state.rules.reclaiming if _may_have_needs(state, each)):
        for team, lanes in Turns(Reservations(state), pool).guaranteed_lanes():
            first = (place for _, lane in lanes for place in _could_fit(lane, state.room(team).limit))
            times += (reclaims_from(state, pool, place.created_at) for place in first)
    return min((at for at in times if at > state.now), default=math.inf)


def reclaims_from(state: QueueState, pool: str, created_at: float) -> float:
    _, guaranteed_since = state.memory.guarantees[pool]
    return max(created_at, guaranteed_since) + state.rules.reclaiming[pool].after


def why_it_cannot_reclaim(state: QueueState, team: Account) -> str | None:
    """GPUs that it has been given stand unused, so more would probably be taken in vain."""
    if state.unschedulable.get(team):
        return "a released pod of the team finds no node"
    if any(team in booking.accounts for booking in state.bookings.lapsed.values()):
        return "a group of the team is still incomplete"
    if state.memory.backoffs.get(team, 0) > state.now:
        return "the team backs off after GPUs that it was given went unused"
    return None


def _may_have_needs(state: QueueState, pool: str) -> bool:
    """Mostly only borrowers wait, and this tells so at a glance."""
    branch = state.waiting.fitting.root.children.get(pool)
    for line in branch.children.values() if branch else ():
        unused = state.free_in(line.shape.line.team) if line.shape.line.team else 0
        if unused > 0 and any(each.shape.demand.gpus <= unused for each in line.children.values()):
            return True
    return False


def _line_up(reservations: Reservations, team: Account, lanes: list[Candidate], turns: Turns) -> list[Candidate]:
    """Those of these lanes that could fit the guarantee, among the team's larger ones that might hold them back."""
    room = reservations.state.room(team)
    borrowing = (lane for lane in turns.lanes_of(team) if not fits(lane.demand, room))
    lanes = [*lanes, *(Candidate(reservations.place_in_line(lane), lane) for lane in borrowing)]
    return sorted(
        Candidate(place._replace(user_share=first.user_share), lane)
        for first, lane in lanes
        for place in _could_fit(lane, room.limit)
    )


def _needs_of(reservations: Reservations, team: Account, line: list[Candidate]) -> Iterator[Entitled]:
    """As many as fit the guarantee and their own limits together, and have waited long enough."""
    state = reservations.state
    shared = state.rules.pools[team.quota].shared
    taken: Counter[Account] = Counter()
    kept_from: dict[Account, Place] = {}
    for place, lane in line:
        request, demand = state.entries[place.id].request, lane.demand
        own = (each for each in (team, *lane.need.enforced) if each not in shared)
        rooms = {each: state.room(each).with_used(state.used[each] + taken[each]) for each in own}
        lacking = [each for each, room in rooms.items() if not fits(demand, room)]
        if lacking and demand.whole > 1 and reservations.fits_beside_guarantees(team, demand):
            for account in lacking:
                if demand.whole <= rooms[account].limit and (claim := reservations.claim_at(place, account)):
                    kept_from[account] = min(claim, kept_from.get(account, claim))
        if lacking or (demand.yields and any(kept_from.get(each, place) < place for each in rooms)):
            continue
        if state.now < reclaims_from(state, team.quota, request.created_at):
            return
        taken.update(dict.fromkeys(rooms, demand.unbooked))
        yield Entitled(team, request, demand, _pods_of(state, lane))


def _pods_of(state: QueueState, lane: Lane) -> list[int]:
    """Members that are yet to be created are taken to be like the first."""
    lanes = state.waiting.of_kin[lane.need.kin] if lane.members and lane.need.kin else ()
    seen = sorted((each.need.gpus for each in lanes for _ in range(each.members)), reverse=True)
    pods, left = [], lane.demand.unbooked
    for gpus in chain(seen, repeat(lane.need.gpus)):
        if left <= 0:
            break
        pods.append(gpus)
        left -= gpus
    return pods


def _could_fit(lane: Lane, guarantee: int) -> list[Place]:
    """And the first that could not, which may keep the rest."""
    return lane.places[: 1 if lane.need.group else guarantee // lane.need.gpus + 1]
