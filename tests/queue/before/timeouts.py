"""Holders that never start, run too long, or leave their GPUs idle."""

from bisect import bisect_left
from collections.abc import Iterator

from gpuledger.formats.wording import span
from gpuledger.model.charge import Eviction, EvictionReason
from gpuledger.model.quotas import Quota, Timeouts
from gpuledger.model.requests import GroupKey, Request
from tests.queue.before.evictions import Evict, evict, is_exempt, max_grace_for, may_evict
from tests.queue.before.holders import deadline_of
from tests.queue.before.state import QueueState
from tests.queue.before.tallies import Entry

STUCK_SECONDS = 30 * 60


def timed_out(state: QueueState) -> Iterator[Evict]:
    groups: set[GroupKey] = set()
    deadlines, idle = state.holders.deadlines, state.evidence.idle_at(state.now)
    overdue = []
    for request_id in {*idle, *(each for _, each in deadlines[: bisect_left(deadlines, (state.now,))])}:
        entry = state.entries.get(request_id)
        if entry and entry.holding and not (request := entry.request).is_leaving:
            timeouts = request.charge and request.charge.timeouts
            if timeouts and (found := _overdue(state, request, timeouts)):
                overdue.append((request.holds_since, request.id, found))
    for _, request_id, (reason, what) in sorted(overdue):
        entry = state.entries[request_id]
        key = entry.request.charged_group
        if key not in groups and (quota := _enforcing(state, entry, reason)):
            fellows = _with_fellows(state, entry.request)
            all_idle = all(each.id in idle for each in fellows)
            if all(may_evict(state, each) for each in fellows) and (reason != "Idle" or all_idle):
                groups |= {key} if key else set()
                who = f"{entry.request.name}, of its group," if len(fellows) > 1 else "It"
                eviction = Eviction(reason, state.now // 1, quota, f'{who} {what}, under GpuQuota "{quota}".')
                yield evict(state, fellows, eviction, max_grace_for(state, entry))


def timed_out_under_observation(state: QueueState) -> Iterator[tuple[Request, Eviction]]:
    """Those that an Observe quota would evict if it were enforced."""
    observing = {
        name for name, quota in state.quotas.items() if any(quota.timeouts) and not (quota.enforced and state.enforce)
    }
    for entry in state.entries.values() if observing else ():
        if entry.holding and not entry.request.is_leaving and not is_exempt(state, entry.request):
            for name in observing.intersection(account.quota for account in entry.accounts):
                if found := _overdue(state, entry.request, state.quotas[name].timeouts):
                    yield entry.request, Eviction(found[0], state.now, name, f'It {found[1]}, under GpuQuota "{name}".')


def stuck(state: QueueState) -> Iterator[Entry]:
    """Holders that their kubelet cannot start, or that have not started for long, whether or not a time-out is set."""
    for entry in map(state.entries.__getitem__, state.holders.not_started - state.holders.leaving):
        request = entry.request
        if (request.node_name and request.obstacle) or state.now - request.holds_since >= STUCK_SECONDS:
            yield entry


def _overdue(state: QueueState, request: Request, timeouts: Timeouts) -> tuple[EvictionReason, str] | None:
    if (deadline := deadline_of(request, timeouts)) and state.now > deadline:
        if request.started_at is not None:
            return "RunTimeout", f"ran for more than {span(timeouts.run or 0)}"
        cause = f" ({request.obstacle})" if request.obstacle else ""
        return "StartTimeout", f"had not started {span(timeouts.start or 0)} after its release{cause}"
    idle = timeouts.idle if request.started_at is not None else None
    if idle and idle.evicts and request.id in state.evidence.idle_at(state.now):
        return "Idle", f"used less than {idle.below_percent:g}% of its GPUs for {span(idle.seconds)}"
    return None


def _enforcing(state: QueueState, entry: Entry, reason: EvictionReason) -> str | None:
    """A quota that still wants such a time-out. Removing it, or only observing, is how an admin calls evictions off."""

    def seconds(quota: Quota) -> float | None:
        start, run, idle = quota.timeouts
        if reason == "Idle":
            return idle.seconds if idle and idle.evicts else None
        return start if reason == "StartTimeout" else run

    wanting = [(after, each.quota) for each in entry.seat.enforced if (after := seconds(state.quotas[each.quota]))]
    return min(wanting)[1] if wanting else None


def _with_fellows(state: QueueState, request: Request) -> list[Request]:
    members = (
        map(state.entries.__getitem__, sorted(state.bookings.members(key))) if (key := request.charged_group) else ()
    )
    return [entry.request for entry in members if entry.holding and not entry.request.is_leaving] or [request]
