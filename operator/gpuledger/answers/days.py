"""A period in pieces: the days whose stored sums are still true, and the rest, which is worked out from its rows."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime, time
from itertools import pairwise
from typing import Any, NamedTuple

from sqlalchemy import Connection, text

from gpuledger.formats.periods import DAY, Period

SLICE_TASKS = 20_000
"""So many are sorted in memory, and their rows stay in the processor's cache. A million are sorted on disk."""

_DAYS = """
WITH changed AS MATERIALIZED (SELECT DISTINCT since, until FROM gpuledger.changes)
SELECT since, until, id, statement,
       is_stale OR EXISTS (SELECT FROM changed c WHERE c.since < d.until AND c.until >= d.since), lacks_labels
FROM gpuledger.days d WHERE since >= :since AND until <= :until AND (statement IS NOT NULL) = :billed ORDER BY since, id
"""
_EDGES = """
SELECT DISTINCT created_at
FROM (SELECT created_at, row_number() OVER (ORDER BY created_at) AS place FROM gpuledger.task_rows
      WHERE created_at > :since AND created_at < :until) created
WHERE place % :tasks = 0 ORDER BY created_at
"""


class Piece(NamedTuple):
    period: Period
    id: int | None = None
    """In `gpuledger.days`, if it is stored."""
    statement: str | None = None
    """The month whose statement charged it."""
    is_stale: bool = False
    lacks_labels: Sequence[str] = ()


def stored_days(connection: Connection, period: Period, *, billed: bool) -> list[Piece]:
    """The summaries, or else each copy that a statement has. In the order of time, and then of their making."""
    rows = connection.execute(text(_DAYS), {"billed": billed, **period._asdict()})
    return [Piece(Period(since, until), *rest) for since, until, *rest in rows]


def summaries(connection: Connection, period: Period, labels: Iterable[str] = ()) -> list[Piece]:
    """Those that are still true, and have those labels."""
    needed, days = set(labels), stored_days(connection, period, billed=False)
    return [day for day in days if not day.is_stale and needed.isdisjoint(day.lacks_labels)]


def pieces_of(
    connection: Connection, period: Period, days: Sequence[Piece], cuts: Sequence[datetime] = ()
) -> list[Piece]:
    """Covers the period with those of the days that lie in it, and with slices between them. None spans a cut."""
    inside = (day for day in days if period.since <= day.period.since and day.period.until <= period.until)
    whole = [day for day in inside if not within(day.period, cuts)]
    ends = [period.since, *(at for day in whole for at in day.period), period.until]
    rest = (Period(since, until) for since, until in zip(ends[::2], ends[1::2], strict=True) if since < until)
    return [*whole, *(piece for each in rest for piece in _slices(connection, each, cuts))]


def within(period: Period, moments: Iterable[datetime]) -> list[datetime]:
    return [at for at in moments if period.since < at < period.until]


def days_of(period: Period) -> list[Period]:
    """Cut at each midnight in UTC."""
    first = datetime.combine(period.since.astimezone(UTC).date(), time(), UTC)
    midnights = (first + later * DAY for later in range(1, (period.until - first).days + 1))
    return _cut(period, within(period, midnights))


def stored(connection: Connection, pieces: Iterable[Piece], column: str) -> Iterator[Any]:
    """The items of that JSON list, of each piece that is stored."""
    query = text(f"SELECT {column} FROM gpuledger.days WHERE id = ANY (:ids) ORDER BY id")
    for items in connection.scalars(query, {"ids": [piece.id for piece in pieces if piece.id]}):
        yield from items


def _slices(connection: Connection, period: Period, cuts: Sequence[datetime]) -> list[Piece]:
    """So that the time grows no faster than the tasks."""
    edges = connection.scalars(text(_EDGES), {"tasks": SLICE_TASKS, **period._asdict()})
    return list(map(Piece, _cut(period, sorted({*edges, *within(period, cuts)}))))


def _cut(period: Period, inner: Sequence[datetime]) -> list[Period]:
    return [Period(since, until) for since, until in pairwise([period.since, *inner, period.until])]
