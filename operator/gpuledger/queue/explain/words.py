"""Words for a verdict. They hold no position, turn or live count, or each release would rewrite every waiting pod."""

from gpuledger.formats.wording import counted
from gpuledger.model import names
from gpuledger.queue.lanes.lane import Entry, Lane
from gpuledger.queue.policy.verdict import Wait
from gpuledger.queue.quotas.accounts import Account
from gpuledger.queue.state.state import State

_NOT_IN_LINE = {
    "claim": "{obstacle}",
    "other-gate": "Waiting for the scheduling gate {obstacle}; then it asks for {gpus}.",
    "refused": names.REFUSED + " {obstacle}",
    "gathering": (
        "It waits a few seconds for the rest of its group to be created, to learn the size. If it stays, see that the "
        "operator is running."
    ),
}


def message_for(state: State, entry: Entry, wait: Wait) -> str:
    if not (entry.lane and (account := wait.account)):
        return _NOT_IN_LINE[wait.reason].format(
            obstacle=entry.request.obstacle, gpus=counted(entry.request.gpus, "GPU")
        )
    lane = entry.lane.deciding
    asked, group = counted(lane.demand.whole, "GPU"), lane.key.group
    if group and lane.demand.whole > lane.demand.gpus:
        asked += f' for group "{group.name[:100]}" of {lane.size} pods'
    if wait.reason == "no-node":
        nodes = "nodes" if lane.demand.whole > lane.demand.gpus else "a node"
        return f'Waiting for {nodes} with room for {asked}, among the fixed nodes of GpuQuota "{account.quota}".'
    if wait.reason == "too-large":
        return f"Needs {asked}, which exceeds {_limit(state, account)}. It waits until that is raised."
    if wait.reason == "budget" and (budget := state.tree.quotas[account.quota].budget):
        spent = f'the budget of {budget.gpu_hours:,.10g} GPU-hours in GpuQuota "{account.quota}" is spent'
        return f"Waiting for the next {budget.per} (UTC), since {spent}."
    # One text for all the ways in which an account has no room for it, since they alternate.
    return f"Waiting for {asked} within {_limit(state, account)}.{_stuck_rollout(state, lane)}"


def loan_warning(state: State, entry: Entry) -> str | None:
    """In a pool that reclaims: for a holder whose team borrows, or a waiting pod that would make it borrow."""
    if not (entry.team and is_reclaimable(state, entry)):
        return None
    request, team, balance = entry.request, entry.team, state.balance(entry.team)
    asked = entry.demand.unbooked if entry.demand else request.gpus_with_group * request.is_gated
    if (borrowed := asked - balance.free) <= 0:
        return None
    opening = "If it started now, its {} would borrow" if request.is_gated else "Its {} borrows"
    basis = f"above a guarantee of {balance.limit}" if balance.limit else "where it has no guarantee"
    return (
        f'{opening.format(team.team_name)} {counted(borrowed, "GPU")} from pool "{team.quota}", {basis}. '
        "While that lasts, it may be evicted when another team needs its own guarantee."
    )


def is_reclaimable(state: State, entry: Entry) -> bool:
    """Whenever its team borrows."""
    team, top = entry.team, entry.assignment.line.pool
    is_spared = entry.is_unevictable or state.assignments.is_exempt(entry.request)
    return bool(
        team and top and team.quota in state.tree.reclaiming and state.tree.quotas[top].enforced and not is_spared
    )


def _limit(state: State, account: Account) -> str:
    if account.scope == "unevictable":
        guarantee = f"the guarantee of {state.tree.limit(account)} for {account.team_name}"
        return f'{guarantee} in GpuQuota "{account.quota}", which bounds pods with {names.EVICTABLE}=false'
    amount = state.tree.written_limit(account)
    if account.scope == "total":
        return f'the limit of {amount} in GpuQuota "{account.quota}"'
    holder = f'{account.scope} "{account.holder[:100]}"' if account.holder else "pods with no known user"
    return f'the per-{account.scope} limit of {amount} for {holder} in GpuQuota "{account.quota}"'


def _stuck_rollout(state: State, lane: Lane) -> str:
    """Where only services use the GPUs that a rollout lacks, its own old pods among them."""
    service = lane.key.service
    if not (service and service.revision and (key := state.entries[lane.first().id].request.service)):
        return ""
    old = [state.entries[each] for each in state.tallies.of_service[key]]
    revisions = {each.request.controller.revision for each in old if each.request.controller}
    if service.revision in revisions or any(each.request.is_leaving for each in old):
        return ""  # It has made progress, or is about to.
    for account in lane.key.enforced:
        is_stuck = state.tallies.used_by_services[account] + lane.key.gpus > state.tree.limit(account)
        if is_stuck and any(account in each.accounts for each in old):
            return (
                f' The rollout of {service.kind} "{service.name}" blocks itself: its old pods keep their GPUs until new'
                " ones are ready. Set maxSurge: 0 and maxUnavailable: 1 in its strategy, or have the limit raised."
            )
    return ""
