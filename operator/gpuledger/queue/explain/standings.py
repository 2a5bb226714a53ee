"""How each quota stands."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from gpuledger.model.quotas.quota import Nodes
from gpuledger.model.requests import Request
from gpuledger.queue.eviction.needs import guaranteed_needs
from gpuledger.queue.lanes.places import Place
from gpuledger.queue.policy.keeping import keepers_in
from gpuledger.queue.policy.kept_nodes import keeps
from gpuledger.queue.policy.nodes import outlook_for
from gpuledger.queue.policy.turns import keeper_over
from gpuledger.queue.quotas.accounts import Account
from gpuledger.queue.quotas.fit import Demand
from gpuledger.queue.quotas.nesting import Misfit, misfit_of
from gpuledger.queue.snapshot import Snapshot, once
from gpuledger.queue.state.state import State

STUCK_SECONDS = 30 * 60
UNMET_SECONDS = 5
"""Where no `reclaim.after` says how long a guarantee may take."""


class TeamUse(NamedTuple):
    team: str
    guaranteed_gpus: int
    used_gpus: int
    borrowed_gpus: int
    weight: float


class QuotaStanding(NamedTuple):
    limit: int
    used: int
    booked: int
    queued_pods: int
    queued_gpus: int
    unschedulable_gpus: int
    too_large_pods: int
    oldest_wait: float
    used_by_resource: Mapping[str, int]
    reserved_for: str | None
    kept_for_guarantee: bool
    """Whether `reserved_for` waits within its guarantee. If not, it is a large pod whose turn has come."""
    pool: str | None
    """The pool that it is a member of."""
    teams: list[TeamUse] | None
    """Of a pool: its members, and the projects that use its GPUs with no member of their own."""
    guaranteed: int | None
    """Of a member, or of all a pool's members together. None outside pools, as is `borrowed`."""
    borrowed: int | None
    promised: int | None
    """Of a pool: its guarantees together, before too many are scaled down."""
    overlaps: bool
    """Some pods match both this member and another."""
    budget_gpu_hours: float | None
    budget_used_gpu_hours: float | None
    stuck: list[Request]
    """Holders that their kubelet cannot start, or that have not started for long, oldest first."""
    path: tuple[str, ...]
    """The pools above it from the top, and then itself."""
    misfit: Misfit | None
    nodes: Nodes | None
    lacks_nodes: bool
    """It is a fixed pool whose usable GPUs are fewer than its limit. `limit` is then those."""
    unmet: list[Request]
    """Those that have waited within its guarantee for longer than they should."""

    @property
    def depth(self) -> int:
        return len(self.path) - 1


def standings(snapshot: Snapshot) -> dict[str, QuotaStanding]:
    state, tree, tallies = snapshot.state, snapshot.tree, snapshot.state.tallies
    (too_large, oldest), stuck = _survey_lanes(state), _stuck(state)
    teams = {pool: _teams_of(state, pool) for pool in tree.pools}
    unmet = _unmet(snapshot)
    within = teams | {each.team: [each] for pool in teams.values() for each in pool}

    def standing(name: str) -> QuotaStanding:
        total = Account(name)
        balance, spending = state.balance(total), state.memory.spending.get(name)
        keeper, for_guarantee = _keeper_of(snapshot, name) if balance.free > 0 else (None, False)
        return QuotaStanding(
            limit=tree.size(name) if name in tree.pools else balance.limit,
            used=balance.used,
            used_by_resource=dict(sorted(tallies.used_by_resource[total].items())),
            booked=balance.booked,
            queued_pods=tallies.queued_pods[total],
            queued_gpus=tallies.queued_gpus[total],
            unschedulable_gpus=tallies.unschedulable[total],
            too_large_pods=too_large[name],
            oldest_wait=oldest.get(name, 0),
            reserved_for=keeper and f"{keeper.namespace}/{keeper.name}",
            kept_for_guarantee=for_guarantee,
            pool=tree.parents.get(name),
            teams=teams.get(name),
            guaranteed=sum(each.guaranteed_gpus for each in within[name]) if name in within else None,
            borrowed=sum(each.borrowed_gpus for each in within[name]) if name in within else None,
            promised=tree.promised.get(name),
            overlaps=name in tallies.overlapping or name in tree.nested_members,
            budget_gpu_hours=spending.budget.gpu_hours if spending else None,
            budget_used_gpu_hours=spending.value(state.now) if spending else None,
            stuck=stuck[name],
            path=tuple(each.name for each in tree.lineage(name))[::-1],
            misfit=misfit_of(tree.quotas[name], tree.quotas),
            nodes=tree.nodes.get(name),
            lacks_nodes=name in tree.pools and tree.size(name) < balance.limit,
            unmet=unmet[name],
        )

    return {name: standing(name) for name in tree.quotas}


