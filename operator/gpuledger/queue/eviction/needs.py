"""The requests that pods may be evicted for: those within a guarantee, and those that may preempt."""

import math
from collections import Counter
from collections.abc import Iterator
from heapq import merge
from typing import Literal, NamedTuple

from gpuledger.model.requests import Request
from gpuledger.queue.lanes.index import by_place
from gpuledger.queue.lanes.lane import Lane
from gpuledger.queue.lanes.places import Place, place_of
from gpuledger.queue.nodes.placing import could_ever_fit
from gpuledger.queue.nodes.wants import Wants
from gpuledger.queue.policy.borrowing import awaited_by, claim_of, fits_beside_guarantees
from gpuledger.queue.policy.keeping import keeps_from, kept_from
from gpuledger.queue.policy.node_keepers import released_without_nodes
from gpuledger.queue.policy.nodes import outlook_of
from gpuledger.queue.policy.order import Rank, Round, place_in_line, rank_of
from gpuledger.queue.policy.ranking import teams_in
from gpuledger.queue.policy.team_turn import Team, is_barred
from gpuledger.queue.quotas.accounts import Account
from gpuledger.queue.snapshot import Snapshot, once
from gpuledger.queue.state.state import State

EXIT_SECONDS = 60
"""Victims take a while to go. Nothing is evicted for a request that a larger one will be holding back by then."""

Pause = Literal["unschedulable", "incomplete", "backing-off"]


class Need(NamedTuple):
    request: Request
    wants: Wants
    lane: Lane | None
    """None for a pod that is released and has no node."""
    team: Account | None
    due_at: float
    claim: Account | None = None
    """The guarantee that it is within."""
    preempts_in: str | None = None


@once
def guaranteed_needs(snapshot: Snapshot, pool: str) -> list[Need]:
    """Of a pool at the top, whether they are due or not, in the order in which they will be served."""
    pools = snapshot.tree.pools
    graces = (rule.max_grace for name, rule in snapshot.tree.reclaiming.items() if pools[name].top == pool)
    soon = Snapshot(snapshot.state, ahead=min([EXIT_SECONDS, *graces]))

    def rank(need: Need) -> Rank:
        return rank_of(snapshot, place_of(need.request), need.team, need.claim)

    claiming = teams_in(snapshot, pool, Round.GUARANTEED) | teams_in(snapshot, pool, Round.WITHIN_DEPARTMENT)
    teams = (Team(soon, each) for each in sorted(claiming))
    needs = (_needs_of(soon, team, lanes) for team in teams if (lanes := _guaranteed_lanes(soon, team)))
    return [*_released_needs(snapshot, pool), *merge(*needs, key=rank)]


def urgent_needs(snapshot: Snapshot) -> list[Need]:
    """Those that have holders of a lower priority beside them, whether they are due or not."""
    state, found = snapshot.state, []
    for lane in state.waiting.lanes.values() if snapshot.tree.preempts else ():
        request = snapshot.first_in(lane)
        assignment = state.assignment_on(request, lane.key.model)
        if not assignment.preempting or lane.behind or lane.is_dormant or lane.key.is_gathering:
            continue
        quota, team = snapshot.tree.quotas[assignment.preempting[0]], assignment.line.team
        held = _gpus_by_priority(snapshot, quota.name, team)
        lower = sum(gpus for priority, gpus in held.items() if priority < request.priority)
        if quota.preempt and lower and not (kept_from(snapshot, lane) or (team and is_barred(snapshot, team, lane))):
            for place in _front(lane, lower):
                due_at = place.created_at + quota.preempt.after
                found.append(Need(state.entries[place.id].request, lane.wants, lane, team, due_at, None, quota.name))
    return sorted(found, key=lambda need: rank_of(snapshot, place_of(need.request), None, None))


def reclaims_from(state: State, claim: Account, since: float) -> float:
    """When a request that has waited since then may evict. In a pool without `reclaim`, that is never."""
    if not (rule := state.tree.reclaiming.get(claim.quota)):
        return math.inf
    return max(since, state.memory.guarantees[claim.quota][1]) + rule.after


