"""What is odd about a quota, as the conditions of its status. Each is there only while it is true."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from gpuledger.formats.wording import counted, some_of
from gpuledger.model.quotas.quota import Quota
from gpuledger.model.requests import Request
from gpuledger.queue import MAX_DEPTH, QuotaStanding

_MISFITS = {
    "NoSuchQuota": "does not exist",
    "Cycle": "is itself within this quota, so the pools form a cycle",
    "TooDeep": f"would put more than {MAX_DEPTH} pools above this quota",
}


class Condition(NamedTuple):
    type: str
    reason: str
    message: str


class Means(NamedTuple):
    """What the operator lacks or holds back from, which no quota can tell."""

    may_evict: bool
    would_evict: dict[str, list[Request]]
    """By quota: whom it would evict, if it did not only report."""
    idle_problem: str | None


def conditions_of(
    quota: Quota,
    quotas: Mapping[str, Quota],
    standings: Mapping[str, QuotaStanding],
    means: Means,
    unmatched: str | None,
) -> list[Condition]:
    of_match = [Condition("MatchesNothing", "NameNotSeen", unmatched)] if unmatched else []
    return [
        *of_match,
        *_of_use(quota, standings[quota.name]),
        *_of_pool(quota, quotas, standings),
        *_of_eviction(quota, means),
    ]


def _of_use(quota: Quota, standing: QuotaStanding) -> Iterator[Condition]:
    if standing.used > standing.limit:
        then = "Nothing is stopped; new pods wait." if quota.enforced else "In Enforce mode, new pods would wait."
        message = f"Pods hold {standing.used} GPUs, above the limit of {standing.limit}. {then}"
        yield Condition("OverLimit", "UsageAboveLimit", message)
    if quota.limit.percent and quota.limit.amount and not standing.limit:
        message = f"{quota.limit} of the GPUs on Ready, schedulable nodes comes to 0. With an autoscaler, use a number."
        yield Condition("NoCapacity", "PercentageIsZero", message)
    if gpus := standing.unschedulable_gpus:
        message = f"Released pods that no node can take hold {gpus} GPU(s) of this quota."
        yield Condition("Unschedulable", "NoNodeFits", message)
    if stuck := standing.stuck:
        held = counted(sum(each.gpus for each in stuck), "GPU")
        yield Condition("NotStarting", "HoldersDoNotStart", f"Pods that do not start hold {held}: {_named(stuck)}.")
    if pods := standing.too_large_pods:
        message = f"{pods} queued pod(s) need more than a limit of this quota."
        yield Condition("PodsTooLarge", "RequestExceedsLimit", message)
    if (pod := standing.reserved_for) and standing.kept_for_guarantee:
        yield Condition("Reserving", "GuaranteeWaits", f"Free GPUs are kept for {pod}, within its team's guarantee.")
    elif pod:
        yield Condition(
            "Reserving", "LargePodWaited", f"Free GPUs are kept for {pod}, which smaller pods may not pass."
        )
    if (budget := quota.budget) and budget.is_spent_by(standing.budget_used_gpu_hours or 0):
        then = (
            f"New pods wait for the next {budget.per} (UTC)." if budget.holds and quota.enforced else "Nothing is held."
        )
        yield Condition(
            "BudgetSpent", "BudgetSpent", f"The budget of {budget.gpu_hours:,.10g} GPU-hours is spent. {then}"
        )


def _of_pool(quota: Quota, quotas: Mapping[str, Quota], standings: Mapping[str, QuotaStanding]) -> Iterator[Condition]:
    standing = standings[quota.name]
    if standing.misfit:
        message = (
            f'GpuQuota "{quota.pool}" {_MISFITS[standing.misfit]}. Until that is mended, this quota is in no pool.'
        )
        yield Condition("PoolMissing", standing.misfit, f"{message} Its limit still holds.")
    if unmet := standing.unmet:
        asked = counted(sum(each.gpus_with_group for each in unmet), "GPU")
        yield Condition("GuaranteeUnmet", "PodsWait", f"Pods wait for {asked} within the guarantee: {_named(unmet)}.")
    if standing.pool and not quotas[standing.pool].match.may_overlap(quota.match):
        message = f'No pod can match both this quota and its pool "{quota.pool}", so it is only a limit.'
        yield Condition("PoolMissing", "MatchesApart", message)
    if standing.overlaps:
        message = "Some pods match this and another member of its pool. They belong to the first by name."
        yield Condition("MembersOverlap", "PodsMatchSeveralMembers", message)
    for name in filter(None, (quota.name if standing.teams else None, standing.pool)):
        pool = standings[name]
        gpus, bound = (pool.guaranteed or 0, "its own guarantee") if pool.pool else (pool.limit, "its limit")
        if (pool.promised or 0) > gpus:
            bound = "its usable GPUs" if pool.lacks_nodes else bound
            message = f'The guarantees in pool "{name}" come to {pool.promised}, above {bound} of {gpus}.'
            yield Condition("GuaranteesExceedPool", "GuaranteesScaledDown", f"{message} All are scaled down.")
            break


def _of_eviction(quota: Quota, means: Means) -> Iterator[Condition]:
    if quota.evicts and quota.enforced and not means.may_evict:
        message = "The operator has no right to evict pods. Add the component `eviction`, or set eviction.enabled."
        yield Condition("CannotEvict", "NoPermission", message)
    if victims := means.would_evict.get(quota.name):
        yield Condition("WouldEvict", "OnlyReporting", f"If it did not only report, it would evict {_named(victims)}.")
    if quota.timeouts.idle and means.idle_problem:
        yield Condition("CannotMeasure", "NoSamples", f"No pod counts as idle. {means.idle_problem}")


def _named(requests: Sequence[Request]) -> str:
    return some_of([f"{r.namespace}/{r.name}" + (f" ({r.obstacle})" if r.obstacle else "") for r in requests])
