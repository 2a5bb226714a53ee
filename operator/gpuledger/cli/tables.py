"""Tables for people. A cell is never cut: on a narrow terminal, whole columns of lesser interest are left out."""

import unicodedata
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from rich.cells import cell_len

from gpuledger.answers.periods import minute

UNKNOWN = "-"
_GAP = "  "


class Column(NamedTuple):
    title: str
    cell: Callable[[Any], object]
    right: bool = False
    spare: int = 0
    """Columns with the highest number go first when room is short. 0 always stays."""
    hide_empty: bool = False


class Table(NamedTuple):
    lines: list[str]
    left_out: list[str]


def render(columns: Sequence[Column], rows: Sequence[Any], width: int | None = None) -> Table:
    cells = {
        each: [UNKNOWN if (v := each.cell(row)) is None else printable(str(v)) for row in rows] for each in columns
    }
    shown = [each for each in columns if not (each.hide_empty and set(cells[each]) <= {UNKNOWN, ""})]
    widths = {each: max(map(cell_len, [each.title, *cells[each]])) for each in shown}
    left_out: list[Column] = []
    for spare in sorted((each for each in shown if each.spare), key=lambda each: -each.spare):
        if width and sum(widths[each] + len(_GAP) for each in shown) - len(_GAP) > width:
            shown.remove(spare)
            left_out.append(spare)

    def padded(column: Column, text: str) -> str:
        padding = " " * (widths[column] - cell_len(text))
        return padding + text if column.right else text + padding

    grid = zip(*([padded(each, text) for text in (each.title, *cells[each])] for each in shown), strict=True)
    return Table([_GAP.join(line).rstrip() for line in grid], [each.title for each in columns if each in left_out])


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


def when(moment: datetime | None) -> str | None:
    return minute(moment) if moment else None


def amount(value: float | None) -> str | None:
    """What is not 0 never shows as 0."""
    return None if value is None else "<0.01" if 0 < value < 0.005 else f"{value:,.2f}"


def percent(value: float | None) -> str | None:
    return None if value is None else f"{value:.0f}%"


def user(row: Any) -> str | None:
    name: str | None = row.person or row.username
    return name


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
