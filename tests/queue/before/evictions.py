"""What it means to evict, whatever the reason."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpuledger.model.charge import Eviction
from gpuledger.model.names import SYSTEM_NAMESPACES
from gpuledger.model.quotas import DEFAULT_MAX_GRACE
from gpuledger.model.requests import Request
from tests.queue.before.charges import charge_for
from tests.queue.before.state import QueueState
from tests.queue.before.tallies import Entry


class Evict(NamedTuple):
    """All or none: a part of them would be evicted in vain."""

    eviction: Eviction
    requests: tuple[Request, ...]
    """With the eviction in their charges, in the order in which they should go."""
    max_grace: float


def evict(state: QueueState, requests: Iterable[Request], eviction: Eviction, max_grace: float) -> Evict:
    doomed = (
        each._replace(charge=(each.charge or charge_for(state, each))._replace(eviction=eviction)) for each in requests
    )
    return Evict(eviction, tuple(doomed), max_grace)


def is_exempt(state: QueueState, request: Request) -> bool:
    namespace = state.namespaces.get(request.namespace)
    return request.kind == "daemon" or request.namespace in SYSTEM_NAMESPACES or bool(namespace and namespace.exempt)


def may_evict(state: QueueState, request: Request) -> bool:
    return not (is_exempt(state, request) or request.eviction or state.evidence.resists_eviction(request))


def max_grace_for(state: QueueState, entry: Entry) -> float:
    reclaim = state.quotas[entry.line.pool].reclaim if entry.line.pool else None
    return reclaim.max_grace if reclaim else DEFAULT_MAX_GRACE


def unfinished(state: QueueState) -> Iterator[Evict]:
    """Pods and groups that carry the intent and are still there, as after a leader that died in the midst."""
    together = defaultdict(list)
    for entry in map(state.entries.__getitem__, sorted(state.holders.leaving)):
        if entry.request.deletion_deadline is None:
            together[entry.request.charged_group or entry.request.id].append(entry)
    for entries in together.values():
        requests = tuple(entry.request for entry in entries)
        if (eviction := requests[0].eviction) and not any(map(state.evidence.resists_eviction, requests)):
            yield Evict(eviction, requests, max_grace_for(state, entries[0]))


def must_finish(state: QueueState, evict: Evict) -> bool:
    """Only a group whose every member has the intent may have lost some. Anything else is decided anew."""
    first, quota = evict.requests[0], state.quotas.get(evict.eviction.quota)
    is_called_off = not (quota and quota.evicts and quota.enforced and state.enforce) or is_exempt(state, first)
    is_intact = first.group and first.group.size == len(evict.requests)
    if is_called_off or is_intact or not (key := first.charged_group):
        return False
    members = (state.entries[each] for each in state.bookings.members(key))
    return all(e.request.is_leaving for e in members if e.holding and e.request.holds_since <= evict.eviction.at)
