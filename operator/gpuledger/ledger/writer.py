"""Moves rows from memory to Postgres in batches. The database is used only from threads, so it delays nothing else."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from sqlalchemy import Connection

from gpuledger.ledger import coverage
from gpuledger.ledger.backlog import Backlog, Row, node_backlog, pod_backlog
from gpuledger.ledger.database import Database, DatabaseError
from gpuledger.ledger.placements import take_turn
from gpuledger.ledger.rows import Source
from gpuledger.ledger.schema import migrate

log = logging.getLogger(__name__)
Result = TypeVar("Result")

BATCH_ROWS = 500
FLUSH_SECONDS = 0.25
CHECKPOINT_SECONDS = 2
RETRY_SECONDS = 1
TRANSACTION_SECONDS = 20
MIGRATION_SECONDS = 3600


class Writer:
    def __init__(self, database: Database, source: Source, capacity: int, report: Callable[[Exception], None]) -> None:
        self.database = database
        self.source = source
        self.pods = pod_backlog(capacity)
        self.nodes = node_backlog(capacity)
        self.backlogs: tuple[Backlog[Any], ...] = (self.nodes, self.pods)
        self.migrated = asyncio.Event()
        self.flushed_at = time.monotonic()
        """Everything seen before this is in the database."""
        self._report = report

    async def run(self) -> None:
        while True:
            try:
                if self._has_work() or not self.migrated.is_set():
                    await self.flush()
                await asyncio.sleep(FLUSH_SECONDS)
            except DatabaseError as error:
                self._report(error)
                self.migrated.clear()  # What comes back may be a new, empty database.
                await asyncio.sleep(RETRY_SECONDS)

    async def flush(self) -> None:
        started_at = time.monotonic()
        if not self.migrated.is_set():
            await self._migrate()
        for backlog in self.backlogs:
            await self._flush(backlog)
        self.flushed_at = started_at

    async def transact(self, work: Callable[[Connection], Result]) -> Result:
        def in_thread() -> Result:
            with self.database.transaction(deadline=TRANSACTION_SECONDS) as connection:
                take_turn(connection, self.source)
                return work(connection)

        return await asyncio.to_thread(in_thread)

    def _has_work(self) -> bool:
        due = time.monotonic() - self.flushed_at > CHECKPOINT_SECONDS
        return due or any(backlog.rows or backlog.gaps or backlog.censuses for backlog in self.backlogs)

    async def _migrate(self) -> None:
        # A migration may be long, so a server that hangs is found out by a short transaction first.
        await self.transact(lambda _: None)
        result = await asyncio.to_thread(migrate, self.database, deadline=MIGRATION_SECONDS)
        newer = " It is from a later release, and is left as it is." if result.newer else ""
        log.info("Recording to Postgres at %s, schema %s.%s", self.database, result.after, newer)
        for backlog in self.backlogs:
            if result.before is None and backlog.written:  # What was written before is not in this database.
                backlog.needs_listing += 1
        self.migrated.set()

    async def _flush(self, backlog: Backlog[Row]) -> None:
        # Taken together, so that the checkpoint lies behind every row that comes later.
        keys, checkpoint, censuses = list(backlog.rows), backlog.checkpoint, list(backlog.censuses)
        for start in range(0, len(keys), BATCH_ROWS):
            await self._write(backlog, [backlog.rows[key] for key in keys[start : start + BATCH_ROWS]])
        if backlog.overflow:
            backlog.gaps.append(backlog.overflow)
            backlog.overflow = None
        gaps = list(backlog.gaps)

        def account(connection: Connection) -> None:
            for gap in gaps:
                coverage.write_gap(connection, self.source, backlog.resource, gap)
            for census in censuses:
                coverage.close_vanished(connection, self.source, backlog.resource, census)
            if checkpoint:
                coverage.write_checkpoint(connection, self.source, backlog.resource, checkpoint)

        await self.transact(account)
        del backlog.gaps[: len(gaps)], backlog.censuses[: len(censuses)]
        backlog.gaps_written += len(gaps)
        for gap in gaps:
            log.warning("The record of %s has a gap (%s): see gpuledger.coverage_gaps.", backlog.resource, gap.reason)

    async def _write(self, backlog: Backlog[Row], rows: Sequence[Row]) -> None:
        try:
            await self.transact(lambda connection: backlog.write(connection, self.source, rows))
            backlog.written += len(rows)
        except DatabaseError as error:
            if not error.caused_by_row:
                raise
            if half := len(rows) // 2:
                await self._write(backlog, rows[:half])
                await self._write(backlog, rows[half:])
                return
            self._report(error)
            backlog.dropped += 1
            backlog.gaps.append(coverage.Gap("row-refused", now := time.time(), now, 1))
        backlog.forget(rows)
