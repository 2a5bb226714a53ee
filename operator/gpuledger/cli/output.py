"""Prints an answer as a table, JSON or CSV. With the last two, stdout holds nothing else."""

import csv
import json
import os
import shutil
import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

import typer

from gpuledger.cli.tables import Column, printable, render

Format = Literal["table", "json", "csv"]
Output = Annotated[Format, typer.Option("--output", "-o", case_sensitive=False, help="How to print the answer.")]


def show(output: Format, rows: Sequence[Any], fields: Sequence[str], columns: Sequence[Column], if_none: str) -> None:
    """`rows` are records with these `fields`. `if_none` says what to try."""
    if output == "json":
        print_json(rows)
    elif output == "csv":
        print_csv(fields, map(plain, rows))
    elif rows:
        print_table(columns, rows)
    if not rows:
        note(if_none)


def print_table(columns: Sequence[Column], rows: Sequence[Any]) -> None:
    table = render(columns, rows, _width())
    print("\n".join(table.lines))
    if table.left_out:
        note(f"No room for {', '.join(table.left_out)}: widen the window, or use -o csv.")


def print_json(answer: object) -> None:
    print(json.dumps(plain(answer), indent=2))


def print_csv(fields: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(fields)
    writer.writerows([_csv_cell(row.get(name)) for name in fields] for row in rows)


def remark(output: Format, text: str) -> None:
    """A sentence that belongs to the answer. Beside JSON and CSV it goes to stderr."""
    print(_wrapped(text), file=sys.stdout if output == "table" else sys.stderr)


def note(text: str) -> None:
    sys.stdout.flush()
    print(_wrapped(text), file=sys.stderr)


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
    if isinstance(value, str):
        text = printable(value)
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text  # A spreadsheet would run it.
    return value


def _wrapped(text: str) -> str:
    text, width = printable(text), _width()
    return textwrap.fill(text, width, break_long_words=False, break_on_hyphens=False) if width else text


def _width() -> int | None:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() or "COLUMNS" in os.environ else None
