"""Runs, with how far their tasks got."""

from datetime import datetime
from typing import Any, Literal, NamedTuple

from sqlalchemy import Connection, FromClause, Select, false, func, literal, select, true

from gpuledger.answers.causes import Cause, explained
from gpuledger.answers.history.recording import stale_since
from gpuledger.answers.people import by_shown_name, shown_name
from gpuledger.answers.sql import EVERYONE, Scope, Sort, records, view
from gpuledger.formats.periods import Period
from gpuledger.ledger.planner import fenced
from gpuledger.ledger.rows import PROGRESS
from gpuledger.ledger.tables import task_rows


class Run(NamedTuple):
    platform: str
    cluster: str
    namespace: str | None
    engine: str | None
    project: str | None
    domain: str | None
    username: str | None
    person: str | None
    workflow: str | None
    run_id: str
    state: str
    never_started: bool
    tasks: int
    started_tasks: int
    queued_tasks: int
    running_tasks: int
    succeeded_tasks: int
    failed_tasks: int
    created_at: datetime | None
    last_created_at: datetime | None
    started_at: datetime | None
    finished_at: datetime | None
    longest_wait_seconds: float | None
    run_uid: str | None
    outcome: str
    """As `state`, by each task's last attempt. The same goes for the counts below, and those above count attempts."""
    distinct_tasks: int
    distinct_started: int
    distinct_succeeded: int
    distinct_failed: int
    cause: str | None
    """With `reason` and `cause_message`, of the task that got furthest without starting, or else that failed last."""
    reason: str | None
    cause_message: str | None
    causes: list[str]
    stale_since: datetime | None

    @property
    def is_over(self) -> bool:
        return self.state not in PROGRESS

    @property
    def why(self) -> Cause | None:
        if not (main := explained(self.cause, self.reason, is_over=self.is_over)):
            return None
        others = {each.words for code in self.causes if (each := explained(code, None, is_over=self.is_over))}
        others = {words for words in others if not main.words.startswith(words)}
        also = min(others) if len(others) == 1 else f"{len(others)} other causes"
        return main._replace(words=f"{main.words} (also {also})") if others else main


RUN_KEY = ("platform", "cluster", "namespace", "engine", "username", "run_uid")
"""What tells apart the runs of one id. With the engines in NUMBER_RUNS_BY_WORKFLOW, the workflow does too."""
SORT_KEYS = {
    "run": "run_id",
    "user": "username",
    "project": "project",
    "created": "created_at",
    "state": "outcome",
    "why": "cause",
    "tasks": "distinct_tasks",
    "failed": "distinct_failed",
    "wait": "longest_wait_seconds",
}

Progress = Literal["any", "never-started", "partly-started", "failed"]

_JOINED = ("person", "stale_since")
_RUNS = view("runs", [*(name for name in Run._fields if name not in _JOINED), "projects", "workflows"])


def runs(
    connection: Connection,
    period: Period,
    scope: Scope = EVERYONE,
    *,
    progress: Progress = "any",
    active: bool = False,
    sort: Sort | None = None,
    limit: int | None = None,
    offset: int = 0,
) -> list[Run]:
    """Runs that created a task in the period, newest first. Their counts cover all their tasks.

    With `active`, also those that held a machine in it. These are the runs whose tasks a report counts.
    """
    tasks = task_rows.c
    in_period = (tasks.created_at >= period.since) & (tasks.created_at < period.until)
    if active:
        in_period |= (tasks.scheduled_at < period.until) & (
            tasks.closed_at.is_(None) | (tasks.closed_at > period.since)
        )
    chosen = select(tasks.run_id).where(in_period, scope.condition(connection, task_rows))
    recent = chosen.distinct().subquery("recent")
    whole = fenced(select(_RUNS).where(_RUNS.c.run_id == recent.c.run_id)).lateral("r")
    run = whole.c
    ends_in_it = run.finished_at.is_(None) | (run.finished_at > period.since) if active else false()
    query = _described(whole, recent.join(whole, true()), sort).where(
        run.created_at < period.until,
        (run.last_created_at >= period.since) | ends_in_it,
        scope._replace(project=None, workflow=None).condition(connection, whole),
    )
    for wanted, among in ((scope.project, run.projects), (scope.workflow, run.workflows)):
        if wanted is not None:
            query = query.where(literal(wanted) == func.any(among))
    if progress == "never-started":
        query = query.where(run.never_started)
    elif progress == "partly-started":
        query = query.where(~run.never_started, run.distinct_started < run.distinct_tasks)
    elif progress == "failed":
        query = query.where(run.distinct_failed > 0)
    return records(connection, Run, query.limit(limit).offset(offset))


def runs_named(connection: Connection, run_id: str) -> list[Run]:
    """Several where workflows, namespaces or clusters share an id. Newest first."""
    return records(connection, Run, _described(_RUNS, _RUNS).where(_RUNS.c.run_id == run_id))


def _described(rows: FromClause, source: FromClause, sort: Sort | None = None) -> Select[Any]:
    """The fields of `Run`, by default newest first. `source` is `rows`, or a join that holds them."""
    run = rows.c
    order = [sort.of(by_shown_name(run.username) if sort.key == "user" else run[SORT_KEYS[sort.key]])] if sort else []
    return (
        select(*(run[name] for name in Run._fields if name not in _JOINED))
        .add_columns(shown_name(run.username).label("person"))
        .add_columns(stale_since(run.cluster, run.state).label("stale_since"))
        .select_from(source)
        .order_by(*order)
        .order_by(run.created_at.desc(), run.run_id, run.workflow, run.cluster, run.namespace, run.engine, run.run_uid)
    )
