"""Lists of tasks: those of a run, those on a machine, and those that run now."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, ColumnElement, Connection, cast, func, literal, literal_column, select, true
from sqlalchemy.dialects.postgresql import ARRAY

from gpuledger.answers.causes import Cause, explained
from gpuledger.answers.history.naming import tasks_named
from gpuledger.answers.history.narrowing import SORT_KEYS, Rows
from gpuledger.answers.history.recording import stale_since
from gpuledger.answers.history.runs import RUN_KEY, Run
from gpuledger.answers.people import shown_name
from gpuledger.answers.sql import EVERYONE, Scope, Sort, records, view
from gpuledger.formats.periods import Period
from gpuledger.ledger.planner import fenced
from gpuledger.ledger.rows import PROGRESS
from gpuledger.ledger.tables import node_states, task_rows, usage_rows
from gpuledger.model.engines import NUMBER_RUNS_BY_WORKFLOW, first_attempt


class TaskRow(NamedTuple):
    id: str
    platform: str
    cluster: str
    namespace: str | None
    pod_name: str | None
    engine: str | None
    project: str | None
    username: str | None
    person: str | None
    """The name that `gpuledger people import` gave to `username`."""
    workflow: str | None
    run_id: str | None
    step: str | None
    task_id: str | None
    attempt: int | None
    map_index: int | None
    gpus: int | None
    node_name: str | None
    instance_id: str | None
    instance_type: str | None
    zone: str | None
    region: str | None
    gpu_model: str | None
    capacity_type: str | None
    created_at: datetime | None
    released_at: datetime | None
    scheduled_at: datetime | None
    started_at: datetime | None
    finished_at: datetime | None
    queued_seconds: float | None
    scheduling_seconds: float | None
    startup_seconds: float | None
    run_seconds: float | None
    state: str
    reason: str | None
    exit_code: int | None
    cost: float | None
    unpriced_hours: float | None
    gpu_utilisation_percent: float | None
    cause: str | None
    """Why it has not started, or ended badly. See `answers.causes`."""
    wait_reason: str | None
    wait_message: str | None
    run_uid: str | None
    stale_since: datetime | None
    """Of an open task whose cluster's record is behind. It may have ended."""
    shares_cards: bool | None
    """Its node puts several pods on one card, so its own GPU use is unknown."""

    @property
    def is_over(self) -> bool:
        return self.state not in PROGRESS

    @property
    def machine(self) -> str | None:
        return self.instance_id or self.node_name

    @property
    def step_name(self) -> str | None:
        """With its index in a fan-out."""
        return self.step and self.step + ("" if self.map_index is None else f"[{self.map_index}]")

    @property
    def why(self) -> Cause | None:
        return explained(self.cause, self.reason, is_over=self.is_over)

    @property
    def cause_message(self) -> str | None:
        return self.wait_message if self.cause == self.wait_reason else None

    @property
    def retry(self) -> int:
        """0 for a first try, whichever number its engine gives that."""
        return max((self.attempt or 0) - first_attempt(self.engine, self.workflow), 0)


_TASK = task_rows.c
_COSTS = view("costs", ["id", "cost", "unpriced_hours"])
_JOINED = ("person", "cost", "unpriced_hours", "gpu_utilisation_percent", "stale_since", "shares_cards")
_PLACEMENTS = view("placements", (name for name in TaskRow._fields if name not in _JOINED))

_OLDEST_FIRST = tuple(_TASK["created_at", "step", "map_index", "attempt", "id"])
# An AWS Batch attempt that has not started has a machine and no time of binding.
_NEWEST_FIRST = (func.coalesce(*_TASK["scheduled_at", "closed_at", "created_at"]).desc().nulls_last(), _TASK.id)


class Total(NamedTuple):
    cost: float | None
    unpriced_hours: float | None


def where(
    connection: Connection,
    run_or_pod: str,
    scope: Scope = EVERYONE,
    *,
    namespace: str | None = None,
    costs: bool = True,
    limit: int | None = None,
    offset: int = 0,
) -> list[TaskRow]:
    """The tasks of a run, oldest first. Also takes the other names in `naming`, and those of a pod.

    Cost is worked out for each row. With `costs=False` it is None, and a long list comes quicker.
    """
    conditions = [tasks_named(connection, run_or_pod), scope.condition(connection, task_rows)]
    if namespace is not None:
        conditions.append(_TASK.namespace == namespace)
    return listed(connection, conditions, costs=costs, limit=limit, offset=offset)


def last_named(connection: Connection, pod_name: str, namespace: str | None) -> TaskRow | None:
    rows = [_TASK.pod_name == pod_name, *([_TASK.namespace == namespace] if namespace else [])]
    return next(iter(listed(connection, rows, [_TASK.created_at.desc().nulls_last()], costs=False, limit=1)), None)


