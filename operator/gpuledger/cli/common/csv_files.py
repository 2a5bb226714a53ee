"""The file that a command reads."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from gpuledger.cli.common.output import note
from gpuledger.errors import UserError
from gpuledger.formats.sheets import IMPORT

File = Annotated[str, typer.Argument(metavar="FILE", help="A CSV file, or - for standard input.")]
Replace = Annotated[bool, typer.Option("--replace", help="Also drop what the file does not list.")]
Encoding = Annotated[str | None, typer.Option(help="For a file that is not UTF-8, such as cp1252 or utf-16.")]


def contents(file: str, max_bytes: int = IMPORT.max_bytes) -> bytes:
    """One byte more than that, so that the reader can tell a file that is too large."""
    try:
        with nullcontext(sys.stdin.buffer) if file == "-" else Path(file).open("rb") as stream:
            return stream.read(max_bytes + 1)
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror}.") from None


def note_ignored(columns: list[str]) -> None:
    if columns:
        note(f"Ignored columns: {', '.join(columns)}.")
