"""The options that narrow an answer: a period, whose tasks, and how many rows."""

from datetime import UTC, datetime
from typing import Annotated, TypeVar

import typer

from gpuledger.cli.common.output import note
from gpuledger.errors import UserError
from gpuledger.formats.periods import Period, last_week, month_around, month_of, period_between

Row = TypeVar("Row")


def _trimmed(name: str | None) -> str | None:
    return name and name.strip()


Since = Annotated[
    str | None, typer.Option(metavar="TIME", help="How long ago, as 12h or 7d, or a time, as 2026-03-01T08:00 (UTC).")
]
Until = Annotated[str | None, typer.Option(metavar="TIME", help="The period's end, written likewise. Default: now.")]
LastWeek = Annotated[bool, typer.Option("--last-week", help="Monday to Sunday of the week before this one, in UTC.")]
Month = Annotated[str | None, typer.Option(metavar="YYYY-MM", help="A calendar month, in UTC.")]
LastMonth = Annotated[bool, typer.Option("--last-month", help="The calendar month before this one, in UTC.")]
User = Annotated[str | None, typer.Option("--user", "-u", help="Only this user: an id, a name or an e-mail address.")]
Project = Annotated[str | None, typer.Option(callback=_trimmed, help="Only this project.")]
Workflow = Annotated[str | None, typer.Option(callback=_trimmed, help="Only this workflow.")]
Cluster = Annotated[
    str | None, typer.Option(callback=_trimmed, help="Only this cluster, where several share the database.")
]
Namespace = Annotated[str | None, typer.Option("--namespace", "-n", callback=_trimmed, help="Only this namespace.")]
Limit = Annotated[int, typer.Option(min=0, max=10**9, help="At most this many rows; 0 for all.")]


def period_of(
    since: str | None,
    until: str | None,
    in_last_week: bool,
    *,
    default: str,
    month: str | None = None,
    in_last_month: bool = False,
) -> Period:
    now = datetime.now(UTC)
    whole = {"--last-week": in_last_week, "--last-month": in_last_month, "--month": month is not None}
    given = [flag for flag, value in (whole | {"--since": since, "--until": until}).items() if value]
    if len(given) > 1 and given[0] in whole:
        raise UserError(f"{given[0]} is a period of its own. Leave out {' and '.join(given[1:])}.")
    if in_last_week:
        return last_week(now)
    if in_last_month:
        return month_around(now, -1)
    if month is not None:
        return month_of(month, "--month")
    return period_between(since, until, now, default=default, spelling="--{}")


def one_more(limit: int) -> int | None:
    """What to ask for, so that `cut` can tell whether there are more."""
    return limit + 1 if limit else None


def cut(rows: list[Row], limit: int) -> list[Row]:
    if limit and len(rows) > limit:
        note(f"Showing the first {limit:,}. Pass --limit 0 for all.")
    return rows[: limit or None]
