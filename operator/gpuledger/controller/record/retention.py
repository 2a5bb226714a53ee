"""Applies the retention period."""

import asyncio

from gpuledger.controller.problems import reported
from gpuledger.ledger.retention import delete_some_before
from gpuledger.ledger.writer import Writer

PAUSE_SECONDS = 0.2
MAX_IDLE_SECONDS = 600


async def keep_pruned(writer: Writer, retention: float) -> None:
    while True:
        await writer.migrated.wait()
        with reported("ledger"):
            while await writer.transact(delete_some_before, max(writer.clock.now() - retention, 0)):
                await asyncio.sleep(PAUSE_SECONDS)
        await asyncio.sleep(min(retention, MAX_IDLE_SECONDS))
