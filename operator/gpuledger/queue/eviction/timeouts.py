"""Holders that never start, run too long, or leave their GPUs idle."""

import math
from collections.abc import Iterator

from gpuledger.formats.wording import span
from gpuledger.model.charge import Eviction, EvictionReason
from gpuledger.model.quotas import Quota, Timeouts
from gpuledger.model.requests import Request
from gpuledger.queue.eviction.evictions import Evict, evict, holders_of, max_grace_for, may_evict
from gpuledger.queue.lanes.lane import Entry
from gpuledger.queue.snapshot import Snapshot
from gpuledger.queue.state.state import State


def timed_out(snapshot: Snapshot) -> Iterator[Evict]:
    state, taken = snapshot.state, set[str]()
    late = (request_id for _, request_id in state.tallies.deadlines.irange(maximum=(state.now, "")))
    entries = (state.entries[each] for each in {*state.evidence.idle, *late} if each in state.entries)
    for entry in sorted(entries, key=lambda entry: (entry.request.holds_since, entry.request.id)):
        request = entry.request
        timeouts = request.charge and request.charge.timeouts
        if request.id in taken or request.is_leaving or not (entry.uses_gpus and timeouts):
            continue
        if (found := _overdue(state, request, timeouts)) and (quota := _enforcing(state, entry, found[0])):
            members = holders_of(state, request.charged_group) if request.charged_group else [request]
            together = [each for each in members if not each.is_leaving]
            all_idle = all(each.id in state.evidence.idle for each in together)
            if all(may_evict(state, each) for each in together) and (found[0] != "Idle" or all_idle):
                taken.update(each.id for each in together)
                who = f"{request.name}, of its group," if len(together) > 1 else "It"
                yield evict(state, together, _eviction(state, quota, who, *found), max_grace_for(state, entry))


def timed_out_under_observation(state: State) -> Iterator[tuple[Request, Eviction]]:
    """Those that an Observe quota would evict if it were enforced."""
    quotas, enforce = state.tree.quotas, state.assignments.enforce
    observing = {name for name, quota in quotas.items() if any(quota.timeouts) and not (quota.enforced and enforce)}
    for entry in state.entries.values() if observing else ():
        if entry.uses_gpus and not entry.request.is_leaving and not state.assignments.is_exempt(entry.request):
            for name in observing.intersection(account.quota for account in entry.accounts):
                if found := _overdue(state, entry.request, quotas[name].timeouts):
                    yield entry.request, _eviction(state, name, "It", *found)


def next_timeout(snapshot: Snapshot) -> float:
    coming = snapshot.state.tallies.deadlines.irange(minimum=(snapshot.now, ""))
    return next((math.nextafter(at, math.inf) for at, _ in coming), math.inf)


def _eviction(state: State, quota: str, who: str, reason: EvictionReason, what: str) -> Eviction:
    return Eviction(reason, state.now // 1, quota, f'{who} {what}, under GpuQuota "{quota}".')


def _overdue(state: State, request: Request, timeouts: Timeouts) -> tuple[EvictionReason, str] | None:
    if (deadline := request.deadline_under(timeouts)) and state.now > deadline:
        if request.started_at is not None:
            return "RunTimeout", f"ran for more than {span(timeouts.run or 0)}"
        cause = f" ({request.obstacle})" if request.obstacle else ""
        return "StartTimeout", f"had not started {span(timeouts.start or 0)} after its release{cause}"
    idle = timeouts.idle if request.started_at is not None else None
    if idle and idle.evicts and request.id in state.evidence.idle:
        return "Idle", f"used less than {idle.below_percent:g}% of its GPUs for {span(idle.seconds)}"
    return None


def _enforcing(state: State, entry: Entry, reason: EvictionReason) -> str | None:
    """A quota that still wants such a time-out. Removing it, or only observing, is how an admin calls evictions off."""

    def seconds(quota: Quota) -> float | None:
        start, run, idle = quota.timeouts
        if reason == "Idle":
            return idle.seconds if idle and idle.evicts else None
        return start if reason == "StartTimeout" else run

    quotas = (state.tree.quotas[account.quota] for account in entry.assignment.enforced)
    wanting = [(after, quota.name) for quota in quotas if (after := seconds(quota))]
    return min(wanting)[1] if wanting else None
