"""What is replayed, and what became of it. The ledger and a trace give both alike."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from types import MappingProxyType
from typing import NamedTuple

from gpuledger.formats.periods import Period
from gpuledger.formats.wording import counted, span
from gpuledger.model.quotas.quota import Quota
from gpuledger.model.requests import Request

MAX_TASKS = 1_000_000
MAX_GPUS = 1_000_000
"""As in the CRD."""

Levels = Sequence[tuple[float, int]]
"""A number of GPUs from each of these times on."""


@dataclass(slots=True)
class Task:
    request: Request
    """As it joined the queue."""
    arrives_at: float
    seconds: float
    """How long it needs its GPUs."""
    model: str | None = None
    """Of the GPUs that it really had."""
    deleted_at: float = math.inf
    """Of one that never ran."""
    under_way: bool = False
    """It was running before the period began, so no quota can hold it."""
    retried: bool = False
    """It really was evicted, so its next try is a task of its own."""


@dataclass(slots=True)
class Attempt:
    """One try of a task. A run is a list of these, with at least one for each task."""

    task: Task
    queued_at: float
    started_at: float | None
    ended_at: float
    evicted: bool = False


class Caveat(NamedTuple):
    """Something that a replay cannot know, and the tasks that it touches."""

    text: str
    """What follows their number, as in "12 tasks never ran"."""
    tasks: Sequence[Task]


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
    present: Levels = ()
    present_by_model: Mapping[str, Levels] = MappingProxyType({})
    caveats: Sequence[Caveat] = ()
    unrecorded_seconds: float = 0
    quota_changes: Sequence[QuotaChange] = ()
    """The quotas that were in force."""
    reserve_after: float | None = None
    is_trace: bool = False

    @property
    def gpus(self) -> int | None:
        """The most that the cluster had at once."""
        return max((gpus for _, gpus in self.present), default=None)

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
        return self._replace(present=[(self.since, gpus)])
