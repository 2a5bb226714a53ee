"""What waits in memory to be written, for one kind of object."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Generic, TypeVar

from sqlalchemy import Connection

from gpuledger.ledger.coverage import Checkpoint, Gap, Listing, Resource
from gpuledger.ledger.history import NodeRow, State, write_node_rows, write_quotas
from gpuledger.ledger.placements import write_placements
from gpuledger.ledger.rows import Placement, Source, combined

Row = TypeVar("Row")

QUOTA_CAPACITY = 100_000


@dataclass(eq=False)
class Backlog(Generic[Row]):
    """Rows leave only once they are written, so a failed write has nothing to put back."""

    resource: Resource
    capacity: int
    write: Callable[[Connection, Source, Sequence[Row]], None]
    key: Callable[[Row], Hashable]
    unfinished_id: Callable[[Row], str | None]
    """The id of a row's object, unless that has ended."""
    combine: Callable[[Row, Row], Row] = lambda first, _: first
    rows: dict[Hashable, Row] = field(default_factory=dict)
    checkpoint: Checkpoint | None = None
    """Behind every event that has been added."""
    setbacks_mended: int = 0
    """Nothing is vouched for while this is behind the writer's count of the times that the database went back."""
    gaps: list[Gap] = field(default_factory=list)
    listings: list[Listing] = field(default_factory=list)
    overflow: Gap | None = None
    needs_listing: int = 0
    """How often rows have gone missing since all objects were last listed."""
    dropped: int = 0
    written: int = 0
    gaps_written: int = 0

    @property
    def full(self) -> bool:
        return len(self.rows) >= self.capacity

    def add(self, row: Row, now: float) -> None:
        key = self.key(row)
        if key in self.rows:
            self.rows[key] = self.combine(self.rows[key], row)
        elif not self.full:
            self.rows[key] = row
        else:
            so_far = self.overflow or Gap("buffer-full", now, now)
            self.overflow = so_far._replace(ended_at=now, dropped_rows=(so_far.dropped_rows or 0) + 1)
            self.dropped += 1
            self.needs_listing += 1

    def forget(self, rows: Sequence[Row]) -> None:
        """A row that changed while it was being written stays."""
        for row in rows:
            if self.rows.get(key := self.key(row)) is row:
                del self.rows[key]


def pod_backlog(capacity: int) -> Backlog[Placement]:
    def unfinished_id(row: Placement) -> str | None:
        return row.id if row.final_version is None else None

    return Backlog("pods", capacity, write_placements, attrgetter("id"), unfinished_id, combined)


def node_backlog(capacity: int) -> Backlog[NodeRow]:
    key = attrgetter("sighting.id", "sighting.version")
    return Backlog("nodes", capacity, write_node_rows, key, attrgetter("sighting.id"))


def quota_backlog() -> Backlog[State]:
    return Backlog("gpuquotas", QUOTA_CAPACITY, write_quotas, attrgetter("id", "version"), attrgetter("id"))
