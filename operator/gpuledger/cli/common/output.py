"""Prints an answer as a table, JSON or CSV. With the last two, stdout holds nothing else."""

import json
import os
import shutil
import sys
import textwrap
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import typer

from gpuledger.formats.export import plain, write_csv
from gpuledger.formats.tables import Column, render
from gpuledger.formats.wording import printable

Format = Literal["table", "json", "csv"]
Output = Annotated[Format, typer.Option("--output", "-o", case_sensitive=False, help="How to print the answer.")]


def show(output: Format, rows: Sequence[Any], fields: Sequence[str], columns: Sequence[Column], if_none: str) -> None:
    """`rows` are records with these `fields`. `if_none` says what to try."""
    print_data(output, fields, rows)
    if not rows:
        note(if_none)
    elif output == "table":
        print_table(columns, rows)


def print_data(output: Format, fields: Sequence[str], rows: Sequence[Any]) -> None:
    """Nothing, if a table is wanted."""
    if output == "json":
        print_json(rows)
    elif output == "csv":
        write_csv(sys.stdout, fields, map(plain, rows))


def print_table(columns: Sequence[Column], rows: Sequence[Any]) -> None:
    table = render(columns, rows, screen_width())
    print("\n".join(table.lines))
    if table.left_out:
        note(f"No room for {', '.join(table.left_out)}: widen the window, or use -o csv.")


def print_json(answer: object) -> None:
    print(json.dumps(plain(answer), indent=2))


def say(text: str, indent: int = 0) -> None:
    print(_wrapped(text, indent))


def remark(output: Format, text: str) -> None:
    """A sentence that belongs to the answer. Beside JSON and CSV it goes to stderr."""
    print(_wrapped(text), file=sys.stdout if output == "table" else sys.stderr)


def note(text: str) -> None:
    sys.stdout.flush()
    print(_wrapped(text), file=sys.stderr)


def _wrapped(text: str, indent: int = 0) -> str:
    text, width = printable(text), screen_width()
    if not width:
        return text
    hanging = " " * (2 if text.startswith("- ") else indent)
    return textwrap.fill(text, width, subsequent_indent=hanging, break_long_words=False, break_on_hyphens=False)


def screen_width() -> int | None:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() or "COLUMNS" in os.environ else None
