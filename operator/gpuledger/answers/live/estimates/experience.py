"""What past tasks tell of the future: how long a task has left, and which tasks will come."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from heapq import merge
from itertools import count
from random import Random
from typing import NamedTuple

from gpuledger.answers.history.recent_tasks import PastTask
from gpuledger.model.requests import Request

MIN_TASKS = 10
"""A project with fewer ended tasks has too little history."""
_LATEST = 50
_SHORTEST_PERIOD = 86400
"""One burst of tasks is not taken to come again within this."""


class Kind(NamedTuple):
    project: str | None
    gpus: int
    user: str | None = None
    workflow: str | None = None
    step: str | None = None

    def likenesses(self) -> list[tuple[object, ...]]:
        """From the closest to any task at all."""
        project, gpus = self.project, self.gpus
        of_step = [(project, gpus, self.workflow, self.step)] if self.workflow else []
        of_user = [(project, gpus, self.user)] if self.user else []
        return [*of_step, *of_user, (project, gpus), (project,), ()]


class Experience:
    def __init__(self, tasks: Iterable[PastTask], until: float) -> None:
        self._until = until
        self._seconds: defaultdict[tuple[object, ...], list[float]] = defaultdict(list)
        self._of_project: defaultdict[str | None, list[PastTask]] = defaultdict(list)
        for task in sorted(tasks, key=_created_at):
            request = task.request
            self._of_project[request.project].append(task)
            for likeness in Kind(request.project, request.gpus, request.user, task.workflow, task.step).likenesses():
                self._seconds[likeness].append(task.seconds)
        for seconds in self._seconds.values():
            seconds.sort()

    def knows(self, project: str | None) -> bool:
        return len(self._of_project.get(project, ())) >= MIN_TASKS

    def seconds_left(self, kind: Kind, elapsed: float, quantile: float) -> float:
        """By the like tasks that ran longer than it has.

        It outlasts all n of them with a chance of 1 in n + 1, and then the next likeness tells. A task that has
        outlasted every other is as likely as not to run as long again.
        """
        for likeness in kind.likenesses():
            seconds = self._seconds.get(likeness, ())
            first = bisect_right(seconds, elapsed)
            longer = len(seconds) - first
            if (rank := quantile * (longer + 1)) < longer:
                return seconds[first + int(rank)] - elapsed
            quantile = rank - longer
        return max(elapsed, 60) * quantile / (1 - quantile) if quantile < 1 else math.inf

    def projects_with(self, is_wanted: Callable[[Request], bool]) -> list[str | None]:
        """Judged by their latest tasks."""
        latest = ((project, tasks[-_LATEST:]) for project, tasks in self._of_project.items())
        return [project for project, tasks in latest if any(is_wanted(task.request) for task in tasks)]

    def arrivals(self, projects: Iterable[str | None], random: Random) -> Iterator[tuple[float, PastTask]]:
        """Each project's past again, from some moment of it and without end, in seconds from now."""
        streams = [self._again(self._of_project[project], random.random()) for project in projects]
        return merge(*streams, key=lambda arrival: arrival[0])

    def _again(self, tasks: list[PastTask], where: float) -> Iterator[tuple[float, PastTask]]:
        began_at = _created_at(tasks[0])
        period = max(self._until - began_at, _created_at(tasks[-1]) - began_at, _SHORTEST_PERIOD)
        origin = began_at + where * period
        for number in count(bisect_left(tasks, origin, key=_created_at)):
            laps, index = divmod(number, len(tasks))
            yield _created_at(tasks[index]) + laps * period - origin, tasks[index]


def _created_at(task: PastTask) -> float:
    return task.request.created_at
