"""Drives the operator's own step through a workload, on a clock that jumps from one event to the next."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from heapq import heappop, heappush
from typing import NamedTuple

from gpuledger.model.groups.group import Group
from gpuledger.model.pods.constraints import Constraints
from gpuledger.model.pods.footprint import Footprint
from gpuledger.model.quotas.quota import Limit, Quota
from gpuledger.model.requests import Request
from gpuledger.planning.cluster import Cluster, models_for
from gpuledger.planning.fleet import ONE_LARGE_NODE, Fleet, Stay, most_gpus
from gpuledger.planning.workload import Attempt, QuotaChange, Task, Workload
from gpuledger.queue import DEFAULT_RESERVE_AFTER, Evict, Queue, Release

Progress = Callable[[float], None]
"""Is told the part that is done, from 0 to 1."""

_UNLIMITED = [Stay(ONE_LARGE_NODE, 10**12)]
_FITS_NO_NODE = Footprint(constraints=Constraints(terms=()))
_PATIENCE = 32 * 86400
"""With nothing running and nothing to come, what still waits after any budget's period will never start."""
_REPORT_EVERY = 1024
_TRIED_AGAIN = ("Reclaimed", "Preempted")
"""What ran out of time would only do so again."""


class Policy(NamedTuple):
    quotas: Sequence[Quota]
    changes: Sequence[QuotaChange] = ()
    """In order of time."""
    reserve_after: float = DEFAULT_RESERVE_AFTER
    spread: bool = False
    """Pods are released by count alone, and the default scheduler spreads them."""

    @property
    def every_quota(self) -> list[Quota]:
        return [*self.quotas, *(change.quota for change in self.changes if change.quota)]

    @property
    def has_percentages(self) -> bool:
        return any(limit and limit.percent for quota in self.every_quota for limit in _limits_of(quota))


class Run(NamedTuple):
    attempts: list[Attempt]
    releases: list[Task]
    """In the order in which the queue let their pods go."""
    crowded_out: list[Task]
    """Those that the quotas released when no node had room."""
    unfit: list[Task]
    """Those that the nodes could not have taken even when empty."""
    nodes: list[Stay]
    """Those on demand only while they had pods."""


class _NodeChange(NamedTuple):
    at: float
    stay: Stay
    is_usable: bool
    is_last: bool = False


@dataclass(slots=True)
class _Live:
    attempt: Attempt
    pods: list[str]
    unbound: int
    """A task's work begins when its last pod has a node."""


def replay(workload: Workload, policy: Policy, progress: Progress | None = None) -> Run:
    return _Replay(workload, policy).run(progress)


def _limits_of(quota: Quota) -> Iterable[Limit | None]:
    yield from (quota.limit, quota.guaranteed, quota.lending_limit, quota.per_user, quota.per_project)
    for override in quota.overrides:
        yield from (override.limit, override.guaranteed)


def _node_changes(fleet: Fleet, since: float) -> list[_NodeChange]:
    last = {stay.node: stay for stay in sorted(fleet, key=lambda stay: stay.since)}
    going = (_NodeChange(stay.until, stay, False, stay is last[stay.node]) for stay in fleet if stay.until < math.inf)
    return [*going, *(_NodeChange(max(stay.since, since), stay, True) for stay in fleet)]


