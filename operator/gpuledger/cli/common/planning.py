"""What `simulate` and `suggest` share: their input, their progress, and how two outcomes are set side by side."""

import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from gpuledger.cli.common import filters
from gpuledger.cli.common.csv_files import contents, note_ignored
from gpuledger.cli.common.database import reading_record
from gpuledger.cli.common.output import note
from gpuledger.errors import UserError
from gpuledger.formats.periods import duration
from gpuledger.formats.tables import Column
from gpuledger.formats.wording import amount, span
from gpuledger.planning.fleet import Fleet, read_fleet
from gpuledger.planning.history import read_history
from gpuledger.planning.outcomes import Comparison
from gpuledger.planning.quota_files import MAX_BYTES, read_quotas
from gpuledger.planning.replay import Policy, Progress
from gpuledger.planning.traces import TRACE, read_trace, trace_sheet
from gpuledger.planning.workload import Workload

Trace = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="A CSV with a row for each task, or the output of sacct -P. - is stdin."),
]
Before = Annotated[
    str | None, typer.Option(metavar="FILE", help="Compare with these quotas. Default: with what really happened.")
]
ReserveAfter = Annotated[
    str | None, typer.Option(metavar="DURATION", help="The operator's flag. Default: as recorded, else 5m.")
]
Nodes = Annotated[
    str | None,
    typer.Option(metavar="LIST", help="Nodes x GPUs, as 210x8 or 4x8:H100,2x8:A100. Default: as recorded."),
]
Placement = Annotated[
    Literal["pack", "spread"],
    typer.Option(case_sensitive=False, help="spread leaves the choice of node to the default scheduler."),
]
_LONG_TRACE_BYTES = 8 * 2**20
_QUIET_SECONDS = 2


def workload_of(
    trace: str | None,
    encoding: str | None,
    since: str | None,
    until: str | None,
    cluster: str | None,
    database_url: str | None,
) -> Workload:
    if trace is None:
        period = filters.period_of(since, until, False, default="14d")
        if not database_url:
            raise UserError("There is nothing to replay. Pass --trace FILE, or set GPULEDGER_DATABASE_URL.")
        with reading_record(database_url) as connection:
            return read_history(connection, period, cluster)
    if since or until or cluster:
        raise UserError("--since, --until and --cluster choose from the ledger. A --trace is replayed whole.")
    data = contents(trace, TRACE.max_bytes)
    if _LONG_TRACE_BYTES < len(data) <= TRACE.max_bytes:
        note(f"Reading {len(data) / 2**20:.0f} MiB of trace.")
    sheet = trace_sheet(data, encoding)
    note_ignored(sheet.ignored_columns)
    return read_trace(sheet)


def check_files(*files: str | None) -> None:
    if files.count("-") > 1:
        raise UserError("Several files are -. Only one of them can be standard input.")


def policy_in(file: str) -> Policy:
    return Policy(read_quotas(contents(file, MAX_BYTES), name_of(file)))


def name_of(file: str) -> str:
    return "standard input" if file == "-" else Path(file).name


def fleet_in(nodes: str | None, gpus: int | None) -> Fleet:
    if nodes is not None and gpus:
        raise UserError("--nodes gives the number of GPUs. Pass it or --gpus, and not both.")
    return () if nodes is None else read_fleet(nodes)


def settings_of(reserve_after: str | None, placement: str, workload: Workload) -> Policy:
    """With no quotas."""
    seconds = workload.reserve_after if reserve_after is None else duration(reserve_after, "--reserve-after")
    settings = Policy((), spread=placement == "spread")
    return settings if seconds is None else settings._replace(reserve_after=seconds)


class Clock:
    """Shows progress once a command has taken a while: in place on a terminal, and a line now and then in a log."""

    def __init__(self) -> None:
        self._on_terminal = sys.stderr.isatty()
        self._next_at = time.monotonic() + _QUIET_SECONDS

    def progress(self, what: str) -> Progress:
        def show(done: float) -> None:
            if (now := time.monotonic()) >= self._next_at:
                self._next_at = now + (0.2 if self._on_terminal else 10)
                print(f"{what}: {done:.0%}", end="\033[K\r" if self._on_terminal else "\n", file=sys.stderr)

        return show

    def __enter__(self) -> "Clock":
        return self

    def __exit__(self, *_: object) -> None:
        if self._on_terminal:
            print("\033[K", end="", file=sys.stderr, flush=True)


def heading(comparison: Comparison) -> Iterator[str]:
    after, before = comparison.after, comparison.before
    compared = f" WAS is the same work {before.title}." if before else ""
    if comparison.other_capacity:
        yield comparison.other_capacity
    yield f"{after.workload.description}, {after.title}, {after.nodes}.{compared}"


def columns(comparison: Comparison, *more: Column) -> list[Column]:
    """For the rows of `comparison.pairs()`."""
    pairs = comparison.pairs()

    def figure(title: str, field: str, spelt: Callable[[Any], object], *, if_any: bool = False) -> Iterator[Column]:
        if not if_any or any(line and getattr(line, field) for pair in pairs for line in pair):
            yield Column(title, lambda pair: spelt(getattr(pair[0], field)), right=True)
            if comparison.before:
                yield Column("WAS", lambda pair: spelt(getattr(pair[1], field)), right=True)

    count = "{:,}".format
    hours_differ = any(old and amount(old.gpu_hours) != amount(new.gpu_hours) for new, old in pairs)
    return [
        Column(comparison.by.upper(), lambda pair: comparison.name_of(pair[0])),
        *more,
        Column("TASKS", lambda pair: count(pair[0].tasks), right=True, spare=1),
        *figure("NEVER STARTED", "never_started", count, if_any=True),
        *figure("MEAN WAIT", "mean_wait_seconds", span),
        *figure("P95 WAIT", "p95_wait_seconds", span),
        Column("GPU-HOURS", lambda pair: amount(pair[0].gpu_hours), right=True, spare=2),
        *[Column("WAS", lambda pair: amount(pair[1].gpu_hours), right=True, spare=3)] * hours_differ,
        *figure("EVICTIONS", "evictions", count, if_any=True),
        *figure("LOST GPU-HOURS", "lost_gpu_hours", amount, if_any=True),
    ]


def findings(comparison: Comparison) -> Iterator[str]:
    for outcome in filter(None, (comparison.after, comparison.before)):
        yield f"{outcome.subject}, {outcome.busy}."
    yield from comparison.verdicts()


def caveats(comparison: Comparison) -> Iterator[str]:
    if comparison.after.notes:
        yield ""
        yield "Read this with care:"
        yield from (f"- {each}" for each in comparison.after.notes)
