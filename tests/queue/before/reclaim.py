"""Takes lent GPUs back for pods that wait within their team's guarantee."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property

from gpuledger.model.charge import Eviction
from gpuledger.model.constraints import Constraints
from gpuledger.model.quotas import Reclaim
from gpuledger.model.requests import Request
from tests.queue.before.accounts import Account, team_name
from tests.queue.before.evictions import Evict, evict, may_evict
from tests.queue.before.needs import Entitled, needs_in
from tests.queue.before.state import QueueState
from tests.queue.before.victims import Supply, Victim


def reclaims(state: QueueState) -> Iterator[Evict]:
    """It also notes whom it plans for, so that they keep their turn."""
    for name, reclaim in state.rules.reclaiming.items():
        needs = needs_in(state, name)
        state.memory.note_needs(name, (need.request.id for need in needs), state.now)
        if needs:
            yield from _Plan(state, name, reclaim).evictions(needs)


class _Plan:
    def __init__(self, state: QueueState, pool: str, reclaim: Reclaim) -> None:
        self._state, self._pool, self._reclaim = state, pool, reclaim
        self._allowed: dict[Constraints | None, list[str]] = {}
        self._shared = state.rules.pools[pool].shared
        leaving = map(state.entries.__getitem__, state.holders.leaving)
        # One that was deleted with a very long grace period is not counted on. Evicting it shortens that.
        self._leaving = [entry for entry in leaving if self._leaves_soon(entry.request)]
        self._returning = [entry for entry in self._leaving if state.is_on_its_way_out(entry.request)]

    def evictions(self, needs: list[Entitled]) -> Iterator[Evict]:
        state = self._state
        free = min(self._free_in(account) for account in self._shared)
        if sum(need.demand.unbooked for need in needs) <= free:
            return
        held_up = set()
        for team, request, demand, pods in needs:
            if team in held_up:  # Whatever was freed for this one would be kept for the one ahead.
                continue
            nodes, lacking = self._nodes_for(request), demand.unbooked - free
            if lacking <= 0:
                self._supply.seat(pods, nodes)
                free -= demand.unbooked
            elif victims := self._supply.take(pods, nodes, lacking):
                free += sum(victim.gpus_in_pool for victim in victims) - demand.unbooked
                message = f'Its GPUs were lent, and {team_name(team)} needs its guarantee in pool "{self._pool}".'
                eviction = Eviction("Reclaimed", state.now // 1, self._pool, message)
                requests = (each for victim in victims for each in victim.requests)
                yield evict(state, requests, eviction, self._reclaim.max_grace)
            else:
                held_up.add(team)

    def _free_in(self, account: Account) -> int:
        room = self._state.room(account)
        returning = sum(entry.request.gpus for entry in self._returning if account in entry.accounts)
        return room.limit - room.used - room.booked + returning

    def _leaves_soon(self, request: Request) -> bool:
        now, max_grace = self._state.now, self._reclaim.max_grace
        # An eviction may not show in the deadline yet. If it still does not after that long, it never landed.
        was_just_evicted = request.eviction and now <= request.eviction.at + max_grace
        return bool(was_just_evicted) or (request.deletion_deadline or 0) <= now + max_grace

    def _nodes_for(self, request: Request) -> list[str]:
        if (constraints := request.constraints) not in self._allowed:
            usable = (node for node in self._state.nodes.values() if node.usable_gpus)
            self._allowed[constraints] = [node.name for node in usable if not constraints or constraints.allow(node)]
        return self._allowed[constraints]

    @cached_property
    def _supply(self) -> Supply:
        state = self._state
        free = Counter({name: node.usable_gpus for name, node in state.nodes.items()})
        for name, ids in state.on_node.items():
            free[name] -= sum(entry.request.gpus for entry in map(state.entries.__getitem__, ids) if entry.holding)
        for entry in self._returning:
            free[entry.request.node_name or ""] += entry.request.gpus
        teams = (team for team in state.holders.of_team if team.quota == self._pool)
        borrowed = Counter({team: state.used[team] - state.rules.gpus_allowed(team) for team in teams})
        for entry in self._leaving:
            if entry.line.team:
                borrowed[entry.line.team] -= entry.request.gpus
        victims = (victim for team, gpus in borrowed.items() if gpus > 0 for victim in self._victims_in(team))
        return Supply(free, borrowed, victims, state.now)

    def _victims_in(self, team: Account) -> Iterator[Victim]:
        state, leaving = self._state, {entry.request.id for entry in self._leaving}
        together = defaultdict(list)
        for request in (state.entries[each].request for each in sorted(state.holders.of_team[team] - leaving)):
            # One that was released by hand, or before its group was known, has no group in its charge.
            group = request.group if request.group and request.group.basis != "unknown" else None
            together[request.charged_group or (group and (request.namespace, group.name)) or request.id].append(request)
        for requests in together.values():
            key = requests[0].charged_group
            is_whole = not key or state.bookings.live_members(key) <= sum(not each.is_leaving for each in requests)
            if is_whole and all(
                may_evict(state, each) and not (each.charge and each.charge.unevictable) for each in requests
            ):
                yield Victim(team, tuple(requests), state.promises.booked_by(key) if key else 0)