class _Replay:
    def __init__(self, workload: Workload, policy: Policy) -> None:
        self._workload, self._fleet = workload, workload.nodes or _UNLIMITED
        self._queue, self._cluster = Queue(reserve_after=policy.reserve_after), Cluster()
        self._spread = policy.spread
        self._run = Run([], [], [], [], [stay for stay in workload.nodes if not stay.on_demand])
        self._live: dict[str, _Live] = {}
        """By the id of each pod."""
        self._ends: list[tuple[float, str]] = []
        self._room_for = cache(self._room_for_models)

        changes = [QuotaChange(workload.since, quota.name, quota) for quota in policy.quotas]
        # Pods are stamped in whole seconds, so one that came just after a change would seem to come before it.
        changes += (change._replace(at=max(change.at // 1, workload.since)) for change in policy.changes)
        every: list[QuotaChange | _NodeChange] = [*_node_changes(self._fleet, workload.since), *changes]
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
                self._join(tasks[arrived], tasks[arrived].request.id or f"{arrived:07}", now)
                arrived += 1
            due = self._settle(now)
            if progress and len(self._run.attempts) >= next_report:
                progress(min(next_report / len(tasks), 1))
                next_report += _REPORT_EVERY
        left = (live.attempt for pod, live in self._live.items() if pod == live.pods[0])
        self._run.attempts.extend(replace(each, ended_at=last_event) for each in left)
        self._run.nodes.extend(self._cluster.called_up)
        return self._run

    def _apply(self, change: QuotaChange | _NodeChange) -> None:
        if isinstance(change, QuotaChange):
            quota = change.quota._replace(nodes="Autoscaled") if change.quota and self._spread else change.quota
            self._queue.set_quota(change.name, quota)
            return
        _, stay, is_usable, is_last = change
        node = stay.as_node() if is_usable else None if is_last else stay.as_node().cordoned()
        self._queue.set_node(stay.node, node)
        self._cluster.set_node(stay.node, stay if is_usable else None)

    def _room_for_models(self, models: tuple[str, ...]) -> tuple[int, int]:
        """The GPUs of the largest node that has one of them, and of all such nodes."""
        serving = [stay for stay in self._fleet if stay.serves(models)]
        return max((stay.gpus for stay in serving), default=0), most_gpus(serving)

    def _pod_sizes(self, task: Task) -> list[int]:
        """None at all if the nodes could never take it. A row of a trace that is larger than a node is a group."""
        gpus, (largest, total) = task.request.gpus, self._room_for(task.request.gpu_models)
        if gpus > total:
            return []
        if task.pods or not self._workload.is_trace:
            each, more = divmod(gpus, pods := task.pods or 1)
            return [each + 1] * more + [each] * (pods - more) if each + bool(more) <= largest else []
        return [min(left, largest) for left in range(gpus, 0, -largest)]

    def _join(self, task: Task, key: str, now: float, *, again: bool = False) -> None:
        request, under_way = task.request, task.under_way and not again
        if not (sizes := [request.gpus] if under_way or task.stuck else self._pod_sizes(task)):
            self._run.attempts.append(Attempt(task, now, None, now))
            self._run.unfit.append(task)
            return
        if request.id != key:
            request = request._replace(id=key, name=request.name or key, created_at=now)
        pods = [request._replace(footprint=_FITS_NO_NODE) if task.stuck else request]
        if len(sizes) > 1:
            member = request._replace(group=Group(key, len(sizes), request.gpus))
            pods = [member._replace(id=f"{key}/{at}", gpus=gpus) for at, gpus in enumerate(sizes)]
        live = _Live(Attempt(task, now, None, task.deleted_at), [pod.id for pod in pods], len(pods))
        self._live |= dict.fromkeys(live.pods, live)
        if under_way:
            node = self._cluster.node_for(request.gpus, request.gpu_models, task.node) or task.node or ONE_LARGE_NODE
            self._bind(request._replace(stage="holding"), node, now)
            return
        for pod in pods:
            self._queue.put(pod)
        if task.deleted_at < math.inf:
            heappush(self._ends, (max(task.deleted_at, now), live.pods[0]))

    def _settle(self, now: float) -> float:
        """Does all that can be done now, and returns when time alone could next change that."""
        self._bind_pending(now)
        while action := self._queue.step(now):
            if isinstance(action, Release):
                self._take_up(action, now)
            elif isinstance(action, Evict):
                self._evict(action, now)
        return self._queue.next_due()

    def _take_up(self, release: Release, now: float) -> None:
        request, nominee = release.request, None if self._spread else release.charge.node
        self._run.releases.append(task := self._live[request.id].attempt.task)
        if not task.stuck and (node := self._cluster.node_for(request.gpus, models_for(request), nominee)):
            self._bind(request, node, now)
            return
        self._queue.put(request._replace(unschedulable=True))
        if not task.stuck:
            self._run.crowded_out.append(task)
            self._cluster.keep_pending(request)

    def _bind_pending(self, now: float) -> None:
        for pod, node in self._cluster.take_pending(self._live.__contains__):
            self._bind(self._queue.entries[pod].request, node, now)

    def _bind(self, request: Request, node: str, now: float) -> None:
        live, stay = self._live[request.id], self._cluster.nodes.get(node)
        attempt, task = live.attempt, live.attempt.task
        self._cluster.use(node, request.gpus, now)
        attempt.model = (stay and stay.model) or task.model
        models = (attempt.model,) if attempt.model else request.gpu_models  # It counts for what it has.
        bound = request._replace(node_name=node, bound_at=now, started_at=now, unschedulable=False, gpu_models=models)
        self._queue.put(bound)
        live.unbound -= 1
        if not live.unbound:
            attempt.started_at = now
            heappush(self._ends, (now + task.seconds, live.pods[0]))

    def _end(self, pod: str, now: float, *, evicted: bool = False) -> Task | None:
        """Ends the task that the pod is of, unless it was evicted or deleted before its time."""
        if not (live := self._live.get(pod)):
            return None
        live.attempt.ended_at, live.attempt.evicted = now, evicted
        self._run.attempts.append(live.attempt)
        for each in live.pods:
            del self._live[each]
            self._remove(self._queue.entries[each].request, evicted=evicted)
        return live.attempt.task

    def _remove(self, request: Request, *, evicted: bool) -> None:
        queue = self._queue
        if request.node_name:
            self._cluster.use(request.node_name, -request.gpus, self._queue.now)
        if not (group := request.charged_group):
            queue.remove(request.id)
            return
        # It still tells how much of its group's booking is spent.
        queue.put(request._replace(stage="ended", outcome=None if evicted else request.outcome))
        members = queue.members_of(group)
        if request.outcome != "failed" and self._live.keys().isdisjoint(members):  # Or a retry may follow.
            for member in members:
                queue.remove(member)

    def _evict(self, action: Evict, now: float) -> None:
        tasks = [task for request in action.requests if (task := self._end(request.id, now, evicted=True))]
        for at, task in enumerate(tasks if action.eviction.reason in _TRIED_AGAIN else ()):
            if not task.retried:
                self._join(task, f"{len(self._run.attempts):07}+{at}", now, again=True)
        self._bind_pending(now)
