"""`gpuledger where`: from a task to its machine."""

from datetime import UTC, datetime
from typing import Annotated

import typer

from gpuledger.answers.history import tasks as answers
from gpuledger.answers.history.search import search
from gpuledger.answers.history.tasks import TaskRow
from gpuledger.answers.sql import Scope
from gpuledger.cli.common import filters
from gpuledger.cli.common.database import reading_record
from gpuledger.cli.common.options import DatabaseUrl
from gpuledger.cli.common.output import Output, remark, show
from gpuledger.cli.common.task_columns import cost_in, remark_on_prices, state_with_reason
from gpuledger.formats.tables import Column
from gpuledger.formats.wording import percent, since, span, when
from gpuledger.ledger.currency import read_currency

NAMES_OFFERED = 5


def _so_far(seconds: float | None, task: TaskRow, state: str, began: datetime | None) -> str | None:
    """A span that has not ended shows as `5m+`."""
    if task.state == state and began and not (seconds or task.stale_since):
        return f"{since(began, datetime.now(UTC))}+"
    return span(seconds)


def _scheduling(task: TaskRow) -> str | None:
    return _so_far(task.scheduling_seconds, task, "pending", task.released_at or task.created_at)


def _where_columns(tasks: list[TaskRow], currency: str) -> list[Column]:
    several_runs = len({(task.workflow, task.run_id) for task in tasks}) > 1
    reused = not several_runs and len({(task.cluster, task.engine, task.run_uid) for task in tasks}) > 1
    retried = any(task.retry for task in tasks)
    waited_for_a_node = any(task.scheduling_seconds or task.state == "pending" for task in tasks)
    return [
        *([Column("RUN", lambda task: "/".join(filter(None, (task.workflow, task.run_id))))] if several_runs else []),
        *([Column("CREATED (UTC)", lambda task: when(task.created_at))] if reused else []),
        Column("TASK", lambda task: task.step_name or task.pod_name or task.id),
        *([Column("TRY", lambda task: task.retry + 1, right=True)] if retried else []),
        Column("POD", lambda task: task.pod_name if task.step else None, spare=8, hide_empty=True),
        Column("STATE", state_with_reason, spare=1),
        Column("INSTANCE", lambda task: task.machine),
        Column("NODE", lambda task: task.node_name if task.instance_id else None, spare=9, hide_empty=True),
        Column("TYPE", lambda task: task.instance_type, hide_empty=True),
        Column("GPU", lambda task: task.gpu_model, spare=2, hide_empty=True),
        Column("ZONE", lambda task: task.zone, spare=5, hide_empty=True),
        Column("CAPACITY", lambda task: task.capacity_type, spare=3, hide_empty=True),
        Column("QUEUED", lambda task: _so_far(task.queued_seconds, task, "queued", task.created_at), right=True),
        *([Column("SCHEDULING", _scheduling, right=True, spare=2)] if waited_for_a_node else []),
        Column("STARTUP", lambda task: _so_far(task.startup_seconds, task, "starting", task.scheduled_at), right=True),
        Column("RAN", lambda task: _so_far(task.run_seconds, task, "running", task.started_at), right=True),
        Column("GPU USE", lambda task: percent(task.gpu_utilisation_percent), right=True, spare=6, hide_empty=True),
        cost_in(currency),
    ]


def where(
    run_or_pod: Annotated[
        str,
        typer.Argument(
            metavar="RUN_OR_POD", help="A run's id, WORKFLOW/RUN, a pod's name, NAMESPACE/POD, a UID or its start."
        ),
    ],
    namespace: filters.Namespace = None,
    cluster: filters.Cluster = None,
    limit: filters.Limit = 0,
    output: Output = "table",
    database_url: DatabaseUrl = None,
) -> None:
    """Show the machine that each task of a run had, with its queue, scheduling, start-up and run time.

    Examples:
      gpuledger where TrainFlow/1842
      gpuledger where train-7 -n team-a -o json
    """
    with reading_record(database_url) as connection:
        scope, currency = Scope(cluster=cluster), read_currency(connection)
        tasks = answers.where(connection, run_or_pod, scope, namespace=namespace, limit=filters.one_more(limit))
        near = [] if tasks else [each.name for each in search(connection, run_or_pod) if each.kind in ("run", "pod")]
    near = [name for name in near if name != run_or_pod][:NAMES_OFFERED]
    advice = f"These have it in their name: {', '.join(near)}." if near else "`gpuledger runs --since 7d` lists runs."
    within = "".join(f" in {kind} {name}" for kind, name in (("namespace", namespace), ("cluster", cluster)) if name)
    hint = f"No run or pod is named {run_or_pod}{within}. {advice}"
    show(output, filters.cut(tasks, limit), answers.TaskRow._fields, _where_columns(tasks, currency), hint)
    for message in list(dict.fromkeys(filter(None, (task.cause_message for task in tasks))))[:NAMES_OFFERED]:
        remark(output, message)
    remark_on_prices(output, tasks)
