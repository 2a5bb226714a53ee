"""`gpuledger runs`."""

from typing import Annotated

import typer

from gpuledger.answers.history import runs as answers
from gpuledger.answers.history.gaps import gap_notes, holes_in
from gpuledger.answers.history.search import unknown_in
from gpuledger.answers.sql import Scope
from gpuledger.cli.common import filters
from gpuledger.cli.common.database import reading_record
from gpuledger.cli.common.options import DatabaseUrl
from gpuledger.cli.common.output import Output, remark, show
from gpuledger.errors import UserError
from gpuledger.formats.tables import Column
from gpuledger.formats.wording import counted, span, user, when

_RUNS = (
    Column("RUN", lambda run: run.run_id),
    Column("WORKFLOW", lambda run: run.workflow, spare=2),
    Column("USER", user, spare=3),
    Column("PROJECT", lambda run: run.project, spare=5),
    Column("STATE", lambda run: run.outcome + (" (stale)" if run.stale_since else "")),
    Column("STARTED", lambda run: f"{run.distinct_started}/{run.distinct_tasks}", right=True),
    Column("FAILED", lambda run: run.distinct_failed or None, right=True, spare=4, hide_empty=True),
    Column("RETRIES", lambda run: run.tasks - run.distinct_tasks or None, right=True, spare=6, hide_empty=True),
    Column("WAITED", lambda run: span(run.longest_wait_seconds), right=True),
    Column("CREATED (UTC)", lambda run: when(run.created_at), spare=4),
    Column("WHY", lambda run: run.why and run.why.words, hide_empty=True),
    Column("WHAT TO DO", lambda run: run.why and run.why.remedy, spare=1, hide_empty=True),
)


def runs(
    user: filters.User = None,
    since: filters.Since = None,
    until: filters.Until = None,
    last_week: filters.LastWeek = False,
    never_started: Annotated[bool, typer.Option("--never-started", help="Only runs with no started task.")] = False,
    partly_started: Annotated[
        bool, typer.Option("--partly-started", help="Only runs in which some tasks started and others did not.")
    ] = False,
    failed: Annotated[bool, typer.Option("--failed", help="Only runs with a task whose last attempt failed.")] = False,
    project: filters.Project = None,
    workflow: filters.Workflow = None,
    cluster: filters.Cluster = None,
    limit: filters.Limit = 0,
    output: Output = "table",
    database_url: DatabaseUrl = None,
) -> None:
    """List runs, newest first, and how far they got. By default those of the last 24 hours.

    Examples:
      gpuledger runs --user user-a --since 12h --never-started
      gpuledger runs --project vision --last-week -o csv
    """
    flags: dict[answers.Progress, bool] = {
        "never-started": never_started,
        "partly-started": partly_started,
        "failed": failed,
    }
    chosen = [name for name, given in flags.items() if given]
    if len(chosen) > 1:
        raise UserError(f"Pass either --{chosen[0]} or --{chosen[1]}.")
    period = filters.period_of(since, until, last_week, default="24h")
    scope = Scope(user, project, workflow, cluster)
    progress = chosen[0] if chosen else "any"
    with reading_record(database_url) as connection:
        found = answers.runs(connection, period, scope, progress=progress, limit=filters.one_more(limit))
        partly = answers.runs(connection, period, scope, progress="partly-started") if never_started else []
        unknown = None if found else unknown_in(connection, scope)
        gaps = holes_in(connection, period, cluster)
    advice = "Try a longer --since or fewer filters" if progress == "any" else f"Try it without --{progress}"
    hint = f"No run from {period} matches. {advice}. A pod with no engine or gpuledger.io/run is in no run."
    show(output, filters.cut(found, limit), answers.Run._fields, _RUNS, unknown or hint)
    for sentence in gap_notes(gaps):
        remark(output, sentence)
    if partly:
        remark(output, f"{counted(len(partly), 'more run')} began but left tasks unstarted: see --partly-started.")
