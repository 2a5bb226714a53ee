"""Spans of time. Weeks run from Monday to Monday, in UTC."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

WEEK = timedelta(weeks=1)


class Period(NamedTuple):
    """Includes `since` and excludes `until`."""

    since: datetime
    until: datetime

    def __str__(self) -> str:
        return f"{minute(self.since)} to {minute(self.until)} UTC"


def last_week(now: datetime) -> Period:
    today = now.astimezone(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    monday = today - timedelta(days=today.weekday())
    return Period(monday - WEEK, monday)


def minute(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%d %H:%M")
