"""A period of the ledger as a workload, with what really happened beside it."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, get_args

from sqlalchemy import Connection, Row, text

from gpuledger.answers.people import people
from gpuledger.errors import UserError
from gpuledger.formats.periods import Period
from gpuledger.model import names
from gpuledger.model.gpus.models import model_of_product
from gpuledger.model.groups.group import Group
from gpuledger.model.pods.charge import EvictionReason
from gpuledger.model.quotas.quota import read_quota
from gpuledger.model.requests import Outcome, Request
from gpuledger.model.values import compact, shared, whole
from gpuledger.planning.fleet import Stay
from gpuledger.planning.workload import MAX_TASKS, Attempt, Caveat, QuotaChange, Task, Workload, guess_durations

_Row = Row[*tuple[Any, ...]]

_UNFINISHED_SECONDS = 60
"""An evicted task had not finished. Given just the time that it had, it would end before the same rule evicts it."""
_IN_THE_PERIOD = """
    gpus > 0 AND created_at < :until AND (closed_at IS NULL OR closed_at > :since OR created_at >= :since)
    AND (other_gates IS NULL OR ungated_at < :until)"""
_CLUSTERS = f"SELECT cluster, count(*) AS tasks FROM gpuledger.task_rows WHERE {_IN_THE_PERIOD} GROUP BY 1 ORDER BY 1"
_TASKS = f"""
SELECT t.id, namespace, pod_name, project, domain, username, gpus, priority, requested_gpu_models, group_name,
       group_size, state, reason, wait_reason, workflow, run_id, t.node_name, s.gpu_model, labels,
       released_at IS NOT NULL OR NOT was_held AS passed,
       date_part('epoch', created_at) AS created_at,
       date_part('epoch', greatest(created_at, :since, took_over,
                                   CASE WHEN other_gates IS NOT NULL THEN ungated_at END)) AS arrives_at,
       date_part('epoch', CASE WHEN took_over > scheduled_at THEN took_over
                               ELSE coalesce(scheduled_at, started_at) END) AS bound_at,
       date_part('epoch', closed_at) AS closed_at,
       t.id IN (SELECT id FROM gpuledger.actions WHERE action <> 'evict') AS moved_by_hand
FROM gpuledger.task_rows t LEFT JOIN gpuledger.node_states s ON s.id = t.node_state_id,
     -- A pod that shares a claim has its GPUs only once their carrier has ended.
     LATERAL (SELECT max(until) AS took_over FROM gpuledger.held_spans(t.requests) r WHERE r.gpus = 0) claim
