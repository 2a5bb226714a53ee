"""The months of the books: where each begins and ends, which are closed, and what has changed in those since."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

from sqlalchemy import Connection, func, select

from gpuledger.answers.cost.terms import Budget
from gpuledger.answers.days import Piece, stored_days
from gpuledger.answers.history.gaps import Gap
from gpuledger.answers.people import Known, People
from gpuledger.formats.periods import Period, month_around, month_of
from gpuledger.ledger.days import statement_rows
from gpuledger.ledger.tables import gap_rows

_ROW = statement_rows.c


class Month(NamedTuple):
    name: str
    """As 2026-11."""
    period: Period
    timezone: str
    closed_at: datetime | None = None
    currency: str | None = None
    """Once it is closed, as is `split`."""
    split: str | None = None

    def name_after(self, months: int) -> str:
        return name_of(in_utc(self.name, months))


class Kept(NamedTuple):
    """What else a statement has, as it was at the closing."""

    gaps: list[Gap]
    budgets: list[Budget]
    people: People


class Correction(NamedTuple):
    """A closed month, as the statements so far had it, and as it is with the next."""

    month: Month
    was: list[Piece]
    """Each is a statement's."""
    changed: list[Piece]
    """Those of its days that differ. Until the next month is closed, they are not stored."""

    @property
    def unchanged(self) -> list[Piece]:
        changed = {day.period for day in self.changed}
        return [day for day in self.was if day.period not in changed]


class Books:
    def __init__(self, closed: Mapping[str, Month]) -> None:
        self.closed = closed
        self.timezone = closed[max(closed)].timezone if closed else "UTC"

    def month(self, name: str, timezone: str | None = None) -> Month:
        """An open month is in the zone of the last closed one, and meets its closed neighbours whatever theirs is."""
        if name in self.closed:
            return self.closed[name]
        zone = timezone or self.timezone
        since, until = (at.replace(tzinfo=ZoneInfo(zone)).astimezone(UTC) for at in in_utc(name))
        before, after = (self.closed.get(name_of(in_utc(name, step))) for step in (-1, 1))
        return Month(
            name, Period(before.period.until if before else since, after.period.since if after else until), zone
        )

    def name_at(self, moment: datetime) -> str:
        """Of the month that has this moment. Around a month's turn, that is not the one in UTC."""
        near = (name_of(month_around(moment, step)) for step in (1, 0, -1))
        return next(name for name in near if self.month(name).period.since <= moment)

    def corrected_in(self, month: Month) -> Iterator[Month]:
        """Those for which it is the next open month."""
        while earlier := self.closed.get(month.name_after(-1)):
            yield (month := earlier)


def name_of(month: Period) -> str:
    return f"{month.since:%Y-%m}"


def in_utc(name: str, later: int = 0) -> Period:
    """The calendar's month of that name, or the one that is so many after it."""
    return month_around(month_of(name, "The month").since, later)


def books_of(connection: Connection) -> Books:
    rows = connection.execute(select(*_ROW["month", "since", "until", "timezone", "closed_at", "currency", "split"]))
    return Books({name: Month(name, Period(since, until), *rest) for name, since, until, *rest in rows})


def month_from(connection: Connection, now: datetime, later: int) -> Period:
    """Names the month that is so many after the present one, by the calendar of the books."""
    return in_utc(books_of(connection).name_at(now), later)


def kept_with(connection: Connection, month: Month) -> Kept:
    query = select(*_ROW["gaps", "budgets", "people"]).where(_ROW.month == month.name)
    gaps, budgets, people = connection.execute(query).one()
    return Kept(
        [Gap(cluster, _time(since), _time(until), reason) for cluster, since, until, reason in gaps],
        list(map(Budget._make, budgets)),
        People(map(Known._make, people)),
    )


def billed_days(connection: Connection, month: Month) -> list[Piece]:
    """As its own statement has them."""
    return [day for day in stored_days(connection, month.period, billed=True) if day.statement == month.name]


def corrections(connection: Connection, books: Books, month: Month) -> Iterator[Correction]:
    """Oldest first. Where retention has deleted rows, what is left says nothing about a statement, which stands."""
    horizon = connection.scalar(select(func.max(gap_rows.c.ended_at)).where(gap_rows.c.reason == "retention"))
    for earlier in reversed(list(books.corrected_in(month))):
        copies = stored_days(connection, earlier.period, billed=True)
        changed = [day for day in copies if day.statement == month.name]
        first = min((day.id or 0 for day in changed), default=None)
        was = list({day.period: day for day in copies if first is None or (day.id or 0) < first}.values())
        if not month.closed_at:
            changed = [
                Piece(day.period) for day in was if day.is_stale and not (horizon and day.period.since < horizon)
            ]
        if changed:
            yield Correction(earlier, was, changed)


def _time(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None