def pause_of(snapshot: Snapshot, team: Account, lane: Lane | None) -> Pause | None:
    """GPUs that it has been given stand unused, or did, so more would probably be taken in vain."""
    state, is_sure_of_a_node = snapshot.state, lane and outlook_of(snapshot, lane) != "unchecked"
    if state.tallies.unschedulable[team] and not is_sure_of_a_node:
        return "unschedulable"
    if any(team in booking.accounts for booking in state.holds.lapsed.values()):
        return "incomplete"
    return "backing-off" if state.memory.backoffs.get(team, 0) > state.now else None


@once
def _gpus_by_priority(snapshot: Snapshot, quota: str, team: Account | None) -> Counter[int]:
    gpus = Counter[int]()
    for request in (snapshot.state.entries[each].request for each in snapshot.state.tallies.preemptible[quota, team]):
        gpus[request.priority] += request.gpus
    return gpus


def _released_needs(snapshot: Snapshot, pool: str) -> Iterator[Need]:
    """Their wait counts from their release, so that an autoscaler has its chance."""
    for entry, wants in released_without_nodes(snapshot.state):
        if entry.assignment.line.pool == pool and Account(pool) in entry.assignment.enforced:
            claims = (level for level in entry.assignment.teams if snapshot.balance(level).free >= 0)
            if claim := next(claims, None):
                due_at = reclaims_from(snapshot.state, claim, entry.request.holds_since)
                yield Need(entry.request, wants, None, entry.team, due_at, claim)


def _guaranteed_lanes(snapshot: Snapshot, team: Team) -> set[Lane]:
    """Those whose first request would start within a guarantee if the pool and its nodes had room."""
    found: set[Lane] = set()
    for claim in snapshot.tree.levels(team.account):
        lanes = [
            lane
            for lane in by_place(team.within(claim))
            if not kept_from(snapshot, lane) and _is_possible(snapshot, lane)
        ]
        keeper = team.keeper_of(claim) if lanes else None
        found.update(lane for lane in lanes if not keeper or place_in_line(snapshot, lane) <= keeper.place)
    return found


def _is_possible(snapshot: Snapshot, lane: Lane) -> bool:
    """Services that stand in its way may be borrowers too."""
    fleet = snapshot.state.fleet
    return outlook_of(snapshot, lane) != "never" or could_ever_fit(fleet, lane.wants, services_stay=False)


def _front(lane: Lane, gpus: int) -> Iterator[Place]:
    """As many of a lane's requests as these GPUs could serve, and the next, which may keep the rest of them."""
    return lane.places.islice(stop=1 if lane.key.group else max(gpus, 0) // lane.key.gpus + 1)


def _needs_of(snapshot: Snapshot, team: Team, lanes: set[Lane]) -> Iterator[Need]:
    """Releases the team's line on paper, for as long as it fits a guarantee and the team's own limits."""
    what_if, kept, account = snapshot.what_if(), dict[Account, Place](), team.account
    room = max(snapshot.balance(level).free for level in snapshot.tree.levels(account))
    line = ((place, lane) for lane in by_place(team.branches) for place in _front(lane, room))
    in_line = ((place_in_line(snapshot, lane, place), lane) for place, lane in line)
    for place, lane in sorted(in_line, key=lambda each: each[0]):
        demand, claim = lane.demand, claim_of(what_if, account, lane.demand)
        own = [claim or account, *set(lane.key.enforced) - awaited_by(snapshot, lane)]
        if lacking := [each for each in own if not what_if.balance(each).fits(demand)]:
            may_keep = demand.whole > 1 and fits_beside_guarantees(snapshot, account, demand)
            for each in lacking if may_keep else ():
                if demand.whole <= snapshot.tree.limit(each) and (keeper := keeps_from(snapshot, place, each)):
                    kept[each] = min(keeper, kept.get(each, keeper))
        elif lane in lanes and (demand.jumps_the_line or not any(kept.get(each, place) < place for each in own)):
            what_if.release(lane)
            due_at = reclaims_from(snapshot.state, own[0], place.created_at)
            yield Need(snapshot.state.entries[place.id].request, lane.wants, lane, account, due_at, claim)
