"""What a run comes to: for each project or user, for the whole, and over time."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain
from operator import itemgetter, mul, sub
from typing import Literal, NamedTuple

from gpuledger.planning.workload import Attempt, Levels, Workload

Grouping = Literal["project", "user"]

_NOTICEABLE_SECONDS = 60
_NOTICEABLE_PART = 0.05


class Line(NamedTuple):
    name: str | None
    tasks: int
    never_started: int
    mean_wait_seconds: float | None
    """Of the tasks that started, from arrival until they had GPUs. Each try of an evicted task adds its wait."""
    p95_wait_seconds: float | None
    gpu_hours: float
    """Lost ones included."""
    evictions: int
    lost_gpu_hours: float


class Figures(NamedTuple):
    lines: dict[str | None, Line]
    """By name, and the largest first."""
    total: Line


@dataclass
class _Tally:
    waits: dict[str, float] = field(default_factory=dict)
    unstarted: set[str] = field(default_factory=set)
    under_way: set[str] = field(default_factory=set)
    gpu_seconds: float = 0
    evictions: int = 0
    lost_gpu_seconds: float = 0

    def add(self, attempt: Attempt) -> None:
        task, queued_at, started_at, evicted = attempt.task, attempt.queued_at, attempt.started_at, attempt.evicted
        key, gpus = task.request.id, task.request.gpus
        self.evictions += evicted
        if started_at is None:
            self.unstarted.add(key)
            return
        gpu_seconds = gpus * (attempt.ended_at - started_at)
        self.gpu_seconds += gpu_seconds
        if evicted:
            self.lost_gpu_seconds += gpu_seconds
        if task.under_way and queued_at == task.arrives_at:
            self.under_way.add(key)
        else:
            self.waits[key] = self.waits.get(key, 0) + started_at - queued_at


def figures_of(attempts: Iterable[Attempt], by: Grouping = "project") -> Figures:
    tallies: defaultdict[str | None, _Tally] = defaultdict(_Tally)
    for attempt in attempts:
        request = attempt.task.request
        tallies[request.user if by == "user" else request.project].add(attempt)
    lines = sorted((_line(name, [each]) for name, each in tallies.items()), key=lambda e: (-e.gpu_hours, e.name or ""))
    return Figures({line.name: line for line in lines}, _line(None, list(tallies.values())))


def _line(name: str | None, tallies: list[_Tally]) -> Line:
    waits = sorted(chain.from_iterable(tally.waits.values() for tally in tallies))
    never_started = sum(len(tally.unstarted.difference(tally.waits) - tally.under_way) for tally in tallies)
    return Line(
        name=name,
        tasks=len(waits) + sum(len(tally.under_way.difference(tally.waits)) for tally in tallies) + never_started,
        never_started=never_started,
        mean_wait_seconds=sum(waits) / len(waits) if waits else None,
        p95_wait_seconds=waits[math.ceil(0.95 * len(waits)) - 1] if waits else None,
        gpu_hours=sum(tally.gpu_seconds for tally in tallies) / 3600,
        evictions=sum(tally.evictions for tally in tallies),
        lost_gpu_hours=sum(tally.lost_gpu_seconds for tally in tallies) / 3600,
    )


def worse_off(before: Figures, after: Figures) -> Iterator[tuple[Line, Line]]:
    """Those with more tasks that never start, or a mean or p95 wait that is longer by 5% and by a minute."""
    for name, new in after.lines.items():
        old = before.lines[name]
        waits = ((old.mean_wait_seconds, new.mean_wait_seconds), (old.p95_wait_seconds, new.p95_wait_seconds))
        if new.never_started > old.never_started or any(_is_longer(*each) for each in waits):
            yield old, new


def _is_longer(old: float | None, new: float | None) -> bool:
    return old is not None and new is not None and new - old >= max(_NOTICEABLE_SECONDS, _NOTICEABLE_PART * old)


def levels(spans: Iterable[tuple[float, float, int]]) -> Levels:
    """The sum of GPUs that each count from one time until another."""
    steps: defaultdict[float, int] = defaultdict(int)
    for since, until, gpus in spans:
        steps[since] += gpus
        steps[until] -= gpus
    times = sorted(steps)
    return list(zip(times, accumulate(map(steps.__getitem__, times)), strict=True))


def held(attempts: Iterable[Attempt]) -> Levels:
    return levels((a.started_at, a.ended_at, a.task.request.gpus) for a in attempts if a.started_at is not None)


def wanted(attempts: Iterable[Attempt]) -> Levels:
    """Held or waited for."""
    return levels((each.queued_at, each.ended_at, each.task.request.gpus) for each in attempts)


def means(series: Levels, edges: Sequence[float]) -> list[float]:
    """Between each edge and the next."""
    times, gpus = list(map(itemgetter(0), series)), list(map(itemgetter(1), series))
    gpu_seconds = list(accumulate(map(mul, gpus, map(sub, times[1:], times)), initial=0))

    def total_until(edge: float) -> float:
        last = bisect_right(times, edge) - 1
        return gpu_seconds[last] + gpus[last] * (edge - times[last]) if last >= 0 else 0

    totals = list(map(total_until, edges))
    spans = zip(totals, totals[1:], edges, edges[1:], strict=False)
    return [(later - earlier) / (until - since) if until > since else 0 for earlier, later, since, until in spans]


class Use(NamedTuple):
    mean_gpus: float
    peak_gpus: int
    mean_present: float
    busy_percent: float | None


def use_of(attempts: Iterable[Attempt], workload: Workload) -> Use:
    series, period = held(attempts), (workload.since, workload.until)
    (mean,) = means(series, period)
    peak = max(map(itemgetter(1), series), default=0)
    (present,) = means(workload.present, period)
    return Use(mean, peak, present, 100 * mean / present if present else None)
