"""The geometry of the charts. Positions are percentages of the width, so that they fit any screen."""

import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from gpuledger.answers.history.compare import Timing
from gpuledger.answers.history.tasks import TaskRow
from gpuledger.answers.live.queue import Holding, QuotaUse
from gpuledger.formats import wording
from gpuledger.queue import TeamUse

COLOURS = 7
NAMED_TASKS = 30
"""Up to this many, each bar of a timeline has a row with its name."""
_TIMELINE_HEIGHT = 420
_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400)
_TICKS = 6
_GOLDEN = 0.6180339887
_Part = tuple[str, str | None, str, int]
"""Of a quota's bar: its kind, username, label and GPUs."""


class Segment(NamedTuple):
    kind: str
    x: float
    width: float


class Share(NamedTuple):
    segment: Segment
    username: str | None
    label: str
    gpus: int


class QuotaBar(NamedTuple):
    use: QuotaUse
    shares: list[Share]
    limit_x: float
    """Under 100 when more is used than the limit allows."""
    guarantee_x: float | None
    """Of a member of a pool. What is used beyond it is borrowed."""


class Axis(NamedTuple):
    seconds: float
    ticks: list[tuple[float, str]]

    def x(self, seconds: float) -> float:
        return round(100 * seconds / self.seconds, 3)


class Bar(NamedTuple):
    task: TaskRow
    segments: list[Segment]


class Band(NamedTuple):
    """The tasks of one step on one kind of machine."""

    step: str | None
    value: str | None
    bars: list[Bar]
    height: int


class Timeline(NamedTuple):
    began: datetime
    axis: Axis
    bands: list[Band]
    named: bool
    medians: dict[str, float]
    """The seconds of each phase, among the tasks that reached it."""


class Strip(NamedTuple):
    timing: Timing
    dots: list[tuple[float, float, TaskRow]]


def quota_bars(quotas: Sequence[QuotaUse]) -> list[QuotaBar]:
    # By a hash, so that people mostly keep their colour as others come and go.
    names = {_holder(each) for quota in quotas for each in quota.holdings}
    colours = _distinct({name: zlib.crc32(name.encode(errors="replace")) for name in names})
    return [_quota_bar(quota, colours) for quota in quotas]


def _holder(holding: Holding) -> str:
    return wording.user(holding) or "unknown user"


def _distinct(wanted: dict[str, int]) -> dict[str, int]:
    """Each gets the colour that it wants or the next free one, while there is one."""
    colours: dict[str, int] = {}
    taken: set[int] = set()
    for name in sorted(wanted):
        choices = [(wanted[name] + step) % COLOURS for step in range(COLOURS)]
        colours[name] = next((each for each in choices if each not in taken), choices[0])
        taken.add(colours[name])
    return colours


def _quota_bar(use: QuotaUse, page_colours: dict[str, int]) -> QuotaBar:
    parts = _parts_by_user(use, page_colours) if use.teams is None else _parts_by_claim(use.teams)
    if use.booked_gpus:
        parts.append(("booked", None, "kept for a group", use.booked_gpus))
    unit = 100 / max(use.limit_gpus, use.used_gpus + use.booked_gpus, 1)
    shares, x = [], 0.0
    for kind, username, label, gpus in parts:
        shares.append(Share(Segment(kind, round(x, 3), round(gpus * unit, 3)), username, label, gpus))
        x += gpus * unit
    guarantee_x = round((use.guaranteed_gpus or 0) * unit, 3) if use.pool else None
    return QuotaBar(use, shares, round(use.limit_gpus * unit, 3), guarantee_x)


def _parts_by_claim(teams: list[TeamUse]) -> list[_Part]:
    lent = sum(team.borrowed_gpus for team in teams)
    guaranteed = sum(team.used_gpus for team in teams) - lent
    return [("guaranteed", None, "within guarantees", guaranteed), ("lent", None, "lent", lent)]


