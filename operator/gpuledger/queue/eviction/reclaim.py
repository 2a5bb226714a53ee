"""Takes lent GPUs back for pods that wait within their team's guarantee."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import chain, repeat

from gpuledger.model.pods.charge import Eviction
from gpuledger.model.pods.constraints import Constraints
from gpuledger.model.requests import Request
from gpuledger.queue.eviction.evictions import Evict, evict, in_units, may_evict
from gpuledger.queue.eviction.needs import needs_in, reclaims_from
from gpuledger.queue.eviction.timeouts import timed_out
from gpuledger.queue.eviction.victims import Supply, Victim
from gpuledger.queue.lanes.lane import Entry, Lane
from gpuledger.queue.policy.check import check
from gpuledger.queue.quotas.accounts import Account
from gpuledger.queue.snapshot import OVERDUE_SECONDS, Snapshot
from gpuledger.queue.state.state import State


def reclaims(snapshot: Snapshot, pool: str) -> Iterator[Evict]:
    """Checks each need as if those that leave or have timed out had gone, and the earlier needs had started."""
    if not (needs := needs_in(snapshot, pool)):
        return
    state, shared, max_grace = (
        snapshot.state,
        snapshot.tree.pools[pool].shared,
        snapshot.tree.reclaiming[pool].max_grace,
    )
    leaving = [entry for entry in snapshot.leaving() if _leaves_soon(entry.request, snapshot.now, max_grace)]
    leaving += (state.entries[each.id] for timeout in timed_out(snapshot) for each in timeout.requests)
    what_if = snapshot.what_if()
    for entry in leaving:
        what_if.free(entry.accounts, entry.request.gpus)
    if sum(need.lane.demand.unbooked for need in needs) <= min(what_if.balance(each).free for each in shared):
        return

    @cache
    def nodes_for(constraints: Constraints | None) -> list[str]:
        usable = (node for node in state.nodes.values() if node.usable_gpus)
        return [node.name for node in usable if not constraints or constraints.allow(node)]

    supply, held_up = _supply(what_if, pool, leaving), set()
    for team, request, lane in needs:
        # Whatever was freed for this one would be kept for the one ahead, or be of no use to it.
        if team in held_up or any(what_if.balance(account).risks_deadlock(lane.demand) for account in shared):
            continue
        pods, nodes = _pods_of(state, lane), nodes_for(request.constraints)
        lacks = max((wait.lacks for wait in check(request, what_if).waits if wait.account in shared), default=0)
        if not lacks:
            supply.place(pods, nodes)
        elif victims := supply.take(pods, nodes, lacks):
            what_if.free(shared, sum(victim.gpus_in_pool for victim in victims))
            message = f'Its GPUs were lent, and {team.team_name} needs its guarantee in pool "{pool}".'
            requests = (each for victim in victims for each in victim.requests)
            eviction = Eviction("Reclaimed", state.now // 1, pool, message, max_grace)
            yield evict(state, requests, eviction, reclaims_from(state, pool, request.created_at))
        else:
            held_up.add(team)
            continue
        what_if.release(lane)


def _leaves_soon(request: Request, now: float, max_grace: float) -> bool:
    """One that was deleted with a very long grace period is not counted on. Evicting it shortens that."""
    # An eviction may not show in the deadline yet. If it still does not after that long, it never landed.
    was_just_evicted = request.eviction and now <= request.eviction.at + request.eviction.max_grace + OVERDUE_SECONDS
    return bool(was_just_evicted) or (request.deletion_deadline or 0) <= now + max_grace


def _pods_of(state: State, lane: Lane) -> list[int]:
    """The GPUs of each pod that needs a node, the largest first. Those to come are taken to be like the first."""
    lanes = state.waiting.of_owner[lane.key.owner] if lane.members and lane.key.owner else ()
    seen = sorted((each.key.gpus for each in lanes for _ in range(each.members)), reverse=True)
    pods, left, sizes = [], lane.demand.unbooked, chain(seen, repeat(lane.key.gpus))
    while left > 0:
        pods.append(next(sizes))
        left -= pods[-1]
    return pods


def _supply(what_if: Snapshot, pool: str, leaving: list[Entry]) -> Supply:
    state, gone = what_if.state, {entry.request.id for entry in leaving}
    free = Counter({name: node.usable_gpus for name, node in state.nodes.items()})
    for name, ids in state.tallies.on_node.items():
        free[name] -= sum(entry.request.gpus for entry in map(state.entries.__getitem__, ids - gone) if entry.uses_gpus)
    balances = {team: what_if.balance(team) for team in state.tallies.of_team if team.quota == pool}
    borrowed = Counter({team: balance.used - balance.limit for team, balance in balances.items()})
    victims = (victim for team, gpus in borrowed.items() if gpus > 0 for victim in _victims_in(what_if, team, gone))
    return Supply(free, borrowed, victims, state.now)


def _victims_in(snapshot: Snapshot, team: Account, gone: set[str]) -> Iterator[Victim]:
    state, together = snapshot.state, defaultdict(list)
    for request in (state.entries[each].request for each in sorted(state.tallies.of_team[team] - gone)):
        if snapshot.now < snapshot.overdue_at(request):  # Evicting one that hangs would free nothing.
            # One that was released by hand, or before its group was known, has no group in its charge.
            group = request.group and request.group.basis != "unknown" and (request.namespace, request.group.name)
            together[request.charged_group or group or request.id].append(request)
    for key, members in together.items():
        owner = state.holds.get(key) if isinstance(key, tuple) else None
        if owner and owner.roster.live > sum(not each.is_leaving for each in members):
            continue  # Some of its members are of another team.
        for position, unit in enumerate(in_units(members)):
            is_spared = any(each.charge and each.charge.unevictable for each in unit)
            if not (is_spared or all(each.shares_its_gpus for each in unit)) and all(may_evict(state, e) for e in unit):
                yield Victim(team, tuple(unit), owner.booked if owner and not position else 0)
