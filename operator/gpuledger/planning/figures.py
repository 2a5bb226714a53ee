"""What a run comes to: for each project or user, for the whole, and over time."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Literal, NamedTuple

from gpuledger.planning.fleet import levels, peak
from gpuledger.planning.workload import Attempt, Task, Workload

Grouping = Literal["project", "user", "pool"]
Owner = Callable[[Task], str | None]
"""Gives the name of a task's line."""

_NOTICEABLE_SECONDS = 60
_NOTICEABLE_PART = 0.05
_NOTICEABLE_WORK = 0.01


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


class Loss(NamedTuple):
    """What is noticeably worse for one project or user. Each pair is before and after."""

    gpu_hours_done: tuple[float, float] | None
    more_never_start: int
    mean_wait: tuple[float, float] | None
    p95_wait: tuple[float, float] | None


def by_project(task: Task) -> str | None:
    return task.request.project


def owner_in(workload: Workload, by: Grouping) -> Owner:
    """A person with several usernames goes by the first."""
    if by == "pool":
        return (workload.pools or {}).get
    if by == "project":
        return by_project
    names, used = workload.names, {task.request.user for task in workload.tasks}
    first = {names[username]: username for username in sorted(names, reverse=True) if username in used}
    alias: dict[str | None, str] = {username: first[name] for username, name in names.items() if name in first}
    return lambda task: alias.get(task.request.user, task.request.user)


def figures_of(attempts: Sequence[Attempt], owner: Owner = by_project) -> Figures:
    lines = sorted(
        (_line(name, own) for name, own in _grouped(attempts, owner).items()),
        key=lambda line: (-line.gpu_hours, line.name or ""),
    )
    return Figures({line.name: line for line in lines}, _line(None, attempts))


def _grouped(attempts: Iterable[Attempt], owner: Owner) -> dict[str | None, list[Attempt]]:
    grouped = defaultdict(list)
    for attempt in attempts:
        grouped[owner(attempt.task)].append(attempt)
    return grouped


def _line(name: str | None, attempts: Sequence[Attempt]) -> Line:
    waits, never_started = _waits(attempts), len(_never_started(attempts))
    evicted = [each for each in attempts if each.evicted]
    mean, p95 = _mean_and_p95(wait for wait in waits.values() if wait is not None)
    hours = _gpu_hours(attempts)
    return Line(name, len(waits) + never_started, never_started, mean, p95, hours, len(evicted), _gpu_hours(evicted))


def _waits(attempts: Iterable[Attempt]) -> dict[Task, float | None]:
    """Of each task that started. None for one that was running when the period began, and never waited again."""
    waits: dict[Task, float | None] = {}
    for each in attempts:
        if each.started_at is None:
            continue
        if each.task.under_way and each.queued_at == each.task.arrives_at:
            waits.setdefault(each.task)
        else:
            waits[each.task] = (waits.get(each.task) or 0) + each.started_at - each.queued_at
    return waits


def _never_started(attempts: Sequence[Attempt]) -> set[Task]:
    unstarted = {each.task for each in attempts if each.started_at is None}
    return unstarted.difference(each.task for each in attempts if each.started_at is not None)


def _mean_and_p95(seconds: Iterable[float]) -> tuple[float, float] | tuple[None, None]:
    waits = sorted(seconds)
    return (sum(waits) / len(waits), waits[math.ceil(0.95 * len(waits)) - 1]) if waits else (None, None)


def _gpu_hours(attempts: Iterable[Attempt]) -> float:
    return sum(gpus * (until - since) for since, until, gpus in _holdings(attempts)) / 3600


def losses(before: Sequence[Attempt], after: Sequence[Attempt], owner: Owner = by_project) -> dict[str | None, Loss]:
    """Judged on the tasks that really ran to their end, so that no guess at a duration can hide a loss."""
    old, new = (
        _grouped((each for each in attempts if not (each.task.never_ran or each.task.retried)), owner)
        for attempts in (before, after)
    )
    return {name: loss for name in new if any(loss := _loss(old[name], new[name]))}


def _loss(before: Sequence[Attempt], after: Sequence[Attempt]) -> Loss:
    done_before, done = (_gpu_hours(each for each in attempts if not each.evicted) for attempts in (before, after))
    old, new = _waits(before), _waits(after)
    in_both = [task for task in old if task in new and (old[task], new[task]) != (None, None)]
    waits = zip(*(_mean_and_p95(side[task] or 0 for task in in_both) for side in (old, new)), strict=True)
    return Loss(
        (done_before, done) if done < (1 - _NOTICEABLE_WORK) * done_before else None,
        max(len(_never_started(after)) - len(_never_started(before)), 0),
        *(_if_longer(*pair) for pair in waits),
    )


def _if_longer(old: float | None, new: float | None) -> tuple[float, float] | None:
    if old is None or new is None or new - old < max(_NOTICEABLE_SECONDS, _NOTICEABLE_PART * old):
        return None
    return old, new


def _holdings(attempts: Iterable[Attempt]) -> Iterator[tuple[float, float, int]]:
    return ((a.started_at, a.ended_at, a.task.request.gpus) for a in attempts if a.started_at is not None)


def held(attempts: Iterable[Attempt]) -> Iterator[tuple[float, int]]:
    return levels(_holdings(attempts))


def wanted(attempts: Iterable[Attempt]) -> Iterator[tuple[float, int]]:
    """Held or waited for."""
    return levels((each.queued_at, each.ended_at, each.task.request.gpus) for each in attempts)


def means(series: Iterable[tuple[float, int]], edges: Sequence[float]) -> list[float]:
    """Between each edge and the next."""
    totals: list[float] = []
    gpu_seconds, last_at, level = 0.0, 0.0, 0
    for at, gpus in chain(series, [(math.inf, 0)]):
        while len(totals) < len(edges) and edges[len(totals)] < at:
            totals.append(gpu_seconds + level * (edges[len(totals)] - last_at))
        if len(totals) == len(edges):
            break
        gpu_seconds, last_at, level = gpu_seconds + level * (at - last_at), at, gpus
    spans = zip(totals, totals[1:], edges, edges[1:], strict=False)
    return [(later - earlier) / (until - since) if until > since else 0 for earlier, later, since, until in spans]


class Use(NamedTuple):
    mean_gpus: float
    peak_gpus: int
    mean_present: float
    busy_percent: float | None


def use_of(attempts: Sequence[Attempt], workload: Workload) -> Use:
    period = (workload.since, workload.until)
    (mean,), (present,) = means(held(attempts), period), means(workload.present, period)
    return Use(mean, peak(_holdings(attempts)), present, 100 * mean / present if present else None)