def _parts_by_user(use: QuotaUse, page_colours: dict[str, int]) -> list[_Part]:
    held: Counter[str] = Counter()
    for holding in use.holdings:
        held[_holder(holding)] += holding.gpus
    usernames = {_holder(holding): holding.username for holding in use.holdings}
    ranked = sorted(held, key=lambda name: (-held[name], name))
    colours = _distinct({name: page_colours[name] for name in ranked[:COLOURS]})
    parts = [(f"c{colour}", usernames[name], name, held[name]) for name, colour in colours.items()]
    if rest := ranked[COLOURS:]:
        parts.append(("others", None, f"{len(rest):,} more", sum(held[name] for name in rest)))
    return parts


def axis(seconds: float) -> Axis:
    """From 0 to a little past `seconds`."""
    length = max(seconds, 1) * 1.02
    step = next((each for each in _STEPS if each * _TICKS >= length), math.ceil(length / _TICKS / 86400) * 86400)
    marks = range(0, int(length * 0.96) + 1, step)
    return Axis(length, [(round(100 * at / length, 3), (at and wording.span(at)) or "0") for at in marks])


def phases(task: TaskRow, now: datetime) -> list[tuple[str, datetime, datetime]]:
    """The phase that a task is in lasts until now. One whose end nobody saw has no length."""
    queued = task.released_at is not None or task.queued_seconds != 0
    starts = {
        "queued": task.created_at if queued else None,
        "scheduling": task.released_at if queued else task.created_at,
        "pull": task.scheduled_at,
        "running": task.started_at,
    }
    known = [(kind, at) for kind, at in starts.items() if at]
    if not known:
        return []
    end = task.finished_at or (known[-1][1] if task.is_over else task.stale_since or now)
    # The times come from different clocks.
    return [(kind, since, max(since, until)) for (kind, since), (_, until) in pairwise([*known, ("", end)])]


def timeline(tasks: Sequence[TaskRow], by: str, now: datetime) -> Timeline | None:
    lives = [(task, life) for task in tasks if (life := phases(task, now))]
    if not lives:
        return None
    began = min(since for _, life in lives for _, since, _ in life)
    scale = axis(max((until - began).total_seconds() for _, life in lives for _, _, until in life))
    lengths: defaultdict[str, list[float]] = defaultdict(list)
    steps: defaultdict[str | None, defaultdict[str | None, list[Bar]]] = defaultdict(lambda: defaultdict(list))
    for task, life in lives:
        segments = []
        for kind, since, until in life:
            lengths[kind].append(seconds := (until - since).total_seconds())
            shown = "failed" if kind == "running" and task.state == "failed" else kind
            if seconds:
                segments.append(Segment(shown, scale.x((since - began).total_seconds()), scale.x(seconds)))
        steps[task.step][getattr(task, by)].append(Bar(task, segments))
    row = min(_TIMELINE_HEIGHT / len(lives), 10)
    bands = [
        Band(step, value, sorted(bars, key=lambda bar: bar.task.started_at or now), max(round(row * len(bars)), 8))
        for step, groups in steps.items()
        for value, bars in sorted(groups.items(), key=lambda group: (group[0] is None, group[0]))
    ]
    return Timeline(began, scale, bands, len(lives) <= NAMED_TASKS, {k: median(v) for k, v in lengths.items()})


def strips(timings: Sequence[Timing], tasks: Iterable[TaskRow]) -> tuple[Axis, list[Strip]]:
    """`timings` are those of one step by one dimension. Each task that they count is a dot."""
    first = timings[0]
    scale = axis(max(timing.max_seconds for timing in timings))
    dots: defaultdict[str | None, list[tuple[float, float, TaskRow]]] = defaultdict(list)
    for task in tasks:
        if (task.workflow, task.step, task.state) == (first.workflow, first.step, "succeeded"):
            row = dots[getattr(task, first.by)]
            if task.run_seconds is not None:
                row.append((scale.x(task.run_seconds), round(15 + 70 * ((0.5 + len(row) * _GOLDEN) % 1), 1), task))
    return scale, [Strip(timing, dots[timing.value]) for timing in timings]
