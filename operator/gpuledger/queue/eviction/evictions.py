"""What it means to evict, whatever the reason."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpuledger.model.pods.charge import Eviction
from gpuledger.model.requests import GroupKey, Request
from gpuledger.queue.state.state import State


class Evict(NamedTuple):
    """All or none: a part of them would be evicted in vain."""

    eviction: Eviction
    requests: tuple[Request, ...]
    """With the eviction in their charges, in the order in which they should go."""
    due_since: float


def evict(state: State, requests: Iterable[Request], eviction: Eviction, due_since: float) -> Evict:
    charges = ((each, each.charge or state.charge_for(each)) for each in requests)
    doomed = (request._replace(charge=charge._replace(eviction=eviction)) for request, charge in charges)
    return Evict(eviction, tuple(doomed), due_since)


def may_evict(state: State, request: Request) -> bool:
    return not (state.assignments.is_exempt(request) or request.eviction or state.evidence.resists_eviction(request))


def in_units(members: list[Request]) -> list[list[Request]]:
    """How a group's pods are evicted: those that it was started with go together, and any beyond its size singly."""
    size = max(each.group_size or len(members) for each in members)
    members = sorted(members, key=lambda e: (not (e.charge and e.charge.booking), e.holds_since, e.created_at, e.name))
    return [sorted(members[:size], key=lambda each: each.id), *([each] for each in members[size:])]


def holders_of(state: State, group: GroupKey) -> list[Request]:
    members = map(state.entries.__getitem__, sorted(state.holds[group].roster.members))
    return [entry.request for entry in members if entry.uses_gpus]


def unfinished(state: State) -> Iterator[Evict]:
    """Pods and groups that carry the intent and are still there, as after a leader that died in the midst."""
    together = defaultdict(list)
    for request in (state.entries[each].request for each in sorted(state.tallies.leaving)):
        if request.deletion_deadline is None:
            together[request.charged_group or request.id].append(request)
    for requests in together.values():
        if (eviction := requests[0].eviction) and not any(map(state.evidence.resists_eviction, requests)):
            yield Evict(eviction, tuple(requests), eviction.at)


def must_finish(state: State, evict: Evict) -> bool:
    """Only a group whose every member has the intent may have lost some. Anything else is decided anew."""
    first, quota = evict.requests[0], state.tree.quotas.get(evict.eviction.quota)
    is_wanted = quota and quota.evicts and quota.enforced and state.assignments.enforce
    is_intact = first.group and first.group.size == len(evict.requests)
    if not is_wanted or state.assignments.is_exempt(first) or is_intact or not (key := first.charged_group):
        return False
    return all(each.is_leaving for each in holders_of(state, key) if each.holds_since <= evict.eviction.at)
