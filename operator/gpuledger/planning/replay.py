"""Drives the operator's own step through a workload, on a clock that jumps from one event to the next.

The cluster is one large node. A released task starts at once, unless the cluster has too few GPUs free.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from heapq import heappop, heappush
from typing import NamedTuple

from gpuledger.model.nodes.node import Machine, Node
from gpuledger.model.quotas.quota import Limit, Quota
from gpuledger.model.requests import Request
from gpuledger.planning.workload import Attempt, QuotaChange, Task, Workload
from gpuledger.queue import DEFAULT_RESERVE_AFTER, Evict, Queue, Release

Progress = Callable[[float], None]
"""Is told the part that is done, from 0 to 1."""

_NODE = "cluster"
_UNLIMITED = 10**12
_PATIENCE = 32 * 86400
"""With nothing running and nothing to come, what still waits after any budget's period will never start."""
_REPORT_EVERY = 1024


class Policy(NamedTuple):
    quotas: Sequence[Quota]
    changes: Sequence[QuotaChange] = ()
    """In order of time."""
    reserve_after: float = DEFAULT_RESERVE_AFTER

    @property
    def every_quota(self) -> list[Quota]:
        return [*self.quotas, *(change.quota for change in self.changes if change.quota)]

    @property
    def has_percentages(self) -> bool:
        return any(limit and limit.percent for quota in self.every_quota for limit in _limits_of(quota))


class Run(NamedTuple):
    attempts: list[Attempt]
    releases: list[Task]
    """In the order in which the queue let them go."""
    crowded_out: list[Task]
    """Those that the quotas released when the cluster had too few GPUs free."""


class _Resize(NamedTuple):
    at: float
    gpus: int


_Change = QuotaChange | _Resize


def replay(workload: Workload, policy: Policy, progress: Progress | None = None) -> Run:
    return _Replay(workload, policy).run(progress)


def _limits_of(quota: Quota) -> Iterable[Limit | None]:
    yield from (quota.limit, quota.guaranteed, quota.per_user, quota.per_project)
    for override in quota.overrides:
        yield from (override.limit, override.guaranteed)


