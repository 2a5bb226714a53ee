"""Adds spans up over time, in one query.

Each span is a change at its start and the opposite at its end. A running sum of the changes gives the level between
any two of them, so the work grows with the rows in the period, and not with the rows times the steps.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import (
    CTE,
    ColumnElement,
    Connection,
    Double,
    Select,
    Text,
    case,
    cast,
    func,
    literal,
    null,
    select,
    true,
    union_all,
)
from sqlalchemy.dialects.postgresql import ARRAY, array

from gpuledger.answers.days import pieces_of, summaries, within
from gpuledger.answers.demand.spans import ModelQuotas, demand_spans, keys_of, machine_spans
from gpuledger.formats.periods import Period
from gpuledger.ledger.days import day_demand
from gpuledger.ledger.tables import TIMESTAMPTZ

_AMOUNTS = ("wanted", "held", "present", "assumed")
_DOUBLES = ARRAY(Double)


class Sums(NamedTuple):
    """One line in one step. All but the peaks are GPU-seconds."""

    wanted: float = 0
    held: float = 0
    present: float = 0
    assumed: float = 0
    """The part of `present` that is not known to have been usable."""
    peak_wanted: float = 0
    peak_held: float = 0
    peak_waiting: float = 0

    @staticmethod
    def of(steps: Sequence["Sums"]) -> "Sums":
        columns = zip(Sums._fields, zip(*steps, strict=True), strict=True)
        return Sums(*(sum(values) if name in _AMOUNTS else max(values) for name, values in columns))


Swept = tuple[bool, str | None, int, Sums]
"""Whether the line is the total, its key, the step and the sums."""


def sums_by_step(
    connection: Connection, edges: Sequence[datetime], by: str, cluster: str | None, model_quotas: ModelQuotas
) -> Iterator[Swept]:
    """As `sweep`, and from summaries where their hours lie within steps. A line's step may come in several parts."""
    period, odd = Period(edges[0], edges[-1]), [at for at in edges if at.timestamp() % 3600]
    pieces = pieces_of(
        connection, period, [day for day in summaries(connection, period) if not within(day.period, odd)]
    )
    kept = day_demand.c
    step = (func.width_bucket(kept.since, cast(edges, ARRAY(TIMESTAMPTZ))) - 1).label("step")
    sums = ((func.sum if name in _AMOUNTS else func.max)(kept[name]) for name in Sums._fields)
    query = select(kept.is_total, kept.key, step, *sums).filter_by(lines_by=by, cluster=cluster)
    query = query.where(kept.day_id.in_([day.id for day in pieces if day.id])).group_by(kept.is_total, kept.key, "step")
    yield from ((is_total, key, index, Sums(*sums)) for is_total, key, index, *sums in connection.execute(query))
    for since, until in (piece.period for piece in pieces if not piece.id):
        own, first = [since, *within(Period(since, until), edges), until], bisect_right(edges, since) - 1
        for is_total, key, index, found in sweep(connection, own, by, cluster, model_quotas):
            yield is_total, key, first + index, found


def sweep(
    connection: Connection, edges: Sequence[datetime], by: str, cluster: str | None, model_quotas: ModelQuotas
) -> list[Swept]:
    """For each step of each line that has anything."""
    offsets = [(edge - edges[0]).total_seconds() for edge in edges]
    changes = _changes(_spans(Period(edges[0], edges[-1]), by, cluster, model_quotas))
    level = _levels(changes, offsets).subquery("levels").c
    peaks = {"wanted": level.wanted, "held": level.held, "waiting": level.wanted - level.held}
    step = func.width_bucket(level.at, cast(offsets, _DOUBLES)) - 1
    query = (
        select(level.is_total, level.key, step.label("step"))
        .add_columns(*(func.sum(level[name] * level.seconds).label(name) for name in _AMOUNTS))
        .add_columns(*(func.max(amount).label(f"peak_{name}") for name, amount in peaks.items()))
        .where(level.seconds > 0)
        .group_by(level.is_total, level.key, "step")
    )
    return [(is_total, key, index, Sums(*sums)) for is_total, key, index, *sums in connection.execute(query)]


def _spans(period: Period, by: str, cluster: str | None, model_quotas: ModelQuotas) -> CTE:
    """The total has spans of its own, so that a task under several quotas counts in it once."""

    def in_line(rows: CTE, key: ColumnElement[Any] | None, **amounts: ColumnElement[Any]) -> Select[Any]:
        return select(
            literal(key is None).label("is_total"),
            cast(null() if key is None else key, Text).collate("C").label("key"),
            func.date_part("epoch", func.greatest(rows.c.since, period.since) - period.since).label("since"),
            func.date_part("epoch", rows.c.until - period.since).label("until"),
            *(cast(amounts.get(name, 0), Double).label(name) for name in _AMOUNTS),
        )

    tasks, machines = (select(spans(period, cluster)).cte() for spans in (demand_spans, machine_spans))
    demand = {"wanted": tasks.c.gpus, "held": case((tasks.c.is_held, tasks.c.gpus), else_=0)}
    supply = {"present": machines.c.gpus, "assumed": case((machines.c.is_assumed, machines.c.gpus), else_=0)}
    return union_all(
        in_line(tasks, None, **demand),
        in_line(tasks, keys_of(tasks, by, model_quotas), **demand),
        in_line(machines, None, **supply),
        *([in_line(machines, machines.c.gpu_model, **supply)] if by == "gpu-model" else []),
    ).cte("spans")


def _changes(spans: CTE) -> CTE:
    span = spans.c
    ends = func.unnest(array([span.since, span.until]), array([1, -1])).table_valued("at", "sign").render_derived()
    sums = (func.sum(span[name] * ends.c.sign).label(name) for name in _AMOUNTS)
    line_and_time = (span.is_total, span.key, ends.c.at)
    return select(*line_and_time, *sums).select_from(spans.join(ends, true())).group_by(*line_and_time).cte("changes")


def _levels(changes: CTE, offsets: list[float]) -> Select[Any]:
    """What holds from each change until the next. A change of nothing at each edge keeps that within one step."""
    lines = select(changes.c.is_total, changes.c.key).distinct().subquery("lines")
    edges = select(lines, func.unnest(cast(offsets, _DOUBLES)), *(literal(0) for _ in _AMOUNTS))
    change = union_all(select(changes), edges).subquery("all_changes").c
    line: dict[str, Any] = {"partition_by": (change.is_total, change.key), "order_by": change.at, "rows": (None, 0)}
    seconds = func.lead(change.at).over(**line) - change.at
    running = (func.sum(change[name]).over(**line).label(name) for name in _AMOUNTS)
    return select(change.is_total, change.key, change.at, seconds.label("seconds"), *running)
