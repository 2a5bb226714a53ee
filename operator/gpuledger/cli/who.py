"""`gpuledger who`: from a machine to its tasks."""

from datetime import UTC, datetime
from typing import Annotated

import typer

from gpuledger.answers.history import tasks as answers
from gpuledger.answers.history.machines import machines_named, unseen
from gpuledger.answers.sql import Scope
from gpuledger.cli.common import filters
from gpuledger.cli.common.database import reading_record
from gpuledger.cli.common.options import DatabaseUrl
from gpuledger.cli.common.output import Output, note, remark, show
from gpuledger.cli.common.task_columns import cost_in, remark_on_prices, state_with_reason
from gpuledger.errors import UserError
from gpuledger.formats.periods import span_of
from gpuledger.formats.tables import Column
from gpuledger.formats.wording import some_of, user, when_exactly
from gpuledger.ledger.currency import read_currency

_WHO = (
    Column("USER", user),
    Column("PROJECT", lambda task: task.project, spare=5),
    Column("WORKFLOW", lambda task: task.workflow, spare=3, hide_empty=True),
    Column("RUN", lambda task: task.run_id, hide_empty=True),
    Column("POD", lambda task: task.pod_name or task.id, spare=2),
    Column("GPUS", lambda task: task.gpus, right=True),
    Column("FROM (UTC)", lambda task: when_exactly(task.scheduled_at)),
    Column("UNTIL", lambda task: when_exactly(task.finished_at)),
    Column("STATE", state_with_reason, spare=1),
)


def who(
    machine: Annotated[str, typer.Argument(metavar="INSTANCE_ID_OR_NODE", help="A part of either is enough.")],
    at: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="Only tasks on it then: 2026-03-01T08:00Z (all that minute), 3h (ago) or now."
        ),
    ] = None,
    since: filters.Since = None,
    until: filters.Until = None,
    cluster: filters.Cluster = None,
    limit: filters.Limit = 200,
    output: Output = "table",
    database_url: DatabaseUrl = None,
) -> None:
    """Show who used a machine, newest first. It may be long gone.

    Examples:
      gpuledger who i-0123456789abcdef0
      gpuledger who gpu-node-3 --at 2026-03-01T08:00:00Z
    """
    if at and (since or until):
        raise UserError("--at is a period of its own. Leave out --since and --until.")
    period = filters.period_of(since, until, False, default="3650d") if since or until else None
    period = span_of(at, "--at", datetime.now(UTC)) if at else period
    with reading_record(database_url) as connection:
        named, currency = machines_named(connection, machine), read_currency(connection)
        name = named[0] if len(named) == 1 else machine
        tasks = answers.who(connection, name, Scope(cluster=cluster), period=period, limit=filters.one_more(limit))
        gaps = unseen(connection, name, period, cluster) if period else []
    if name != machine:
        note(f"Showing {name}.")
    if len(named) != 1:
        advice = f"These have it in their name: {some_of(named)}." if named else "Give an instance id or a node's name."
        hint = f"No machine is named {machine}. {advice}"
    elif gaps:
        hint = f"Who was on {name} then is unknown."
    elif period:
        hint = f"No recorded task was on {name} then. Times are UTC. Leave the time out to see all its tasks."
    else:
        hint = f"No recorded task has been on {name}. Pods with no engine and no GPU are not recorded."
    show(output, filters.cut(tasks, limit), answers.TaskRow._fields, (*_WHO, cost_in(currency)), hint)
    for sentence in gaps:
        remark(output, sentence)
    remark_on_prices(output, tasks)
