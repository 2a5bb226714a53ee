"""Amounts and dates as spreadsheets write them. The column settles what one cell leaves open; if not, we stop."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, time
from functools import cache, lru_cache
from itertools import filterfalse
from typing import TypeVar

Value = TypeVar("Value")

_CURRENCY = re.compile(r"US\$|[$€£¥₹]|\b[A-Z]{3}\b")
_AMOUNTS = {
    ".": re.compile(r"\+?([1-9][0-9]{0,2}(,[0-9]{3})+|[0-9]*)(\.[0-9]*)?([eE][+-]?[0-9]{1,2})?"),
    ",": re.compile(r"\+?([1-9][0-9]{0,2}(\.[0-9]{3})+|[0-9]*)(,[0-9]*)?([eE][+-]?[0-9]{1,2})?"),
}
_CLOCK = re.compile(r"[ T,]+([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}))? ?([AP]M)?(?: UTC|Z)?$", re.IGNORECASE)
_PLAIN_DATES = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%d %b %y", "%b %d %Y", "%B %d %Y")
_ORDERS = {"day first": ("%d %m %Y", "%d %m %y"), "month first": ("%m %d %Y", "%m %d %y")}


def number_reader(column: Collection[str], separator: str) -> Callable[[str], float]:
    conventions = _conventions(set(filterfalse(str.isdigit, column)), _amounts)
    if len(conventions) > 1 and separator == "," and not any("," in cell for cell in column):
        conventions = {"."}  # Where a comma separates the cells, a point marks no thousands.

    def read(cell: str) -> float:
        if cell.isdigit() and cell.isascii():
            return float(cell)
        return _settled(cell, _amounts(cell), conventions, "a plain number of 0 or more", "3600 or 3.6")

    return read


def is_number(cell: str) -> bool:
    return bool(_amounts(cell))


def amount_reader(column: Iterable[str], separator: str) -> Callable[[str], float]:
    """For money."""
    cells = set(column)
    conventions = _conventions(cells, _prices)
    # Programs write 1.006 with a point in any country, and a semicolon is there because the comma is taken.
    if len(conventions) > 1 and not any("," in cell for cell in cells):
        conventions = {"."}
    elif len(conventions) > 1 and separator == ";":
        conventions = {","}
    currencies = {"$" if mark in ("US$", "USD") else mark for cell in cells for mark in _CURRENCY.findall(cell)}

    @cache
    def read(cell: str) -> float:
        if len(currencies) > 1 and _CURRENCY.search(cell):
            raise ValueError(f"the file mixes {' and '.join(sorted(currencies))}; use one currency")
        # 1,006 among points may be a slip of the hand, and a price a thousand times too high is no safe guess.
        marks = conventions & set(cell) if len(conventions) == 1 else set()
        return _settled(cell, _prices(cell), marks, "an amount of 0 or more", "1.006 or 1006")

    return read


def date_reader(column: Iterable[str]) -> Callable[[str], datetime]:
    """A time with no zone is in UTC."""
    conventions = _conventions(set(column), _dates)
    return lru_cache(4096)(lambda cell: _settled(cell, _dates(cell), conventions, "a date", "2026-03-01"))


def _conventions(cells: set[str], readings: Callable[[str], Mapping[str, object]]) -> set[str]:
    """The conventions under which every readable cell makes sense."""
    possible = {frozenset(found) for found in map(readings, cells) if found}
    return set.intersection(*map(set, possible)) if possible else set()


def _settled(cell: str, readings: Mapping[str, Value], conventions: set[str], kind: str, example: str) -> Value:
    values = {value for convention, value in readings.items() if convention in conventions} or set(readings.values())
    if len(values) != 1:
        raise ValueError(f"{cell!r} {'can be read in two ways' if values else f'is not {kind}'}; write it as {example}")
    return values.pop()


def _prices(cell: str) -> dict[str, float]:
    return _amounts(_CURRENCY.sub("", cell).strip())


def _amounts(cell: str) -> dict[str, float]:
    """By decimal mark."""
    digits = re.sub(r"(?<=[0-9])[ '\u2019](?=[0-9]{3}\b)", "", cell)
    found = {}
    for mark, pattern in _AMOUNTS.items():
        if pattern.fullmatch(digits):
            with suppress(ValueError):
                found[mark] = float(digits.replace("," if mark == "." else ".", "").replace(mark, "."))
    return found


def _dates(cell: str) -> dict[str, datetime]:
    """By the order of day and month."""
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(cell)
        return dict.fromkeys(_ORDERS, moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC))
    clock = _CLOCK.search(cell)
    days = _days(cell[: clock.start()] if clock else cell)
    with suppress(ValueError):
        return {order: datetime.combine(day, _time(clock), UTC) for order, day in days.items()}
    return {}


@lru_cache(maxsize=4096)
def _days(date: str) -> dict[str, datetime]:
    """Trying every spelling is slow, and the times of a long file fall on few days."""
    # dateutil's parser would guess: it swaps a day and a month that do not fit, and takes what is missing from today.
    words = " ".join(re.split(r"[ ,./-]+", date))
    found = {}
    for order, formats in _ORDERS.items():
        if order == "month first" and re.fullmatch(r"[0-9]{1,2}\.[0-9]{1,2}\.[0-9]+", date):
            continue  # With points, the day comes first everywhere.
        for spelling in (*_PLAIN_DATES, *formats):
            with suppress(ValueError):
                found[order] = datetime.strptime(words, spelling).replace(tzinfo=UTC)
    return found


def _time(clock: re.Match[str] | None) -> time:
    if not clock:
        return time()
    hour = int(clock[1]) % 12 + 12 * (clock[4].upper() == "PM") if clock[4] else int(clock[1])
    return time(hour, int(clock[2]), int(clock[3] or 0))
