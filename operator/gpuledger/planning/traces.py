"""Reads a trace: a CSV with a row for each task, from any scheduler."""

import math
import re
from collections.abc import Callable, Collection
from functools import cache
from typing import NamedTuple

from gpuledger.errors import UserError
from gpuledger.formats.cells import date_reader, is_number, number_reader
from gpuledger.formats.sheets import Purpose, Sheet, beginning, columns_in, read_rows, read_sheet, require
from gpuledger.formats.wording import counted
from gpuledger.model.gpus.models import model_of_product
from gpuledger.model.requests import Request
from gpuledger.planning.fleet import MAX_GPUS, MAX_NODES
from gpuledger.planning.sacct import RECIPE, is_from_sacct, sacct_sheet
from gpuledger.planning.workload import MAX_TASKS, Attempt, Caveat, Task, Workload, guess_durations

TRACE = Purpose(
    128 * 2**20,
    MAX_TASKS,
    "The trace cannot be read.",
    "Take a shorter period.",
    f"Its header should be: submitted_at,duration_seconds,gpus,project. From Slurm, take it with: {RECIPE}",
)
COLUMNS = {
    "submitted_at": ("submitted", "submit", "submit time", "submission time", "creation time"),
    "duration_seconds": ("duration in seconds",),
    "gpus": ("gpu count", "num gpus", "num gpu"),
    "project": ("team", "account"),
    "user": ("username",),
    "priority": (),
    "gpu_model": ("gpu spec",),
    "started_at": ("started", "start", "start time", "scheduled time"),
    "ended_at": ("ended", "end", "end time", "deletion time"),
    "pods": (),
    "qos": (),
}
REQUIRED = ("submitted_at", "duration_seconds or ended_at", "gpus", "project or qos")
_LONGEST = 10 * 365 * 86400
_LATEST = 7_258_118_400
"""The year 2200. Milliseconds since 1970 lie far beyond it."""
_SPREADSHEET_DAY = re.compile(r"[45][0-9]{4}([.,][0-9]+)?")
"""How a spreadsheet counts the years 2009 to 2064."""
_MINUS = "-\N{MINUS SIGN}"
_TIMES = ("submitted_at", "started_at", "ended_at")

_Reader = Callable[[str], float]


class _Readers(NamedTuple):
    """A whole column settles how its cells are spelt."""

    moment: _Reader
    duration: _Reader
    gpus: _Reader
    priority: Callable[[str], int]
    has_starts: bool
    project_column: str


def trace_sheet(data: bytes, encoding: str | None = None) -> Sheet:
    head = beginning(data, encoding) if len(data) <= TRACE.max_bytes else ""
    if is_from_sacct(head) and "gpus" not in columns_in(head, COLUMNS):
        return sacct_sheet(data, encoding, TRACE, list(COLUMNS))
    return read_sheet(data, COLUMNS, REQUIRED, encoding, TRACE)


def read_trace(sheet: Sheet) -> Workload:
    lines = _Lines(readers := _readers_for(sheet))
    rows = read_rows(sheet, lines.read)
    # The sort is stable, so tasks of the same second keep the file's order.
    if not (actual := sorted(filter(None, rows), key=lambda each: each.queued_at)):
        raise UserError("No row of the trace has a GPU. Slurm records them only if AccountingStorageTRES has gres/gpu.")
    tasks = [each.task for each in actual]
    unfinished = [each for each in actual if each.ended_at == math.inf]
    last = max(at for each in actual for at in (each.queued_at, each.started_at or 0, each.ended_at) if at < math.inf)
    for each in unfinished:
        each.ended_at, each.task.seconds = last, last - (each.queued_at if each.started_at is None else each.started_at)
    running = [each.task for each in unfinished if each.started_at is not None]
    caveats = (
        Caveat("had no end, so the duration is the time until the trace's last event.", running),
        Caveat("asked for part of a GPU. As in a quota, such a part counts as a whole one.", lines.rounded_up),
        *guess_durations(tasks),
    )
    notes = ["A trace does not tell which tasks followed from others, so every task arrives when it really did."]
    notes += [f"Left out, with no GPU: {counted(len(rows) - len(tasks), 'row')}."] * (len(rows) > len(tasks))
    notes += ["The trace has no project, so each QoS stands for one."] * (readers.project_column == "qos")
    happened = actual if readers.has_starts else None
    return Workload(tasks, tasks[0].arrives_at, last, happened, caveats=caveats, notes=notes, is_trace=True)


