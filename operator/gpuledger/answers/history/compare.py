"""Run times of one step's tasks, by the kind of machine that they ran on."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from statistics import NormalDist, median, quantiles
from typing import Literal, NamedTuple

from gpuledger.answers.grouping import grouped
from gpuledger.answers.history.tasks import TaskRow
from gpuledger.formats.wording import counted

DIMENSIONS = ("instance_type", "gpu_model", "zone")
MACHINE = "machine"
"""A dimension that must be asked for, since a run may have hundreds."""
ENOUGH_TASKS = 3
NOTABLE_RATIO = 1.1
_KINDS_NAMED = 5
_CHANCE = 0.025
"""Of calling one slower that is not."""

Verdict = Literal["fastest", "slower", "no clear difference", "too few tasks", "nothing to compare"]
Times = dict[str | None, list[float]]
"""The run times of each group, in order."""
Judged = dict[str | None, tuple[float | None, Verdict]]


class Timing(NamedTuple):
    workflow: str | None
    step: str | None
    by: str
    value: str | None
    tasks: int
    median_seconds: float
    min_seconds: float
    p25_seconds: float
    p75_seconds: float
    max_seconds: float
    ratio: float | None
    """Its median over that of the fastest group with enough tasks. Zones are compared by like machines alone,
    and a machine with the others of its kind."""
    verdict: Verdict


def compare(tasks: Iterable[TaskRow], dimensions: Iterable[str] = DIMENSIONS) -> list[Timing]:
    """Only tasks that succeeded count, and only against their own step: others did different work."""
    timed = (task for task in tasks if task.state == "succeeded" and task.run_seconds is not None)
    steps = grouped(timed, lambda task: (task.workflow, task.step))
    largest_first = sorted(steps.values(), key=len, reverse=True)
    return [timing for step in largest_first for by in dimensions for timing in _timings(step, by)]


def by_step(timings: Iterable[Timing]) -> list[list[Timing]]:
    return list(grouped(timings, lambda timing: (timing.workflow, timing.step)).values())


def fanned_out(steps: Iterable[list[Timing]]) -> list[list[Timing]]:
    """The steps with several tasks. Each dimension counts every task once."""
    return [step for step in steps if sum(timing.tasks for timing in step if timing.by == step[0].by) > 1]


def left_out(tasks: Iterable[TaskRow], by: str) -> str | None:
    """A sentence on the attempts that are not compared, with where they are, since a slow kind may never finish."""
    others = [task for task in tasks if task.state != "succeeded"]
    alike = Counter((task.state, (getattr(task, by) or "unknown") if task.node_name else None) for task in others)
    parts = [f"{count:,} {state}" + (f" on {on}" if on else "") for (state, on), count in alike.most_common()]
    told = ", ".join(parts[:_KINDS_NAMED]) + (", and others" if parts[_KINDS_NAMED:] else "")
    return f"Left out: {counted(len(others), 'attempt')} that did not succeed, or not yet ({told})." if others else None


def _timings(step: list[TaskRow], by: str) -> Iterator[Timing]:
    groups = _times_by(step, by)
    for value, (ratio, verdict) in (_machines(step) if by == MACHINE else _kinds(step, by, groups)).items():
        times = groups[value]
        lower, _, upper = quantiles(times, method="inclusive") if len(times) > 1 else times * 3
        spread = (median(times), times[0], lower, upper, times[-1])
        yield Timing(step[0].workflow, step[0].step, by, value, len(times), *spread, ratio, verdict)


def _times_by(tasks: Iterable[TaskRow], by: str) -> Times:
    groups: Times = defaultdict(list)
    for task in sorted(tasks, key=lambda task: task.run_seconds or 0):
        groups[getattr(task, by)].append(task.run_seconds or 0)
    return groups


def _kinds(step: list[TaskRow], by: str, groups: Times) -> Judged:
    """Each against the fastest, which comes first."""
    compared = _by_like_machines(step) if by == "zone" else groups
    enough = sorted((times for times in compared.values() if len(times) >= ENOUGH_TASKS), key=median)
    judged: Judged = {}
    for value in sorted(groups, key=lambda value: (value not in compared, median(compared.get(value, groups[value])))):
        like = compared.get(value)
        ratio = median(like) / median(enough[0]) if like and enough and median(enough[0]) else None
        judged[value] = ratio, _verdict(like, enough, len(compared)) if like else _without_a_like(groups[value])
    return judged


def _machines(step: list[TaskRow]) -> Judged:
    """Each against the others of its kind, the slowest first. Among many machines, chance needs a higher bar."""
    judged: Judged = {}
    bar = NormalDist().inv_cdf(1 - _CHANCE / len({task.machine for task in step}))
    for tasks in _of_one_kind(step):
        machines = _times_by(tasks, MACHINE)
        for name, times in machines.items():
            others = sorted(time for other in machines if other != name for time in machines[other])
            ratio = median(times) / median(others) if others and median(others) else None
            if min(len(times), len(others)) < ENOUGH_TASKS:
                judged[name] = ratio, "too few tasks" if others else _without_a_like(times)
            else:
                judged[name] = ratio, "slower" if _slower(times, others, bar) else "no clear difference"
    return dict(sorted(judged.items(), key=lambda each: (each[1][1] != "slower", -(each[1][0] or 0))))


def _of_one_kind(step: list[TaskRow]) -> Iterable[list[TaskRow]]:
    return grouped(step, lambda task: (task.instance_type, task.gpu_model)).values()


def _by_like_machines(step: list[TaskRow]) -> Times:
    """Each zone's times, over the median of their kind of machine. A kind that only one zone has tells nothing."""
    zones: defaultdict[str | None, list[float]] = defaultdict(list)
    for tasks in _of_one_kind(step):
        usual = median(task.run_seconds or 0 for task in tasks) or 1
        if len({task.zone for task in tasks}) > 1:
            for task in tasks:
                zones[task.zone].append((task.run_seconds or 0) / usual)
    return {zone: sorted(times) for zone, times in zones.items()}


def _without_a_like(times: list[float]) -> Verdict:
    return "too few tasks" if len(times) < ENOUGH_TASKS else "nothing to compare"


def _verdict(times: list[float], enough: list[list[float]], groups: int) -> Verdict:
    if len(times) < ENOUGH_TASKS or len(enough) < min(groups, 2):
        return "too few tasks"
    if groups == 1:
        return "nothing to compare"
    if times is enough[0]:
        return "fastest" if any(_slower(other, times) for other in enough[1:]) else "no clear difference"
    return "slower" if _slower(times, enough[0]) else "no clear difference"


def _slower(times: list[float], fastest: list[float], bar: float = 1.96) -> bool:
    """By enough to matter, and by the Mann-Whitney test at 5%, which one straggler cannot sway."""
    wins = sum(bisect_left(fastest, time) + bisect_right(fastest, time) for time in times) / 2
    pairs = len(times) * len(fastest)
    z = (wins - pairs / 2) / math.sqrt(pairs * (len(times) + len(fastest) + 1) / 12)
    return z > bar and median(times) >= NOTABLE_RATIO * median(fastest)
