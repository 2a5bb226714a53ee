"""Stores a month's statement for good."""

from collections.abc import Iterator
from datetime import datetime

from sqlalchemy import Connection, func, insert, select, text

from gpuledger.answers.cost.months import Books, Month, books_of, corrections, in_utc
from gpuledger.answers.cost.report import Report, report
from gpuledger.answers.cost.terms import budgets, terms_of
from gpuledger.answers.days import Piece, days_of, summaries
from gpuledger.answers.history.gaps import gap_notes, gaps_in
from gpuledger.answers.people import people
from gpuledger.books.storing import LOCK, as_json, store_day, take_changes
from gpuledger.books.summaries import SETTLING
from gpuledger.errors import UserError
from gpuledger.formats.periods import minute
from gpuledger.formats.wording import amount
from gpuledger.ledger.currency import read_currency, write_currency
from gpuledger.ledger.days import statement_rows
from gpuledger.ledger.split import read_split


def close(
    connection: Connection, name: str, timezone: str | None = None, currency: str | None = None, *, force: bool = False
) -> Report:
    """Returns the statement, by project. A refusal is raised, and the caller's transaction must then be undone."""
    connection.execute(text(f"SELECT pg_advisory_xact_lock({LOCK})"))
    take_changes(connection)
    books, now = books_of(connection), connection.execute(select(func.now())).scalar_one()
    month, currency = books.month(name, timezone), currency or read_currency(connection)
    _check(month, now)
    write_currency(connection, currency)

    terms, period = terms_of(connection), month.period
    to_store = [(period, day) for day in days_of(period)]
    to_store += [
        (each.month.period, day.period) for each in corrections(connection, books, month) for day in each.changed
    ]
    kept = {
        "gaps": as_json(gaps_in(connection, period, None)),
        "budgets": as_json(budgets(terms.within(period, None), period)),
        "people": as_json(people(connection).by_id.values()),
    }
    basis = {"timezone": month.timezone, "currency": currency, "split": read_split(connection), "closed_at": now}
    connection.execute(insert(statement_rows).values(month=name, **period._asdict(), **basis, **kept))
    for of_month, day in to_store:
        store_day(connection, next(iter(summaries(connection, day)), Piece(day)), of_month, terms, name)

    statement = report(connection, in_utc(name), "project", as_month=True)
    if not force and (doubts := list(_doubts(statement, books))):
        advice = "Mend that, or close it as it is with --force. What is mended later adjusts the next open month."
        raise UserError("\n".join([f"{name} was not closed.", *(f"- {each}" for each in doubts), advice]))
    return statement


def _check(month: Month, now: datetime) -> None:
    """What --force does not get past."""
    if month.closed_at:
        raise UserError(
            f"{month.name} was closed on {minute(month.closed_at)} UTC, and stays as it is. "
            f"`gpuledger report --month {month.name}` shows it."
        )
    if now < month.period.until + SETTLING:
        state = "has not ended" if now < month.period.until else "has only just ended"
        raise UserError(
            f"{month.name} {state} in the time zone {month.timezone}. "
            f"It can be closed from {minute(month.period.until + SETTLING)} UTC."
        )


def _doubts(statement: Report, books: Books) -> Iterator[str]:
    if books.closed and (last := books.closed[max(books.closed)]).currency != statement.currency:
        yield (
            f"{last.name} was closed in {last.currency}, so a statement in {statement.currency} would not add up "
            f"with it. gpuledger converts no price and no adjustment. Pass --currency {last.currency}."
        )
    if hours := sum(line.unpriced_hours for line in statement.every_line if line.kind in ("tasks", "idle")):
        yield f"{amount(hours)} hours have no price. `gpuledger prices missing` lists the machines."
    yield from gap_notes(statement.gaps)
    if len(statement.every_line) == 1:
        yield f"The ledger has no task and no machine from {statement.period}."