def _readers_for(sheet: Sheet) -> _Readers:
    times: dict[str, None] = {}
    cells = {name: set[str]() for name in ("duration_seconds", "gpus", "priority", "project", "qos")}
    has_starts = False
    for row in sheet.rows:
        times.update(dict.fromkeys(map(row.cells.__getitem__, _TIMES)))
        has_starts = has_starts or bool(row.cells["started_at"])
        for name, seen in cells.items():
            seen.add(row.cells[name])
    return _Readers(
        _time_reader(list(filter(None, times)) or [""], sheet.separator),
        number_reader(cells["duration_seconds"], sheet.separator),
        cache(number_reader(cells["gpus"], sheet.separator)),
        _priority_reader(cells["priority"], sheet.separator),
        has_starts,
        "qos" if any(cells["qos"]) and not any(cells["project"]) else "project",
    )


class _Lines:
    def __init__(self, readers: _Readers) -> None:
        self._readers, self._request = readers, cache(_request)
        self.rounded_up: list[Task] = []

    def read(self, cells: dict[str, str]) -> Attempt | None:
        """What really happened, or None for a row with no GPU. With no starts on record, a task starts at once."""
        readers = self._readers
        if not (gpus := readers.gpus(cells["gpus"] or "0")):
            return None
        if gpus > MAX_GPUS:
            raise ValueError(f"gpus is {cells['gpus']!r}, and the limit is {MAX_GPUS:,}")
        require(cells, "submitted_at", readers.project_column)
        priority = readers.priority(cells["priority"]) if cells["priority"] else 0
        owner = cells[readers.project_column], cells["user"]
        request = self._request(math.ceil(gpus), *owner, priority, cells["gpu_model"])
        at, started_at, ended_at, seconds = self._times(cells)
        task = Task(request, at, seconds, pods=_pods(cells["pods"], request.gpus))
        if started_at is None:
            task.never_ran, task.deleted_at = True, ended_at
        if gpus < request.gpus:
            self.rounded_up.append(task)
        return Attempt(task, at, started_at, ended_at)

    def _times(self, cells: dict[str, str]) -> tuple[float, float | None, float, float]:
        """Arrival, start, end and duration."""
        readers = self._readers
        at = readers.moment(cells["submitted_at"])
        if not readers.has_starts:
            if cells["ended_at"] and not cells["duration_seconds"]:
                raise ValueError("ended_at gives a duration only with started_at")
            require(cells, "duration_seconds")
        start = readers.moment(cells["started_at"]) if cells["started_at"] else None if readers.has_starts else at
        if start is not None and start < at:
            raise ValueError("started_at is before submitted_at")
        if start is not None and cells["duration_seconds"]:
            if (seconds := readers.duration(cells["duration_seconds"])) > _LONGEST:
                raise ValueError("duration_seconds is more than ten years")
            return at, start, start + seconds, seconds
        end = readers.moment(cells["ended_at"]) if cells["ended_at"] else math.inf
        if end < (start or at):
            raise ValueError(f"ended_at is before {'started_at' if start else 'submitted_at'}")
        return at, start, end, 0 if start is None else end - start


def _request(gpus: int, project: str, user: str, priority: int, models: str) -> Request:
    """Rows that ask for the same share one, which is what lets a million of them fit."""
    accepted = tuple(sorted({model_of_product(each.strip()) for each in models.split("|") if each.strip()}))
    return Request("", "waiting", gpus, 0, project=project, user=user or None, priority=priority, gpu_models=accepted)


def _pods(cell: str, gpus: int) -> int | None:
    if not cell:
        return None
    if not (found := re.fullmatch(r"([0-9]{1,7})([.,]0{1,2})?", cell)) or not 1 <= int(found[1]) <= gpus:
        raise ValueError(f"pods is {cell!r}, not a whole number from 1 to the row's {counted(gpus, 'GPU')}")
    if int(found[1]) > MAX_NODES:
        raise ValueError(f"pods is {cell!r}, and the limit is {MAX_NODES:,}")
    return int(found[1])


def _priority_reader(column: Collection[str], separator: str) -> Callable[[str], int]:
    number = number_reader([cell.lstrip(_MINUS) for cell in column], separator)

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