def _keeper_of(snapshot: Snapshot, name: str) -> tuple[Place | None, bool]:
    if name in snapshot.tree.pools and (turn := keeper_over(snapshot, name)):
        return turn.place, bool(turn.claim)
    if keepers := keepers_in(snapshot, Account(name), Demand(1, 1, 1), None):
        return keepers[0].place, False
    return _keepers_of_nodes(snapshot).get(name, (None, False))


@once
def _keepers_of_nodes(snapshot: Snapshot) -> dict[str, tuple[Place, bool]]:
    """By the quotas that fix their nodes."""
    found: dict[str, tuple[Place, bool]] = {}
    for keeper, _ in reversed(keeps(snapshot).values()):
        for lane in snapshot.state.entries[keeper.place.id].open_lanes:
            if outlook_for(snapshot, lane.wants) == "later":
                found |= dict.fromkeys(lane.key.hardware, (keeper.place, keeper.is_guaranteed))
    return found


def _unmet(snapshot: Snapshot) -> defaultdict[str, list[Request]]:
    unmet = defaultdict(list)
    for top in snapshot.tree.pools.keys() - snapshot.tree.parents.keys():
        for need in guaranteed_needs(snapshot, top):
            due_at = need.due_at if need.due_at < math.inf else 0
            if need.claim and snapshot.now >= max(due_at, need.request.holds_since + UNMET_SECONDS):
                unmet[need.claim.holder or ""].append(need.request)
    return unmet


def _teams_of(state: State, pool: str) -> list[TeamUse]:
    members = {Account(pool, "team", member) for member in state.tree.pools[pool].members}
    balances = {team: state.balance(team) for team in (*members, *state.tallies.of_team) if team.quota == pool}
    return sorted(
        TeamUse(team.holder or "", each.limit, each.used, max(each.used - each.limit, 0), state.tree.weight_of(team))
        for team, each in balances.items()
    )


def _survey_lanes(state: State) -> tuple[Counter[str], dict[str, float]]:
    too_large, oldest = Counter[str](), dict[str, float]()
    for lane in (each for each in state.waiting.lanes.values() if not each.is_dormant):
        demand, waited = lane.deciding.demand, state.now - lane.first().created_at
        small = (account for account in lane.deciding.key.enforced if demand.whole > state.tree.limit(account))
        for name in {account.quota for account in small if not state.balance(account).could_fit(demand)}:
            too_large[name] += len(lane.places)
        for account in lane.key.accounts:
            oldest[account.quota] = max(waited, oldest.get(account.quota, 0))
    return too_large, oldest


def _stuck(state: State) -> defaultdict[str, list[Request]]:
    stuck = defaultdict(list)
    entries = map(state.entries.__getitem__, state.tallies.not_started - state.tallies.leaving)
    for entry in sorted(entries, key=lambda entry: (entry.request.holds_since, entry.request.id)):
        request = entry.request
        if (request.node_name and request.obstacle) or state.now - request.holds_since >= STUCK_SECONDS:
            for name in entry.quotas:
                stuck[name].append(request)
    return stuck
