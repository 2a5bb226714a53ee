"""What is replayed, and what became of it. The ledger and a trace give both alike."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from statistics import median
from types import MappingProxyType
from typing import NamedTuple

from gpuledger.formats.periods import Period
from gpuledger.formats.wording import counted, span
from gpuledger.model.quotas.quota import Quota
from gpuledger.model.requests import Request
from gpuledger.planning.fleet import Fleet, levels, most_gpus, resized

MAX_TASKS = 1_000_000


@dataclass(slots=True, eq=False)
class Task:
    request: Request
    """As it joined the queue. That of a trace has no id and no time, and is shared by all tasks that are alike."""
    arrives_at: float
    seconds: float
    """How long it needs its GPUs."""
    model: str | None = None
    node: str | None = None
    """Of the GPUs that it really had."""
    deleted_at: float = math.inf
    """Of one that never ran."""
    under_way: bool = False
    """It was running before the period began, so no quota can hold it."""
    retried: bool = False
    """It really was evicted, so its next try is a task of its own."""
    never_ran: bool = False
    """So its duration is a guess."""
    stuck: bool = False
    """It got past the quotas and no node ever took it, so other quotas would not have started it."""
    pods: int | None = None
    """How many share its GPUs, where a trace tells."""


@dataclass(slots=True)
class Attempt:
    """One try of a task. A run is a list of these, with at least one for each task."""

    task: Task
    queued_at: float
    started_at: float | None
    ended_at: float
    evicted: bool = False
    model: str | None = None
    """Of the GPUs that a replay gave it."""


class Caveat(NamedTuple):
    """Something that a replay cannot know, and the tasks that it touches."""

    text: str
    """What follows their number, as in "12 tasks never ran"."""
    tasks: Sequence[Task]


def guess_durations(tasks: Sequence[Task]) -> Iterator[Caveat]:
    """Gives those that never ran the median of their project's other tasks, else of all."""
    known = defaultdict(list)
    if guessed := [task for task in tasks if task.never_ran]:
        for task in tasks:
            for key in () if task.never_ran else {task.request.project, None}:
                known[key].append(task.seconds)
    usual = {key: median(each) for key, each in known.items()}
    for task in guessed:
        task.seconds = 0 if task.stuck else usual.get(task.request.project) or usual.get(None, 0)
    yield Caveat(
        "never ran, so the duration is a guess: the project's median, cut short if the task was deleted.",
        [task for task in guessed if not task.stuck],
    )
    yield Caveat(
        "got past the quotas, and no node ever took them. They never start in the replay either.",
        [task for task in guessed if task.stuck],
    )


class QuotaChange(NamedTuple):
    at: float
    name: str
    quota: Quota | None


class Workload(NamedTuple):
    tasks: list[Task]
    """In order of arrival."""
    since: float
    until: float
    actual: list[Attempt] | None = None
    """What really happened, where that is known."""
    nodes: Fleet = ()
    """To replay on."""
    recorded_nodes: Fleet = ()
    caveats: Sequence[Caveat] = ()
    notes: Sequence[str] = ()
    unrecorded_seconds: float = 0
    quota_changes: Sequence[QuotaChange] = ()
    """The quotas that were in force."""
    reserve_after: float | None = None
    is_trace: bool = False
    names: Mapping[str, str] = MappingProxyType({})
    """Of people, by username. One person's usernames share a name."""
    pools: Mapping[Task, str] | None = None
    """For figures by pool. Both sides of a comparison are grouped as under the new quotas."""

    @property
    def gpus(self) -> int | None:
        """The most that the cluster had at once."""
        return most_gpus(self.nodes) or None

    @property
    def present(self) -> list[tuple[float, int]]:
        """Its GPUs from each of these times on."""
        series = levels((max(stay.since, self.since), stay.until, stay.gpus) for stay in self.nodes)
        return [(at, gpus) for at, gpus in series if at <= self.until]

    @property
    def has_dates(self) -> bool:
        """A trace may count seconds from its own start, and those fall in the 1970s."""
        return self.since > 10 * 365 * 86400

    @property
    def description(self) -> str:
        period = Period(*(datetime.fromtimestamp(each, UTC) for each in (self.since, self.until)))
        when = f"from {period}" if self.has_dates else f"over {span(self.until - self.since)}"
        return f"{counted(len(self.tasks), 'task')} {when}"

    def on(self, gpus: int) -> "Workload":
        return self._replace(nodes=resized(self.nodes, gpus))