def who(
    connection: Connection,
    machine: str,
    scope: Scope = EVERYONE,
    *,
    period: Period | None = None,
    only: Rows = (),
    sort: Sort | None = None,
    limit: int | None = None,
    offset: int = 0,
) -> list[TaskRow]:
    """The tasks that were bound to an instance id or a node name, newest first."""
    conditions = [scope.condition(connection, task_rows), _on(connection, machine), *only]
    if period:
        left_at = func.coalesce(_TASK.closed_at, literal_column("'infinity'"))
        conditions += [_TASK.scheduled_at < period.until, left_at >= period.since]
    return listed(connection, conditions, _NEWEST_FIRST, sort=sort, limit=limit, offset=offset)


def last_seen_on(connection: Connection, machine: str, before: datetime) -> tuple[list[TaskRow], datetime]:
    """The tasks that were on it at the last moment before then at which any was, and that moment."""
    rows = [_on(connection, machine), _TASK.scheduled_at <= before]
    left_at = func.least(_TASK.closed_at, before)
    last = connection.scalar(select(func.max(left_at)).where(*rows)) or before
    return listed(connection, [*rows, left_at == last], _NEWEST_FIRST, costs=False), last


def _on(connection: Connection, machine: str) -> ColumnElement[bool]:
    # A pod can name a node that was never recorded. The ids are read first, so that each side of the OR has an index.
    states = connection.scalars(select(node_states.c.id).where(node_states.c.instance_id == machine)).all()
    return (_TASK.node_state_id == func.any(cast(states, ARRAY(BigInteger)))) | (_TASK.node_name == machine)


def rows_of(run: Run) -> Rows:
    """The attempts of one row of `gpuledger.runs`."""
    key = (*RUN_KEY, "workflow") if run.engine in NUMBER_RUNS_BY_WORKFLOW else RUN_KEY
    run_uid = func.gpuledger.run_uid(*_TASK["engine", "run_id", "labels"])
    alike = ((run_uid if name == "run_uid" else _TASK[name]).is_not_distinct_from(getattr(run, name)) for name in key)
    return [_TASK.run_id == run.run_id, *alike]


def count_of(connection: Connection, rows: Rows) -> int:
    return connection.execute(select(func.count()).select_from(task_rows).where(*rows)).scalar_one()


def queued_ids(connection: Connection, rows: Rows) -> Sequence[str]:
    return connection.scalars(select(_TASK.id).where(*rows, _TASK.state == "queued")).all()


def total_of(connection: Connection, rows: Rows) -> Total:
    cost = fenced(select(_COSTS).where(_COSTS.c.id == _TASK.id).correlate(task_rows)).lateral("c")
    sums = select(func.sum(cost.c.cost), func.sum(cost.c.unpriced_hours)).select_from(task_rows.join(cost, true()))
    return Total(*connection.execute(sums.where(*rows)).one())


def running(connection: Connection, scope: Scope = EVERYONE, *, gpus_only: bool = False) -> list[TaskRow]:
    """Oldest first, with no cost."""
    conditions = [scope.condition(connection, task_rows), _TASK.closed_at.is_(None), _TASK.state == "running"]
    if gpus_only:
        conditions.append(_TASK.gpus > 0)
    return listed(connection, conditions, costs=False)


def listed(
    connection: Connection,
    rows: Rows,
    order: Sequence[ColumnElement[Any]] = _OLDEST_FIRST,
    *,
    sort: Sort | None = None,
    costs: bool = True,
    limit: int | None = None,
    offset: int = 0,
) -> list[TaskRow]:
    """`sort` is the reader's choice, and goes before `order`."""
    order = [sort.of(SORT_KEYS[sort.key]), *order] if sort else order
    # The page is cut first, so that only its rows are priced.
    chosen = select(_TASK.id, _TASK.node_state_id, func.row_number().over(order_by=order).label("place"))
    page = chosen.where(*rows).order_by(*order).limit(limit).offset(offset).subquery("t")
    placement = fenced(select(_PLACEMENTS).where(_PLACEMENTS.c.id == page.c.id)).lateral("p")
    cost = fenced(select(_COSTS).where(_COSTS.c.id == page.c.id, literal(costs))).lateral("c")
    use = select(usage_rows.c.gpu_utilisation_percent).where(usage_rows.c.id == placement.c.id)
    shared = select(node_states.c.shares_cards).where(node_states.c.id == page.c.node_state_id)
    query = (
        select(placement, cost.c.cost, cost.c.unpriced_hours)
        .add_columns(shown_name(placement.c.username).label("person"), use.label("gpu_utilisation_percent"))
        .add_columns(stale_since(placement.c.cluster, placement.c.state).label("stale_since"))
        .add_columns(shared.label("shares_cards"))
        .select_from(page.join(placement, true()).outerjoin(cost, true()))
        .order_by(page.c.place)
    )
    return records(connection, TaskRow, query)
