"""One possible future: a copy of the queue takes its own steps, while tasks end and come as they have in the past."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from heapq import heappop, heappush
from itertools import islice
from random import Random
from statistics import NormalDist
from typing import NamedTuple

from gpuledger.answers.history.recent_tasks import PastTask
from gpuledger.answers.live.estimates.experience import Experience, Kind
from gpuledger.model.requests import Request
from gpuledger.queue import Evict, Queue, Release

HORIZON_SECONDS = 45 * 86400
_MAX_EVENTS = 4000
_MAX_NEWCOMERS = 300
_MAX_ARRIVALS = 20_000
_BACKLOG = 30
"""More newcomers than this of one project, all waiting, would change nothing for those ahead of them."""
# Tasks of one sweep are long or short together, and so are those of one day. Were they drawn apart, their errors
# would cancel, and the range would be far too narrow.
_OF_ALL, _OF_A_KIND = 0.15, 0.3
_NOBODY = (math.inf, None)
_NORMAL = NormalDist()


class Task(NamedTuple):
    """What a request does not tell of its pod."""

    workflow: str | None = None
    step: str | None = None
    may_run: float | None = None
    """Seconds, from when it has a node."""
    deadline: float | None = None


class Future:
    def __init__(
        self, queue: Queue, tasks: Mapping[str, Task], experience: Experience, luck: float, evicts: bool
    ) -> None:
        """It changes `queue`. With a `luck` near 0 tasks tend to be short, and near 1 long."""
        self._queue, self._tasks, self._experience, self._evicts = queue, tasks, experience, evicts
        self._random = Random(luck)
        self._bias = math.sqrt(_OF_ALL) * _NORMAL.inv_cdf(luck)
        self._draws: dict[object, float] = {}
        self._ends: list[tuple[float, str]] = []
        self._newcomers: dict[str, float] = {}
        self._backlog: Counter[str | None] = Counter()

    def starts_of(self, awaited: Collection[str], rivals: Collection[str | None]) -> dict[str, float]:
        """Until these have started, or cannot. New tasks come from the projects in `rivals`."""
        queue, starts, left = self._queue, dict[str, float](), set(awaited)
        began_at = now = queue.now
        for entry in queue.entries.values():
            if entry.uses_gpus:
                self._note_end(entry.request, now)
        arrivals = islice(self._experience.arrivals(rivals, self._random), _MAX_ARRIVALS)
        after, coming = next(arrivals, _NOBODY)
        for _ in range(_MAX_EVENTS):
            for request_id in self._settle(now):
                starts[request_id] = now
                left.discard(request_id)
            changes_at = min(self._ends[0][0] if self._ends else math.inf, queue.next_due())
            if not left or changes_at > began_at + HORIZON_SECONDS:
                break
            while coming and began_at + after < changes_at and not self._has_room_for(coming):
                after, coming = next(arrivals, _NOBODY)
            queue.advance(now := max(min(changes_at, began_at + after), now))
            while self._ends and self._ends[0][0] <= now:
                self._end(heappop(self._ends)[1])
            if coming and began_at + after <= now:
                self._arrive(coming)
                after, coming = next(arrivals, _NOBODY)
        return starts

    def _settle(self, now: float) -> Iterator[str]:
        while action := self._queue.step(now, evict=self._evicts):
            if isinstance(action, Release):
                request = action.request._replace(node_name=action.charge.node, bound_at=now, started_at=now)
                self._queue.put(request)
                self._note_end(request, now)
                self._backlog[request.project] -= request.id in self._newcomers
                yield request.id
            elif isinstance(action, Evict):
                for request in action.requests:
                    self._end(request.id)

    def _has_room_for(self, task: PastTask) -> bool:
        return len(self._newcomers) < _MAX_NEWCOMERS and self._backlog[task.request.project] < _BACKLOG

    def _arrive(self, task: PastTask) -> None:
        name = f"newcomer-{len(self._newcomers):04}"
        self._backlog[task.request.project] += 1
        self._newcomers[name] = task.seconds
        self._queue.put(task.request._replace(id=name, name=name, created_at=self._queue.now))

    def _end(self, request_id: str) -> None:
        if entry := self._queue.entries.get(request_id):
            self._queue.put(entry.request._replace(stage="ended", outcome="succeeded", ended_at=self._queue.now))

    def _note_end(self, request: Request, now: float) -> None:
        task, since = self._tasks.get(request.id, Task()), request.bound_at or now
        ends = [request.deletion_deadline, task.deadline, task.may_run and since + task.may_run]
        if request.id in self._newcomers:
            ends.append(now + self._newcomers[request.id])
        elif not request.service and request.kind != "daemon":
            project = self._queue.entries[request.id].project
            kind = Kind(project, request.gpus, request.user, task.workflow, task.step)
            ends.append(now + self._experience.seconds_left(kind, now - since, self._quantile(kind, request)))
        heappush(self._ends, (min(filter(None, ends), default=math.inf), request.id))

    def _quantile(self, kind: Kind, request: Request) -> float:
        """The members of a group end together."""
        own = self._draw(request.charged_group or request.id)
        return _NORMAL.cdf(
            self._bias + math.sqrt(_OF_A_KIND) * self._draw(kind) + math.sqrt(1 - _OF_ALL - _OF_A_KIND) * own
        )

    def _draw(self, key: object) -> float:
        if key not in self._draws:
            self._draws[key] = self._random.gauss(0, 1)
        return self._draws[key]
