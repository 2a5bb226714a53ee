"""Moves rows from memory to Postgres in batches. The database is used only from threads, so it delays nothing else."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, TypeVarTuple

from sqlalchemy import Connection, func, select

from gpuledger.ledger import coverage
from gpuledger.ledger.backlog import Backlog, Row, node_backlog, pod_backlog, quota_backlog
from gpuledger.ledger.clock import Clock
from gpuledger.ledger.database import Database, DatabaseError
from gpuledger.ledger.placements import take_turn
from gpuledger.ledger.receipts import Receipts, delete_old_receipts, record_id
from gpuledger.ledger.rows import Source
from gpuledger.ledger.schema import migrate

log = logging.getLogger(__name__)
Result = TypeVar("Result")
Rest = TypeVarTuple("Rest")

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
        """Those that the metrics count: tasks and their machines."""
        self.quotas = quota_backlog()
        self.clock = Clock()
        self.setbacks = 0
        """How often the database was found to have lost what it had committed."""
        self.emptied = False
        """At the last setback, it had lost the whole record."""
        self.inherited_since: float | None = None
        """Where the record that this process found in the database began."""
        self.migrated = asyncio.Event()
        self.flushed_at = time.monotonic()
        """Everything seen before this is in the database."""
        self._checkpointed_at = self.flushed_at
        self._report = report
        self._receipts = Receipts()
        self._one_at_a_time = threading.Lock()
        self._has_connected = False
        self._known_records: set[str] = set()

    async def run(self) -> None:
        while True:
            try:
                is_due = time.monotonic() - self._checkpointed_at > CHECKPOINT_SECONDS or not self.migrated.is_set()
                if is_due or self._has_work():
                    await self.flush(checkpoints=is_due)
                await asyncio.sleep(FLUSH_SECONDS)
            except DatabaseError as error:
                self._report(error)
                self.migrated.clear()  # What comes back may be a new, empty database.
                await asyncio.sleep(RETRY_SECONDS)

    async def flush(self, *, checkpoints: bool = True) -> None:
        """Each checkpoint is a transaction of its own, so a busy writer leaves them out of most rounds."""
        started_at = time.monotonic()
        if not self.migrated.is_set():
            await self._migrate()
        for backlog in (*self.backlogs, self.quotas):
            await self._flush(backlog, with_checkpoint=checkpoints)
        self.flushed_at = started_at
        if checkpoints:
            self._checkpointed_at = started_at

    async def transact(self, work: Callable[[Connection, Source, *Rest], Result], *arguments: *Rest) -> Result:
        """Runs `work` in the cluster's turn. By then, `setbacks` counts a database that has gone back."""
        return await asyncio.to_thread(self._transact, lambda connection: work(connection, self.source, *arguments))

    def _transact(self, work: Callable[[Connection], Result]) -> Result:
        with self._one_at_a_time:
            with self.database.transaction(deadline=TRANSACTION_SECONDS) as connection:
                take_turn(connection, self.source)
                asked_at = time.monotonic()
                reading = connection.execute(select(func.clock_timestamp())).scalar_one()
                self.clock.note_postgres(reading.timestamp(), asked_at)
                record = None
                if self._receipts.any_missing(connection):
                    record = record_id(connection, self.source)
                    self.emptied = record not in self._known_records
                    self.setbacks += 1
                    log.warning("Postgres at %s has lost rows that it had taken. Recording them again.", self.database)
                self._receipts.leave(connection)
                result = work(connection)
            self._receipts.note_commit()
            if record:
                self._known_records.add(record)
            return result

    def _has_work(self) -> bool:
        return any(backlog.rows or backlog.gaps or backlog.listings for backlog in (*self.backlogs, self.quotas))

    async def _migrate(self) -> None:
        result = await asyncio.to_thread(migrate, self.database, deadline=MIGRATION_SECONDS)
        newer = " It is from a later release, and is left as it is." if result.newer else ""
        log.info("Recording to Postgres at %s, schema %s.%s", self.database, result.after, newer)
        if not self._has_connected:
            await self.transact(lambda connection, _: delete_old_receipts(connection))
            self.inherited_since = await self.transact(coverage.first_record)
            self._known_records.add(await self.transact(record_id))
            self._has_connected = True
        self.migrated.set()

    async def _flush(self, backlog: Backlog[Row], *, with_checkpoint: bool) -> None:
        # Taken together, so that the checkpoint lies behind every row that comes later.
        keys, checkpoint, listings = list(backlog.rows), backlog.checkpoint, list(backlog.listings)
        setbacks = backlog.setbacks_mended
        for start in range(0, len(keys), BATCH_ROWS):
            await self._write(backlog, [backlog.rows[key] for key in keys[start : start + BATCH_ROWS]])
        if backlog.overflow:
            backlog.gaps.append(backlog.overflow)
            backlog.overflow = None
        gaps = list(backlog.gaps)
        if not (with_checkpoint or gaps or listings):
            return

        def account(connection: Connection, source: Source) -> None:
            for gap in gaps:
                coverage.write_gap(connection, source, backlog.resource, gap)
            if setbacks != self.setbacks:
                return  # The checkpoint and the listings speak for rows that this database no longer has.
            for listing in listings:
                coverage.close_vanished(connection, source, backlog.resource, listing)
            if checkpoint:
                coverage.write_checkpoint(connection, source, backlog.resource, checkpoint)

        await self.transact(account)
        del backlog.gaps[: len(gaps)], backlog.listings[: len(listings)]
        backlog.gaps_written += len(gaps)
        for gap in gaps:
            log.warning("The record of %s has a gap (%s): see gpuledger.coverage_gaps.", backlog.resource, gap.reason)

    async def _write(self, backlog: Backlog[Row], rows: Sequence[Row]) -> None:
        try:
            await self.transact(backlog.write, rows)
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
            backlog.gaps.append(coverage.Gap("row-refused", now := self.clock.now(), now, 1))
        backlog.forget(rows)
