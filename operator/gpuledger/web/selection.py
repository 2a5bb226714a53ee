"""Which of the cluster's pods a live page shows, and in which order."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from gpuledger.answers.history.tasks import TaskRow
from gpuledger.answers.live.evicted import Evicted
from gpuledger.answers.live.queue import QuotaUse, Waiter, as_a_tree
from gpuledger.answers.live.unready import Unready
from gpuledger.answers.people import People, folded
from gpuledger.answers.sql import Sort
from gpuledger.formats import wording
from gpuledger.web.sources import Now

LiveRow = Waiter | TaskRow | Evicted | Unready
Row = TypeVar("Row")
Keys = Mapping[str, Callable[[Any], Any]]


def by_user(row: LiveRow) -> str | None:
    return (name := wording.user(row)) and folded(name)


QUEUE_KEYS: Keys = {
    "place": lambda waiter: waiter.position,
    "quota": lambda waiter: waiter.quota,
    "pod": lambda waiter: waiter.pod_name,
    "user": by_user,
    "gpus": lambda waiter: waiter.gpus,
    "waited": lambda waiter: waiter.queued_seconds,
    "why": lambda waiter: waiter.why.words,
}
UNREADY_KEYS: Keys = {
    "pod": lambda row: row.pod_name,
    "user": by_user,
    "gpus": lambda row: row.gpus,
    "held": lambda row: row.held_seconds,
    "why": lambda row: (not row.stuck, row.why.words),
}
EVICTED_KEYS: Keys = {
    "ago": lambda row: -row.at.timestamp(),
    "cluster": lambda row: row.cluster,
    "pod": lambda row: row.pod_name,
    "user": by_user,
    "project": lambda row: row.project,
    "gpus": lambda row: row.gpus,
    "why": lambda row: row.reason,
}


class Selection(NamedTuple):
    """Every field that is given must hold."""

    text: str | None = None
    user: str | None = None
    project: str | None = None
    quota: str | None = None


class Selected(NamedTuple):
    waiting: list[Waiter]
    running: list[TaskRow]
    unready: list[Unready]
    evicted: list[Evicted]


class QuotaLine(NamedTuple):
    use: QuotaUse
    longest_wait: float | None
    stuck: int

    @property
    def kind(self) -> str:
        """Of its row in a table."""
        return "total" if self.use.teams else ""


def selected(now: Now, wanted: Selection) -> Selected:
    """`text` is a whole name if anything has it, and otherwise a part of one."""
    lists: list[list[Any]] = [now.waiting, now.running or [], now.unready, now.evicted]
    people = now.people or People()
    if wanted.user is not None:
        ids = people.ids_of(wanted.user)
        lists = [[row for row in rows if row.username in ids] for rows in lists]
    if wanted.project is not None:
        lists = [[row for row in rows if row.project == wanted.project] for rows in lists]
    if wanted.quota is not None:
        lists = [[row for row in rows if wanted.quota in _quotas_of(row, now)] for rows in lists]
    if (text := wanted.text) is not None:
        ids, ids_in_part, part = people.ids_of(text), people.ids_with(text), folded(text)
        whole = [[row for row in rows if row.username in ids or text in names_of(row)] for rows in lists]
        in_part = ([row for row in rows if row.username in ids_in_part or _has_part(row, part)] for rows in lists)
        lists = whole if any(whole) else list(in_part)
    return Selected(*map(list, lists))


def names_of(row: LiveRow) -> list[str]:
    """Those of its pod, run and machine."""
    names = [row.pod_name, row.run_id]
    names += [f"{a}/{b}" for a, b in ((row.namespace, row.pod_name), (row.workflow, row.run_id)) if a and b]
    names += [row.id, row.instance_id, row.node_name] if isinstance(row, TaskRow) else [row.pod_uid]
    return list(filter(None, names))


def quota_lines(now: Now) -> list[QuotaLine]:
    longest: dict[str, float] = {}
    for waiter in now.waiting:
        for name in waiter.quotas:
            longest[name] = max(longest.get(name, 0), waiter.queued_seconds)
    stuck = [name for each in now.unready if each.stuck for name in each.quotas]
    return [
        QuotaLine(use, longest.get(use.quota), stuck.count(use.quota))
        for use in (now.queue.quotas if now.queue else ())
    ]


def worst_first(lines: Sequence[QuotaLine]) -> list[QuotaLine]:
    """As a tree, in which siblings go by their longest wait."""
    by_name = {line.use.quota: line for line in lines}
    waits = {name: -line.longest_wait for name, line in by_name.items() if line.longest_wait is not None}
    return [by_name[use.quota] for use in as_a_tree((line.use for line in lines), lambda name: waits.get(name, 1))]


def in_order(rows: Sequence[Row], sort: Sort | None, keys: Keys) -> Sequence[Row]:
    """What is unknown comes last either way."""
    if not sort:
        return rows
    key = keys[sort.key]
    known = sorted((row for row in rows if key(row) is not None), key=key, reverse=sort.descending)
    return [*known, *(row for row in rows if key(row) is None)]


def _has_part(row: LiveRow, part: str) -> bool:
    return any(part in folded(name) for name in (*names_of(row), row.username, row.project) if name)


def _quotas_of(row: LiveRow, now: Now) -> Collection[str]:
    return now.quotas_of_holders.get(row.id, ()) if isinstance(row, TaskRow) else row.quotas
