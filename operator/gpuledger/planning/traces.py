"""Reads a trace: a CSV with a row for each task, from any scheduler."""

import re
from collections.abc import Callable
from functools import cache
from itertools import count

from gpuledger.formats.cells import date_reader, is_number, number_reader
from gpuledger.formats.sheets import Purpose, Sheet, read_rows, read_sheet, require
from gpuledger.model.gpus.models import model_of_product
from gpuledger.model.requests import Request
from gpuledger.model.values import shared
from gpuledger.planning.workload import MAX_GPUS, MAX_TASKS, Attempt, Task, Workload

TRACE = Purpose(128 * 2**20, MAX_TASKS, "The trace cannot be read.", "Take a shorter period.")
COLUMNS = {
    "submitted_at": ("submitted", "submit", "submit time", "submission time"),
    "duration_seconds": ("duration in seconds",),
    "gpus": ("gpu count", "num gpus", "num gpu"),
    "project": ("team", "account"),
    "user": ("username",),
    "priority": (),
    "gpu_model": (),
    "started_at": ("started", "start", "start time"),
}
REQUIRED = ("submitted_at", "duration_seconds", "gpus", "project")
_LONGEST = 10 * 365 * 86400
_LATEST = 7_258_118_400
"""The year 2200. Milliseconds since 1970 lie far beyond it."""
_SPREADSHEET_DAY = re.compile(r"[45][0-9]{4}([.,][0-9]+)?")
"""How a spreadsheet counts the years 2009 to 2064."""
_MINUS = "-\N{MINUS SIGN}"

_NO_LABELS = Request._field_defaults["labels"]

_Reader = Callable[[str], float]


def trace_sheet(data: bytes, encoding: str | None = None) -> Sheet:
    return read_sheet(data, COLUMNS, REQUIRED, encoding, TRACE)


def read_trace(sheet: Sheet) -> Workload:
    lines = sorted(read_rows(sheet, _line_reader(sheet)), key=lambda line: line[0].arrives_at)
    tasks = [task for task, _ in lines]
    actual = [Attempt(task, task.arrives_at, at, at + task.seconds) for task, at in lines if at is not None]
    until = max(task.arrives_at + task.seconds for task in tasks)
    return Workload(tasks, tasks[0].arrives_at, until, actual or None, is_trace=True)


def _line_reader(sheet: Sheet) -> Callable[[dict[str, str]], tuple[Task, float | None]]:
    """Gives a task, and when it really started."""
    starts = list(filter(None, sheet.column("started_at")))
    moment = _time_reader(sheet.column("submitted_at") + starts, sheet.separator)
    duration = number_reader(sheet.column("duration_seconds"), sheet.separator)
    size, rank = _size_reader(sheet), _priority_reader(sheet)
    needed, numbers = (*REQUIRED, "started_at") if starts else REQUIRED, count(1)

    def read(cells: dict[str, str]) -> tuple[Task, float | None]:
        require(cells, *needed)
        at, started_at = moment(cells["submitted_at"]), moment(cells["started_at"]) if starts else None
        if started_at is not None and started_at < at:
            raise ValueError("started_at is before submitted_at")
        if (seconds := duration(cells["duration_seconds"])) > _LONGEST:
            raise ValueError("duration_seconds is more than ten years")
        name = f"{next(numbers):07}"  # Tasks of the same second keep the file's order.
        project, user = shared(cells["project"]), shared(cells["user"]) if cells["user"] else None
        gpus, priority = size(cells["gpus"]), rank(cells["priority"]) if cells["priority"] else 0
        models = (model_of_product(cells["gpu_model"]),) if cells["gpu_model"] else ()
        request = Request(name, "waiting", gpus, at, "", name, project, None, user, priority, _NO_LABELS, models)
        return Task(request, at, seconds), started_at

    return read


def _size_reader(sheet: Sheet) -> Callable[[str], int]:
    number = number_reader(sheet.column("gpus"), sheet.separator)

    @cache
    def read(cell: str) -> int:
        if not ((gpus := number(cell)).is_integer() and 1 <= gpus <= MAX_GPUS):
            raise ValueError(f"gpus is {cell!r}, not a whole number from 1 to {MAX_GPUS:,}")
        return int(gpus)

    return read


def _priority_reader(sheet: Sheet) -> Callable[[str], int]:
    number = number_reader([cell.lstrip(_MINUS) for cell in sheet.column("priority")], sheet.separator)

    @cache
    def read(cell: str) -> int:
        digits = cell[1:] if cell[0] in _MINUS else cell
        if not (is_number(digits) and (size := number(digits)).is_integer() and size < 2**31):
            raise ValueError(f"priority is {cell!r}, not a whole number")
        return int(size if digits == cell else -size)

    return read


def _time_reader(column: list[str], separator: str) -> _Reader:
    """Seconds or times, as the first row has."""
    in_seconds = is_number(column[0])
    date = date_reader(() if in_seconds else column)
    number = number_reader(column if in_seconds else [], separator)
    in_days = in_seconds and all(map(_SPREADSHEET_DAY.fullmatch, column)) and not all(map(str.isdigit, column))

    def read(cell: str) -> float:
        if in_days:
            raise ValueError(f"{cell!r} looks like a spreadsheet's count of days; format the column as date and time")
        if not 0 <= (moment := number(cell) if in_seconds else date(cell).timestamp()) < _LATEST:
            raise ValueError(f"{cell!r} is not between 1970 and 2200; write seconds, or a time as 2026-03-01T08:00")
        return moment

    return read
