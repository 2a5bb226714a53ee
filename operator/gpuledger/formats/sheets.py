"""Reads a table from a CSV file as a spreadsheet saves it: any separator, a title above, empty rows, a total below."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple, TextIO, TypeVar

from gpuledger.errors import UserError
from gpuledger.formats.export import unguarded

Record = TypeVar("Record")

MAX_COLUMNS = 16_384
MAX_CELL = 320
_LONGEST_ROW = 2**20
_MOST_LINES = 2**22
"""With the empty ones. A spreadsheet has a quarter as many."""
_SEPARATORS = ",;\t|"
_HEADER_WITHIN_LINES = 30
_BEGINNING_BYTES = 2**15
_PROBLEMS_SHOWN = 5
_UNNAMED = ""
_TOTAL = re.compile(r"(grand |sub)?totals?:?", re.IGNORECASE)
_INVISIBLE = re.compile("[\u200b\u2060\ufeff]")
_NEEDS_CLEANING = re.compile("[\\s'\u200b\u2060\ufeff]")
_CONTROL = re.compile("[\0-\x1f]")


class Purpose(NamedTuple):
    max_bytes: int
    max_rows: int
    """Every row is checked before any is used, so this is what bounds the memory."""
    refusal: str
    """The sentence that an error begins with."""
    if_too_long: str
    if_no_column: str = ""
    """By default the error lists every column."""

    def too_many_rows(self) -> UserError:
        return UserError(f"{self.refusal} The file has more than {self.max_rows:,} rows. {self.if_too_long}")


IMPORT = Purpose(
    16 * 2**20, 250_000, "Nothing was imported.", "Import it in parts, with --replace for the first at most."
)


@dataclass(slots=True)
class Row:
    line: int
    cells: dict[str, str]
    """Every known column, empty where the file lacks it."""
    overflow: str | None
    """The first value to the right of the header."""


@dataclass(frozen=True)
class Reread:
    """Rows that are read anew for each pass, since they take many times the memory of their text."""

    read: Callable[[], Iterator[Row]]

    def __iter__(self) -> Iterator[Row]:
        return self.read()


class Sheet(NamedTuple):
    separator: str
    rows: Iterable[Row]
    ignored_columns: list[str]
    purpose: Purpose
    unit: str = "Line"
    """What an error calls a row."""

    def column(self, name: str) -> list[str]:
        return [row.cells[name] for row in self.rows]


def read_sheet(
    data: bytes,
    columns: Mapping[str, Sequence[str]],
    required: Sequence[str],
    encoding: str | None,
    purpose: Purpose = IMPORT,
) -> Sheet:
    """`columns` gives each column's other names. Letter case, spaces and punctuation in a header do not matter.

    One that is `required` may have alternatives, as in "duration or end".
    """

    def lacking(names: Sequence[str | None]) -> list[str]:
        return [each for each in required if set(each.split(" or ")).isdisjoint(names)]

    head = "".join(islice(_text(data, encoding, purpose), _HEADER_WITHIN_LINES))
    headers = _possible_headers(head, columns, purpose)
    best = min(headers, key=lambda header: len(lacking(header[3])), default=(",", 0, [], []))
    separator, header_line, header, names = best
    if missing := lacking(names):
        advice = purpose.if_no_column or f"Its header should be: {','.join(columns)}"
        raise UserError(f"The file has no column {', '.join(missing)}. {advice}")
    if twice := [name for name in columns if names.count(name) > 1]:
        raise UserError(f"Line {header_line} has two columns for {twice[0]}. Remove one.")
    width = max(index for index, cell in enumerate(header) if cell) + 1
    named, empty = [name or _UNNAMED for name in names[:width]], dict.fromkeys(columns, "")

    def filled() -> Iterator[tuple[int, list[str]]]:
        lines = _text(data, encoding, purpose)
        for line, cells in _records(lines, separator, purpose, strict=True, after=header_line):
            if any(cells) and cells != header and not _TOTAL.fullmatch(next(filter(None, cells))):
                yield line, cells

    # Counted before any is kept, so that a refusal takes no memory.
    may_be_too_many = data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n") > purpose.max_rows
    if may_be_too_many and next(islice(filled(), purpose.max_rows, None), None):
        raise purpose.too_many_rows()
    rows = Reread(lambda: (_row(line, cells, named, empty) for line, cells in filled()))
    if not any(rows):
        raise UserError("The file has a header and no rows.")
    ignored = [cell for cell, name in zip(header, names, strict=True) if cell and not name]
    return Sheet(separator, rows, ignored, purpose)


def columns_in(head: str, columns: Mapping[str, Sequence[str]]) -> set[str]:
    """Those of `columns` that the file's header has."""
    found = (set(filter(None, names)) for *_, names in _possible_headers(head, columns, IMPORT))
    return max(found, key=len, default=set())


def beginning(data: bytes, encoding: str | None) -> str:
    """Enough of a file to tell its kind, whatever its size, and even if it is not all text."""
    return decoded(data[:_BEGINNING_BYTES], encoding, IMPORT, errors="ignore")


