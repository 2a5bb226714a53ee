"""What would follow if no pod came and none ended by itself: the queue's own steps, taken on a copy of it."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from gpuledger.model.requests import Request
from gpuledger.queue import Evict, Queue, Release

DRAINED = "Drained"
_REPLACEMENT = "+"
"""After the id of the pod that it replaces."""


class Event(NamedTuple):
    request: Request
    at: float
    reason: str = ""
    """Of an eviction."""
    for_pod: Request | None = None


class Forecast:
    """It changes the queue that it is given. Evicted pods go at once, and released ones start at once."""

    def __init__(self, queue: Queue, is_replaced: Callable[[str], bool]) -> None:
        self.queue, self._is_replaced = queue, is_replaced
        self.released: dict[str, Event] = {}
        self.evicted: dict[str, Event] = {}
        for request in [entry.request for entry in queue.entries.values() if entry.uses_gpus]:
            if request.is_leaving:
                self._end(request)
            elif request.started_at is None:
                self._start(request)

    def drain(self, nodes: Iterable[str]) -> None:
        """As `kubectl drain --ignore-daemonsets` does."""
        queue, drained = self.queue, set(nodes)
        for name in drained:
            queue.set_node(name, queue.nodes[name].cordoned())
        for request in [entry.request for entry in queue.entries.values() if entry.uses_gpus]:
            if request.node_name in drained and request.kind != "daemon":
                self._evict(Event(request._replace(deletion_deadline=queue.now), queue.now, DRAINED))

    def run(self, until: float, *, evict: bool) -> None:
        queue, now = self.queue, self.queue.now
        while now <= until:
            while action := queue.step(now, evict=evict):
                if isinstance(action, Evict):
                    self._carry_out(action)
                elif isinstance(action, Release):
                    self.released[action.request.id] = Event(action.request, now)
                    self._start(action.request)
            now = queue.next_due()

    def replacement_of(self, pod: str) -> str | None:
        entry = self.queue.entries.get(pod + _REPLACEMENT)
        if entry and entry.uses_gpus and entry.request.node_name:
            return "starts"
        return "waits" if self._is_replaced(pod) else None

    def _carry_out(self, action: Evict) -> None:
        heir = self.queue.entries.get(action.eviction.for_pod or "")
        for request in action.requests:
            self._evict(Event(request, self.queue.now, action.eviction.reason, heir and heir.request))
        if heir and heir.uses_gpus and not heir.request.counts_on:  # It is released, so the scheduler would bind it.
            self._start(heir.request._replace(node_name=action.requests[0].node_name))

    def _start(self, request: Request) -> None:
        """One with no node counts as started too: an autoscaler may serve it before any time-out."""
        now, node = self.queue.now, request.counts_on
        started = request._replace(started_at=request.started_at or now, node_name=node, unschedulable=not node)
        self.queue.put(started._replace(bound_at=(request.bound_at or now) if node else None))

    def _end(self, request: Request) -> None:
        self.queue.put(request._replace(stage="ended"))

    def _evict(self, event: Event) -> None:
        request = event.request
        self.evicted[request.id] = event
        self._end(request)
        if self._is_replaced(request.id):
            unreleased = {field: Request._field_defaults[field] for field in _SINCE_CREATION}
            self.queue.put(
                request._replace(id=request.id + _REPLACEMENT, stage="waiting", created_at=event.at, **unreleased)
            )


_SINCE_CREATION = (
    *("charge", "released_at", "nominated", "node_name", "unschedulable", "obstacle"),
    *("bound_at", "started_at", "deletion_deadline", "bumped_at"),
)