WHERE cluster = :cluster AND {_IN_THE_PERIOD}
ORDER BY arrives_at, pod_name, t.id
"""
_VALID = "cluster = :cluster AND valid_from < :until AND (valid_until IS NULL OR valid_until > :since)"
_SPAN = "date_part('epoch', valid_from), coalesce(date_part('epoch', valid_until), 'infinity')"
# Rows from an older release have no record of the GPUs. For them, the nodes that were recorded first stand in.
_GPUS = f"""
WITH nodes AS (
    SELECT cluster, node_name, gpus, gpu_model, valid_until,
           CASE WHEN valid_from < min(valid_from) OVER () + '1 minute' THEN least(valid_from, :since)
                ELSE valid_from END AS valid_from
    FROM gpuledger.usable_gpus WHERE cluster = :cluster
) SELECT {_SPAN}, node_name, gpus, gpu_model FROM nodes WHERE {_VALID} ORDER BY node_name, valid_from
"""
_QUOTAS = f"SELECT {_SPAN}, quota, spec FROM gpuledger.quota_history WHERE {_VALID} ORDER BY 1, 2"
_RESERVE_AFTER = f"SELECT reserve_after_seconds FROM gpuledger.settings_history WHERE {_VALID} ORDER BY valid_from DESC"
_GAPS = """
SELECT sum(date_part('epoch', least(ended_at, :until) - greatest(started_at, :since))) FROM gpuledger.coverage_gaps
WHERE cluster = :cluster AND resource = 'pods' AND started_at < :until AND ended_at > :since
"""


def read_history(connection: Connection, period: Period, cluster: str | None) -> Workload:
    values = {**period._asdict(), "cluster": _chosen_cluster(connection, period, cluster)}
    rows = connection.execute(text(_TASKS), values).all()
    now = connection.execute(text("SELECT date_part('epoch', now())")).scalar_one()
    groups = _groups_in(rows)
    tasks = [_task(row, now, groups.get(row.id)) for row in rows]
    since, until = tasks[0].arrives_at, min(period.until.timestamp(), now)
    nodes = list(_stays(connection.execute(text(_GPUS), values).all(), since, until))
    return Workload(
        tasks=tasks,
        since=since,
        until=max(until, since),
        actual=[_what_happened(task, row, now) for task, row in zip(tasks, rows, strict=True)],
        nodes=nodes,
        recorded_nodes=nodes,
        caveats=[*guess_durations(tasks), *_caveats(tasks, rows)],
        names=people(connection).names,
        unrecorded_seconds=connection.execute(text(_GAPS), values).scalar() or 0,
        quota_changes=_quota_changes(connection.execute(text(_QUOTAS), values).all(), since),
        reserve_after=connection.execute(text(_RESERVE_AFTER), values).scalar(),
    )


def _chosen_cluster(connection: Connection, period: Period, cluster: str | None) -> str:
    counts: dict[str, int] = {row.cluster: row.tasks for row in connection.execute(text(_CLUSTERS), period._asdict())}
    if not counts:
        raise UserError(f"The ledger has no GPU task from {period}. Try a longer --since, or pass --trace FILE.")
    if cluster not in counts and (cluster or len(counts) > 1):
        raise UserError(f"A quota is for one cluster. Pass --cluster with one of these: {', '.join(counts)}.")
    chosen = cluster or next(iter(counts))
    if counts[chosen] > MAX_TASKS:
        raise UserError(f"The period has {counts[chosen]:,} GPU tasks, and the limit is {MAX_TASKS:,}. Shorten it.")
    return chosen


def _groups_in(rows: Sequence[_Row]) -> dict[str, Group]:
    """By the row's id. The operator knew the GPUs of an engine's group, and those of a labelled one only if told."""
    members = defaultdict(list)
    for row in rows:
        if row.group_name and row.group_size:
            members[row.namespace, row.group_name, row.group_size].append(row)
    groups = {}
    for (_, name, size), own in members.items():
        gpus = sum(row.gpus for row in own[:size]) if "/" in name and len(own) >= size else 0
        for row in own:
            groups[row.id] = Group(name, size, max(whole((row.labels or {}).get(names.GROUP_GPUS)) or gpus, 0))
    return groups


def _task(row: _Row, now: float, group: Group | None) -> Task:
    labels = compact(row.labels or {})
    # With no record of what it asked for, any other model might not have done.
    models = filter(None, [row.gpu_model]) if row.priority is None else row.requested_gpu_models or ()
    request = Request(
        id=row.id,
        stage="waiting",
        gpus=row.gpus,
        created_at=row.created_at,
        namespace=shared(row.namespace or ""),
        name=row.pod_name or row.id,
        project=shared(row.project or row.namespace or ""),
        domain=row.domain,
        user=row.username,
        priority=row.priority or 0,
        labels=labels,
        gpu_models=tuple(map(model_of_product, models)),
        group=group,
        outcome=row.state if group and row.state in get_args(Outcome) else None,
        asks_not_to_be_evicted=labels.get(names.EVICTABLE, "").lower() == "false",
    )
    if row.bound_at is None:
        return Task(request, row.arrives_at, 0, deleted_at=row.closed_at or math.inf, never_ran=True, stuck=row.passed)
    under_way, evicted = row.created_at <= row.bound_at < row.arrives_at, row.reason in get_args(EvictionReason)
    seconds = _held_seconds(row, now) + evicted * _UNFINISHED_SECONDS
    return Task(request, row.arrives_at, seconds, _model(row), row.node_name, under_way=under_way, retried=evicted)


def _model(row: _Row) -> str | None:
    """By the name that quotas now know it by. An earlier release may have stored another."""
    return model_of_product(row.gpu_model) if row.gpu_model else None


def _what_happened(task: Task, row: _Row, now: float) -> Attempt:
    evicted = row.reason in get_args(EvictionReason)
    if row.bound_at is None:
        return Attempt(task, task.arrives_at, None, max(row.closed_at or now, task.arrives_at), evicted)
    started_at = max(row.bound_at, task.arrives_at)
    return Attempt(task, task.arrives_at, started_at, started_at + _held_seconds(row, now), evicted)


def _held_seconds(row: _Row, now: float) -> float:
    return max(float((row.closed_at or now) - max(row.bound_at, row.arrives_at)), 0)


def _stays(nodes: Sequence[_Row], since: float, until: float) -> Iterator[Stay]:
    """What was there at an end of the period is taken to be there beyond it. Pods' times are in whole seconds."""
    for node in nodes:
        begin, end = node[0] // 1 if node[0] > since else -math.inf, node[1] // 1 if node[1] < until else math.inf
        if end > max(begin, since):
            yield Stay(node.node_name, node.gpus, _model(node), begin, end)


def _quota_changes(rows: Sequence[_Row], since: float) -> list[QuotaChange]:
    """A spec that follows another at once is an edit, and no deletion."""
    changes = {(end, name): None for _, end, name, _ in rows if since < end < math.inf} | {
        (max(begin, since), name): read_quota({"metadata": {"name": name}, "spec": spec})
        for begin, end, name, spec in rows
        if end > max(begin, since)
    }
    return [QuotaChange(at, name, changes[at, name]) for at, name in sorted(changes)]


def _caveats(tasks: list[Task], rows: Sequence[_Row]) -> Iterator[Caveat]:
    first_end: dict[tuple[str, str], float] = {}
    for row in rows:
        if row.run_id and row.closed_at:
            run = (row.workflow, row.run_id)
            first_end[run] = min(row.closed_at, first_end.get(run, math.inf))
    tests: dict[str, Callable[[_Row], object]] = {
        "had no recorded end, so the duration is the time until now or until it was last seen.": (
            lambda row: row.bound_at and (row.closed_at is None or row.state == "lost")
        ),
        "came after another GPU task of the same run had ended. Other waits would have moved such arrivals.": (
            lambda row: first_end.get((row.workflow, row.run_id), math.inf) < row.created_at
        ),
        "really waited for a node. The replay knows only GPUs, and no CPU, memory, taint or selector.": (
            lambda row: row.bound_at and row.wait_reason == "Unschedulable"
        ),
        "had no record of priority, group or requested model, as in older releases. Each keeps its real model.": (
            lambda row: row.priority is None
        ),
        "really ended by eviction. Each is taken to need just a minute more, and its retry is another task.": (
            lambda row: row.reason in get_args(EvictionReason)
        ),
        "got a bump or a release by hand, which the replay does not repeat.": lambda row: row.moved_by_hand,
    }
    for sentence, test in tests.items():
        yield Caveat(sentence, [task for task, row in zip(tasks, rows, strict=True) if test(row)])