def read_rows(
    sheet: Sheet, read: Callable[[dict[str, str]], Record], key: Callable[[Record], Hashable] | None = None
) -> list[Record]:
    """All the records or none. `read` raises ValueError for a bad row, and rows with one key must agree."""
    by_key: dict[Hashable, tuple[int, Record]] = {}
    records, problems = [], []
    for row in sheet.rows:
        try:
            _check(row)
            record = read(row.cells)
            line, earlier = by_key.setdefault(key(record), (row.line, record)) if key else (row.line, record)
            if line == row.line:
                records.append(record)
            elif earlier != record:
                raise ValueError(f"it contradicts {sheet.unit.lower()} {line}")
        except ValueError as problem:
            problems.append(f"{sheet.unit} {row.line}: {problem}.")
    if problems:
        more = f" And {len(problems) - _PROBLEMS_SHOWN} more." if len(problems) > _PROBLEMS_SHOWN else ""
        raise UserError(f"{sheet.purpose.refusal} {' '.join(problems[:_PROBLEMS_SHOWN])}{more}")
    return records


def require(cells: dict[str, str], *names: str) -> None:
    """For the function that `read_rows` is given."""
    for name in names:
        if not cells[name]:
            raise ValueError(f"{name} is empty")


def _possible_headers(
    text: str, columns: Mapping[str, Sequence[str]], purpose: Purpose
) -> list[tuple[str, int, list[str], list[str | None]]]:
    """Each early line under each separator, with its cells and the column that each names."""
    spellings = {_plain(spelling): name for name, others in columns.items() for spelling in (name, *others)}
    head = list(islice(io.StringIO(text, newline=""), _HEADER_WITHIN_LINES))
    return [
        (separator, line, cells, [spellings.get(_plain(cell)) for cell in cells])
        for separator in _SEPARATORS
        for line, cells in _records(head, separator, purpose, strict=False)
    ]


def _row(line: int, cells: list[str], names: Sequence[str], empty: dict[str, str]) -> Row:
    known = empty.copy()
    known.update(zip(names, cells, strict=False))
    known.pop(_UNNAMED, None)
    return Row(line, known, next(filter(None, cells[len(names) :]), None) if len(cells) > len(names) else None)


def _check(row: Row) -> None:
    if row.overflow:
        raise ValueError(f"{row.overflow[:40]!r} is under no column; quote a value that holds the separator")
    if len(whole := "".join(row.cells.values())) <= MAX_CELL and whole.isprintable():
        return
    for name, cell in row.cells.items():
        if len(cell) > MAX_CELL:
            raise ValueError(f"{name} is longer than {MAX_CELL} characters")
        if _CONTROL.search(cell):
            raise ValueError(f"{name} holds a control character")


def decoded(data: bytes, encoding: str | None, purpose: Purpose, errors: str = "strict") -> str:
    with _reading(data, encoding, purpose, errors) as file:
        return _checked(file.read())


def _text(data: bytes, encoding: str | None, purpose: Purpose) -> Iterator[str]:
    """Line by line, so that no copy of the whole is made."""
    with _reading(data, encoding, purpose) as file:
        for number, line in enumerate(iter(partial(file.readline, _LONGEST_ROW + 1), ""), 1):
            if len(line) > _LONGEST_ROW:
                raise UserError(f"{purpose.refusal} Line {number} is longer than {_LONGEST_ROW:,} characters.")
            if number > _MOST_LINES:
                raise purpose.too_many_rows()
            yield _checked(line)


@contextmanager
def _reading(data: bytes, encoding: str | None, purpose: Purpose, errors: str = "strict") -> Iterator[TextIO]:
    if len(data) > purpose.max_bytes:
        raise UserError(f"The file is larger than {purpose.max_bytes // 2**20} MiB. {purpose.if_too_long}")
    try:
        yield io.TextIOWrapper(io.BytesIO(data), encoding or "utf-8-sig", errors, newline="")
    except (UnicodeError, LookupError) as error:
        cause = error.reason if isinstance(error, UnicodeDecodeError) else error
        raise UserError(
            f"Cannot read the file as {encoding or 'UTF-8'} text ({cause}). Save it as CSV UTF-8, "
            "or name its encoding, as in --encoding cp1252 or --encoding utf-16."
        ) from None


def _checked(text: str) -> str:
    if "\0" in text:  # UTF-16 with no mark passes for UTF-8.
        raise UnicodeError("it has zero bytes")
    return unicodedata.normalize("NFC", text)  # macOS can save an accent apart from its letter.


def _records(
    lines: Iterable[str], separator: str, purpose: Purpose, *, strict: bool, after: int = 0
) -> Iterator[tuple[int, list[str]]]:
    line, length = after + 1, 0

    def measured(text: str) -> str:
        """Between quotes, one row can go on for any number of lines."""
        nonlocal length
        if (length := length + len(text)) > _LONGEST_ROW:
            raise csv.Error(f"its row is longer than {_LONGEST_ROW:,} characters")
        return text

    rest = map(measured, islice(lines, after, None))
    reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=strict)
    try:
        for cells in reader:
            if len(cells) > MAX_COLUMNS:
                raise UserError(f"{purpose.refusal} Line {line} has more than {MAX_COLUMNS:,} columns.")
            if whole := "".join(cells):
                yield line, list(map(_cleaned, cells)) if _NEEDS_CLEANING.search(whole) else cells
            line, length = after + reader.line_num + 1, 0
    except csv.Error as error:
        raise UserError(f"{purpose.refusal} Line {line} is not CSV: {error}. Check its quotes.") from None


def _cleaned(cell: str) -> str:
    return " ".join(unguarded(_INVISIBLE.sub("", cell)).split())


def _plain(header: str) -> str:
    """Without a unit in brackets, as in `Price per hour (USD)`."""
    return re.sub(r"\([^()]*\)|[\W_]", "", header.casefold())