class _Replay:
    def __init__(self, workload: Workload, policy: Policy) -> None:
        self._workload = workload
        self._queue = Queue(reserve_after=policy.reserve_after)
        self._size = self._free = workload.gpus or _UNLIMITED
        self._run = Run([], [], [])
        self._live: dict[str, Attempt] = {}
        self._ends: list[tuple[float, str]] = []
        self._unplaced: defaultdict[int, list[tuple[int, float, str]]] = defaultdict(list)
        """Released tasks for which the cluster has no room, by size, in the scheduler's order."""

        changes = [QuotaChange(workload.since, quota.name, quota) for quota in policy.quotas]
        # Pods are stamped in whole seconds, so one that came just after a change would seem to come before it.
        changes += (change._replace(at=max(change.at // 1, workload.since)) for change in policy.changes)
        # An autoscaler would have followed the replay, not the past. So only percentages follow the real nodes.
        sizes = workload.present if policy.has_percentages else [(workload.since, self._size)]
        every: list[_Change] = [*map(_Resize._make, sizes), *changes]
        self._changes = sorted(every, key=lambda change: change.at)[::-1]

    def run(self, progress: Progress | None) -> Run:
        queue, ends, changes, tasks = self._queue, self._ends, self._changes, self._workload.tasks
        arrivals = [*(task.arrives_at for task in tasks), math.inf]
        arrived, due, last_event = 0, math.inf, self._workload.since
        next_report = _REPORT_EVERY if progress else math.inf
        while self._live or arrived < len(tasks):
            event = min(arrivals[arrived], ends[0][0] if ends else math.inf, changes[-1].at if changes else math.inf)
            if event <= due and event < math.inf:
                now = last_event = event
            elif event < math.inf or due <= last_event + _PATIENCE:
                now = due
            else:
                break
            queue.advance(now)
            while changes and changes[-1].at <= now:
                self._apply(changes.pop())
            while ends and ends[0][0] <= now:
                self._end(heappop(ends)[1], now)
            while arrivals[arrived] <= now:
                self._arrive(tasks[arrived], f"{arrived:07}", now)
                arrived += 1
            due = self._settle(now)
            if progress and len(self._run.attempts) >= next_report:
                progress(min(next_report / len(tasks), 1))
                next_report += _REPORT_EVERY
        self._run.attempts.extend(replace(each, ended_at=last_event) for each in self._live.values())
        return self._run

    def _apply(self, change: _Change) -> None:
        if isinstance(change, QuotaChange):
            self._queue.set_quota(change.name, change.quota)
        else:
            self._queue.set_node(_NODE, Node(_NODE, _NODE, 0, None, Machine(), usable_gpus=change.gpus))

    def _arrive(self, task: Task, number: str, now: float) -> None:
        request = task.request if task.request.id else task.request._replace(id=number, name=number, created_at=now)
        if request.gpus > self._size:
            self._run.attempts.append(Attempt(task, now, None, now))
        elif task.under_way:
            self._live[request.id] = Attempt(task, now, None, task.deleted_at)
            self._start(request._replace(stage="holding"), now)
        else:
            self._join(task, request, now)

    def _join(self, task: Task, request: Request, now: float) -> None:
        self._live[request.id] = Attempt(task, now, None, task.deleted_at)
        self._queue.put(request)
        if task.deleted_at < math.inf:
            heappush(self._ends, (max(task.deleted_at, now), request.id))

    def _settle(self, now: float) -> float:
        """Does all that can be done now, and returns when time alone could next change that."""
        self._place(now)
        while action := self._queue.step(now):
            if isinstance(action, Release):
                self._take_up(action.request, now)
            elif isinstance(action, Evict):
                self._evict(action, now)
        return self._queue.next_due()

    def _take_up(self, request: Request, now: float) -> None:
        self._run.releases.append(task := self._live[request.id].task)
        if task.stuck:
            self._queue.put(request._replace(unschedulable=True))
        elif request.gpus <= self._free:
            self._start(request, now)
        else:
            self._run.crowded_out.append(task)
            heappush(self._unplaced[request.gpus], (-request.priority, request.created_at, request.id))
            self._queue.put(request._replace(unschedulable=True))

    def _place(self, now: float) -> None:
        while firsts := [(line[0], gpus) for gpus, line in self._unplaced.items() if gpus <= self._free]:
            (*_, request_id), gpus = min(firsts)
            heappop(self._unplaced[gpus])
            if not self._unplaced[gpus]:
                del self._unplaced[gpus]
            if request_id in self._live:
                self._start(self._queue.entries[request_id].request, now)

    def _start(self, request: Request, now: float) -> None:
        attempt = self._live[request.id]
        task, attempt.started_at = attempt.task, now
        self._free -= request.gpus
        heappush(self._ends, (now + task.seconds, request.id))
        models = (task.model,) if task.model else request.gpu_models  # As on a real node, it counts for what it has.
        bound = request._replace(node_name=_NODE, bound_at=now, started_at=now, unschedulable=False, gpu_models=models)
        self._queue.put(bound)

    def _end(self, request_id: str, now: float, *, evicted: bool = False) -> None:
        if not (attempt := self._live.pop(request_id, None)):
            return  # It was evicted or deleted before its time.
        attempt.ended_at, attempt.evicted = now, evicted
        self._run.attempts.append(attempt)
        queue = self._queue
        request = queue.entries[request_id].request
        if attempt.started_at is not None:
            self._free += request.gpus
        if not (group := request.charged_group):
            queue.remove(request_id)
            return
        # It still tells how much of its group's booking is spent.
        queue.put(request._replace(stage="ended", outcome=None if evicted else request.outcome))
        members = queue.members_of(group)
        if request.outcome != "failed" and self._live.keys().isdisjoint(members):  # Or a retry may follow.
            for member in members:
                queue.remove(member)

    def _evict(self, action: Evict, now: float) -> None:
        tasks = [self._live[request.id].task for request in action.requests]
        for request in action.requests:
            self._end(request.id, now, evicted=True)
        # What ran out of time would only do so again.
        for task, old in zip(tasks, action.requests, strict=True) if action.eviction.reason == "Reclaimed" else ():
            if not task.retried:
                again = f"{old.name}+{len(self._run.attempts)}"
                self._join(task, task.request._replace(id=again, name=old.name, created_at=now), now)
        self._place(now)
