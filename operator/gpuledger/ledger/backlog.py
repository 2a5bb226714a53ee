"""What waits in memory to be written, for one kind of object."""

from collections.abc import Callable, Hashable, Sequence
from typing import Generic, TypeVar

from sqlalchemy import Connection

from gpuledger.ledger.coverage import Census, Checkpoint, Gap
from gpuledger.ledger.machines import write_nodes
from gpuledger.ledger.placements import write_placements
from gpuledger.ledger.rows import NodeSighting, Placement, Source, combined

Row = TypeVar("Row")


class Backlog(Generic[Row]):
    """Rows leave only once they are written, so a failed write has nothing to put back."""

    def __init__(
        self,
        resource: str,
        capacity: int,
        key: Callable[[Row], Hashable],
        combine: Callable[[Row, Row], Row],
        write: Callable[[Connection, Source, Sequence[Row]], None],
    ) -> None:
        self.resource = resource
        self.capacity = capacity
        self.write = write
        self._key = key
        self._combine = combine
        self.rows: dict[Hashable, Row] = {}
        self.checkpoint: Checkpoint | None = None
        """Behind every event that has been added."""
        self.gaps: list[Gap] = []
        self.censuses: list[Census] = []
        self.overflow: Gap | None = None
        self.needs_listing = 0
        """How often rows have gone missing since all objects were last listed."""
        self.dropped = 0
        self.written = 0
        self.gaps_written = 0

    @property
    def full(self) -> bool:
        return len(self.rows) >= self.capacity

    def add(self, row: Row, now: float) -> None:
        key = self._key(row)
        if key in self.rows:
            self.rows[key] = self._combine(self.rows[key], row)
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
            if self.rows.get(key := self._key(row)) is row:
                del self.rows[key]


def pod_backlog(capacity: int) -> Backlog[Placement]:
    return Backlog("pods", capacity, lambda row: row.id, combined, write_placements)


def node_backlog(capacity: int) -> Backlog[NodeSighting]:
    return Backlog("nodes", capacity, lambda row: (row.id, row.version), lambda first, _: first, write_nodes)
