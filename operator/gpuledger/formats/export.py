"""Answers for programs and spreadsheets."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, TextIO

from gpuledger.formats.wording import printable

# What a spreadsheet would run. Text that looks guarded already is guarded again, so that the guard can be undone.
_FORMULA = re.compile(r"['\s]*[=+@-]")


def write_csv(file: TextIO, fields: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(fields)
    writer.writerows([_csv_cell(row.get(name)) for name in fields] for row in rows)


def unguarded(cell: str) -> str:
    """The text that `write_csv` was given for this cell."""
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def plain(value: Any) -> Any:
    """Records as dictionaries, and times in RFC 3339."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    if isinstance(value, list):
        return [plain(each) for each in value]
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat().replace("+00:00", "Z")
    return round(value, 9) if isinstance(value, float) else value


def _csv_cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, dict):
        return _csv_cell([f"{name}={each}" for name, each in value.items() if each is not None])
    if isinstance(value, list):
        return _csv_cell("; ".join(map(str, value)))
    if isinstance(value, str):
        text = printable(value)
        return f"'{text}" if _FORMULA.match(text) else text
    return value
