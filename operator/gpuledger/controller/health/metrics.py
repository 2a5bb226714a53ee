"""Metrics that are read off the operator's state when scraped."""

import time
from collections.abc import Iterable, Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from gpuledger.controller.leadership.leader import Leader
from gpuledger.controller.watch.view import View
from gpuledger.ledger.writer import Writer
from gpuledger.model.names import TASK_INFO_LABELS
from gpuledger.model.pods.pod import Pod
from gpuledger.queue import Queue

_QUOTA_GAUGES = {
    "limit": ("limit_gpus", "The limit, with a percentage worked out."),
    "used": ("used_gpus", "GPUs held by released, unfinished pods."),
    "booked": ("booked_gpus", "GPUs kept for group members still to come."),
    "queued_pods": ("queued_pods", "Held pods that the quota matches."),
    "queued_gpus": ("queued_gpus", "GPUs that those pods ask for."),
    "oldest_wait": ("oldest_wait_seconds", "How long the oldest of them has waited."),
    "unschedulable_gpus": ("unschedulable_gpus", "GPUs held by released pods that no node can take."),
    "guaranteed": ("guaranteed_gpus", "A member's guarantee, or those of a pool's members together."),
    "borrowed": ("borrowed_gpus", "GPUs that a member holds above its guarantee, or all that a pool has lent."),
    "budget_gpu_hours": ("budget_gpu_hours", "The budget for this week or month."),
    "budget_used_gpu_hours": ("budget_used_gpu_hours", "How much of that budget is used."),
}


def queue_metrics(queue: Queue) -> Iterator[Metric]:
    quotas = queue.explain().standings()
    for field, (name, meaning) in _QUOTA_GAUGES.items():
        values = (((quota,), getattr(standing, field)) for quota, standing in quotas.items())
        yield _gauge(f"quota_{name}", meaning, ("quota",), (each for each in values if each[1] is not None))
    stuck = (((quota,), sum(each.gpus for each in standing.stuck)) for quota, standing in quotas.items())
    yield _gauge("quota_not_starting_gpus", "GPUs held by released pods that do not start.", ("quota",), stuck)
    members = (((quota, standing.pool), 1) for quota, standing in quotas.items() if standing.pool)
    yield _gauge("quota_pool_info", "1 for each member of a pool.", ("quota", "pool"), members)


def condition_metrics(view: View) -> Iterator[Metric]:
    """As the leader has written them, since a standby does not know what it would be unable to do."""
    conditions = (
        ((name, condition["type"]), 1)
        for name, quota in view.quota_objects.items()
        for condition in quota.status.get("conditions") or ()
    )
    yield _gauge("quota_condition", "1 for each condition in a quota's status.", ("quota", "condition"), conditions)


def running_tasks(view: View) -> list[tuple[Pod, str]]:
    """Each running GPU pod, with its project."""
    holders = ((view.pods.by_uid[uid], entry.project) for uid, entry in view.queue.entries.items() if entry.uses_gpus)
    return [holder for holder in holders if holder[0].life.state == "running"]


def task_metrics(running: list[tuple[Pod, str]]) -> Iterator[Metric]:
    tasks = (_task_labels(pod, project) for pod, project in running)
    yield _gauge("task_info", "1 for each running GPU pod.", TASK_INFO_LABELS, ((task, 1) for task in tasks))
    requests = (
        ((pod.namespace, pod.name, resource), amount or 0)
        for pod, _ in running
        for resource, amount in (("gpus", pod.gpus), ("cpu_cores", pod.cpu_cores), ("memory_bytes", pod.memory_bytes))
    )
    yield _gauge("task_request", "What each running GPU pod asked for.", ("namespace", "pod", "resource"), requests)


def _task_labels(pod: Pod, project: str) -> tuple[str | None, ...]:
    task = pod.task
    whose = (task.engine, project, task.username, task.workflow, task.run_id, task.step)
    return pod.namespace, pod.name, *whose, pod.node_name


def replica_metrics(leader: Leader, view: View) -> Iterator[Metric]:
    yield GaugeMetricFamily("gpuledger_leader", "1 on the replica that releases pods.", int(leader.leads))
    ages = (((watch.resource,), watch.age) for watch in view.watches)
    yield _gauge("watch_age_seconds", "Time since this resource was known to be current.", ("resource",), ages)


def ledger_metrics(writer: Writer | None) -> Iterator[Metric]:
    backlogs = writer.backlogs if writer else ()
    pending = sum(len(backlog.rows) for backlog in backlogs)
    yield GaugeMetricFamily("gpuledger_ledger_rows_pending", "Rows that wait in memory.", pending)
    lag = time.monotonic() - writer.flushed_at if writer else 0
    yield GaugeMetricFamily("gpuledger_ledger_lag_seconds", "All that was seen longer ago than this is written.", lag)
    for name, field, meaning in (
        ("ledger_rows_written", "written", "Rows written to Postgres."),
        ("ledger_rows_dropped", "dropped", "Rows lost to a full buffer, or refused by Postgres."),
        ("coverage_gaps", "gaps_written", "Gaps written to gpuledger.coverage_gaps."),
    ):
        yield CounterMetricFamily(f"gpuledger_{name}", meaning, sum(getattr(backlog, field) for backlog in backlogs))


def _gauge(
    name: str, meaning: str, labels: tuple[str, ...], series: Iterable[tuple[Iterable[str | None], float]]
) -> Metric:
    family = GaugeMetricFamily(f"gpuledger_{name}", meaning, labels=labels)
    for values, number in series:
        family.add_metric([(value or "")[:256] for value in values], number)
    return family
