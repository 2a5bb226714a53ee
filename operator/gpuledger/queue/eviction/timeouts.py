"""Holders that never start, run too long, or leave their GPUs idle."""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple, get_args

from gpuledger.formats.wording import span
from gpuledger.model.pods.charge import Eviction, EvictionReason
from gpuledger.model.quotas.quota import DEFAULT_MAX_GRACE, Quota, Timeouts
from gpuledger.model.requests import Request
from gpuledger.queue.eviction.evictions import Evict, evict, holders_of, in_units, may_evict
from gpuledger.queue.lanes.lane import Entry
from gpuledger.queue.snapshot import Snapshot
from gpuledger.queue.state.state import State


class _Overdue(NamedTuple):
    since: float
    reason: EvictionReason
    what: str

    def eviction(self, state: State, entry: Entry, quota: str, who: str = "It") -> Eviction:
        reclaim = state.tree.reclaiming.get(entry.team.quota) if entry.team else None
        message = f'{who} {self.what}, under GpuQuota "{quota}".'
        return Eviction(
            self.reason, state.now // 1, quota, message, reclaim.max_grace if reclaim else DEFAULT_MAX_GRACE
        )


def timed_out(snapshot: Snapshot) -> Iterator[Evict]:
    """The longest overdue first."""
    state, overdue, judged, units = snapshot.state, [], set[tuple[str, str]](), dict[str, list[Request]]()
    late = (request_id for _, request_id in state.tallies.deadlines.irange(maximum=(state.now, "")))
    for entry in filter(None, map(state.entries.get, {*state.evidence.idle_since, *late})):
        timeouts = entry.request.charge and entry.request.charge.timeouts
        if entry.uses_gpus and timeouts and (found := _overdue(state, entry.request, timeouts)):
            overdue.append((found.since, entry.request.id, entry, found))
    for _, request_id, entry, found in sorted(overdue):
        if (request_id, found.reason) in judged or not (quota := _enforcing(state, entry, found.reason)):
            continue
        if request_id not in units:
            members = holders_of(state, key) if (key := entry.request.charged_group) else [entry.request]
            units |= {each.id: unit for unit in in_units([m for m in members if not m.is_leaving]) for each in unit}
        unit = units[request_id]
        all_idle = all(each.id in state.evidence.idle_since for each in unit)
        goes = all(may_evict(state, each) for each in unit) and (found.reason != "Idle" or all_idle)
        judged.update(product((each.id for each in unit), get_args(EvictionReason) if goes else [found.reason]))
        if goes:
            who = f"{entry.request.name}, of its group," if len(unit) > 1 else "It"
            yield evict(state, unit, found.eviction(state, entry, quota, who), found.since)


def timed_out_under_observation(state: State) -> Iterator[tuple[Request, Eviction]]:
    """Those that an Observe quota would evict if it were enforced."""
    quotas, enforce = state.tree.quotas, state.assignments.enforce
    observing = {name for name, quota in quotas.items() if any(quota.timeouts) and not (quota.enforced and enforce)}
    for entry in state.entries.values() if observing else ():
        if entry.uses_gpus and not state.assignments.is_exempt(entry.request):
            for name in observing.intersection(entry.quotas):
                if found := _overdue(state, entry.request, quotas[name].timeouts):
                    yield entry.request, found.eviction(state, entry, name)


def next_timeout(snapshot: Snapshot) -> float:
    coming = snapshot.state.tallies.deadlines.irange(minimum=(snapshot.now, ""))
    return next((math.nextafter(at, math.inf) for at, _ in coming), math.inf)


def _overdue(state: State, request: Request, timeouts: Timeouts) -> _Overdue | None:
    if request.is_leaving:
        return None
    if (deadline := request.deadline_under(timeouts)) and state.now > deadline:
        if request.started_at is not None:
            return _Overdue(deadline, "RunTimeout", f"ran for more than {span(timeouts.run or 0)}")
        what = f"had not started {span(timeouts.start or 0)} after its release"
        return _Overdue(deadline, "StartTimeout", f"{what} ({request.obstacle})" if request.obstacle else what)
    idle = timeouts.idle if request.started_at is not None else None
    if idle and idle.evicts and (since := state.evidence.idle_since.get(request.id)):
        return _Overdue(since, "Idle", f"used less than {idle.below_percent:g}% of its GPUs for {span(idle.seconds)}")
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
