"""How values are written for people, in a terminal and on a page."""

import unicodedata
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from gpuledger.formats.periods import minute


def printable(text: str) -> str:
    """Control and direction characters are spelt out, so that a pod's label cannot command the terminal."""
    if text.isprintable():
        return text
    hidden = ("Cc", "Cf", "Cs", "Zl", "Zp")
    return "".join(ascii(each)[1:-1] if unicodedata.category(each) in hidden else each for each in text)


def span(seconds: float | None) -> str | None:
    """The two largest units, as kubectl shows an age."""
    if seconds is None:
        return None
    whole = round(seconds)
    for large, large_unit, small, small_unit in ((86400, "d", 3600, "h"), (3600, "h", 60, "m"), (60, "m", 1, "s")):
        if whole >= large:
            rest = whole % large // small
            return f"{whole // large}{large_unit}" + (f"{rest}{small_unit}" if rest else "")
    return f"{whole}s"


def since(moment: datetime | None, now: datetime) -> str | None:
    return span(max((now - moment).total_seconds(), 0)) if moment else None


def when(moment: datetime | None) -> str | None:
    return minute(moment) if moment else None


def clock_time(moment: datetime) -> str:
    """In UTC, with the weekday unless that is today, and the date from a week ahead."""
    moment = moment.astimezone(UTC)
    days = (moment.date() - datetime.now(UTC).date()).days
    return f"{moment:%H:%M}" if days == 0 else f"{moment:%a %H:%M}" if 0 < days < 7 else minute(moment)


def when_exactly(moment: datetime | None) -> str | None:
    return f"{minute(moment)}:{moment:%S}" if moment else None


def amount(value: float | None) -> str | None:
    """What is not 0 never shows as 0."""
    return None if value is None else "<0.01" if 0 < value < 0.005 else f"{value:,.2f}"


def change(value: float | None, in_percent: float | None) -> str | None:
    if value is None or not (rounded := round(value, 2)):
        return None if value is None else "0.00"
    return f"{rounded:+,.2f}" + ("" if in_percent is None else f" ({in_percent:+,.0f}%)")


def percent(value: float | None) -> str | None:
    return None if value is None else f"{value:.0f}%"


def user(row: Any) -> str | None:
    name: str | None = row.person or row.username
    return name


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some_of(names: Sequence[str], at_most: int = 5) -> str:
    return ", ".join(names[:at_most]) + (f" and {len(names) - at_most:,} more" if len(names) > at_most else "")
