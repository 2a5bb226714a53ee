"""The evictions that are due, for any reason."""

import math
from collections.abc import Iterator
from heapq import merge
from operator import attrgetter

from gpuledger.queue.eviction.evictions import Evict
from gpuledger.queue.eviction.making_room import making_room, next_need
from gpuledger.queue.eviction.timeouts import next_timeout, timed_out
from gpuledger.queue.snapshot import Snapshot
from gpuledger.queue.state.state import State


def evictions_due(snapshot: Snapshot) -> Iterator[Evict]:
    """The longest due first, so that under a rate limit each gets its turn."""
    if _could_evict(snapshot.state):
        yield from merge(timed_out(snapshot), making_room(snapshot), key=attrgetter("due_since"))


def next_eviction(snapshot: Snapshot) -> float:
    """When time alone could next bring one."""
    return min(next_timeout(snapshot), next_need(snapshot)) if _could_evict(snapshot.state) else math.inf


def _could_evict(state: State) -> bool:
    has_needs = (state.tree.reclaiming or state.tree.preempts) and (state.waiting.lanes or state.tallies.without_node)
    return bool(has_needs or state.tallies.deadlines or state.evidence.idle_since)
