"""How each quota stands."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from gpuledger.model.requests import Request
from gpuledger.queue.lanes.places import Place
from gpuledger.queue.policy.keeping import keepers_in
from gpuledger.queue.policy.turns import turn_in
from gpuledger.queue.quotas.accounts import Account, Line
from gpuledger.queue.quotas.fit import Demand
from gpuledger.queue.snapshot import Snapshot
from gpuledger.queue.state.state import State

STUCK_SECONDS = 30 * 60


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
    """The pool that it is a member of. None for a pool itself."""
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


def standings(snapshot: Snapshot) -> dict[str, QuotaStanding]:
    state, tree, tallies = snapshot.state, snapshot.tree, snapshot.state.tallies
    (too_large, oldest), stuck = _survey_lanes(state), _stuck(state)
    teams = {pool: _teams_of(state, pool) for pool in tree.pools}
    within = teams | {each.team: [each] for pool in teams.values() for each in pool}

    def standing(name: str) -> QuotaStanding:
        total = Account(name)
        balance, spending = state.balance(total), state.memory.spending.get(name)
        keeper, for_guarantee = _keeper_of(snapshot, name) if balance.free > 0 else (None, False)
        return QuotaStanding(
            limit=balance.limit,
            used=balance.used,
            used_by_resource=dict(sorted(tallies.used[total].items())),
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
        )

    return {name: standing(name) for name in tree.quotas}


def _keeper_of(snapshot: Snapshot, name: str) -> tuple[Place | None, bool]:
    if name in snapshot.tree.pools and (turn := turn_in(snapshot, name)) and not turn.lane:
        return turn.place, turn.guaranteed
    return keepers_in(snapshot, Account(name), Demand(1, 1, 1), Line(), False)[0], False


def _teams_of(state: State, pool: str) -> list[TeamUse]:
    members = {Account(pool, "team", member) for member in state.tree.pools[pool].members}
    balances = {team: state.balance(team) for team in (*members, *state.tallies.of_team) if team.quota == pool}
    return sorted(
        TeamUse(team.holder or "", each.limit, each.used, max(each.used - each.limit, 0), state.tree.weight_of(team))
        for team, each in balances.items()
    )


def _survey_lanes(state: State) -> tuple[Counter[str], dict[str, float]]:
    too_large, oldest = Counter[str](), dict[str, float]()
    for lane in state.waiting.lanes.values():
        demand, waited = lane.deciding.demand, state.now - lane.first().created_at
        small = (account for account in lane.deciding.key.enforced if demand.whole > state.tree.limit(account))
        for name in {account.quota for account in small if not state.balance(account).could_fit(demand)}:
            too_large[name] += len(lane.places)
        for account in lane.key.accounts:
            oldest[account.quota] = max(waited, oldest.get(account.quota, 0))
    return too_large, oldest


def _stuck(state: State) -> defaultdict[str, list[Request]]:
    stuck, entries = (
        defaultdict(list),
        map(state.entries.__getitem__, state.tallies.not_started - state.tallies.leaving),
    )
    for entry in sorted(entries, key=lambda entry: (entry.request.holds_since, entry.request.id)):
        request = entry.request
        if (request.node_name and request.obstacle) or state.now - request.holds_since >= STUCK_SECONDS:
            for name in entry.quotas:
                stuck[name].append(request)
    return stuck
