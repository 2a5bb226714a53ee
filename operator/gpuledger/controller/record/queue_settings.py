"""Records the flags that change the queue's decisions. Only the leader's count."""

import asyncio
from collections.abc import Callable

from gpuledger.controller.problems import reported
from gpuledger.controller.settings import Settings
from gpuledger.ledger.history import QueueSettings, write_settings
from gpuledger.ledger.writer import Writer

LOOK_EVERY_SECONDS = 1


async def keep_settings_recorded(writer: Writer, settings: Settings, leads: Callable[[], bool]) -> None:
    decisive = QueueSettings(settings.reserve_after, settings.record_only)
    leading_since: float | None = None
    written_at_setback: int | None = None
    while True:
        if not leads():
            leading_since = written_at_setback = None
        else:
            leading_since = leading_since or writer.clock.now()
            if writer.migrated.is_set() and written_at_setback != (setbacks := writer.setbacks):
                with reported("ledger"):
                    await writer.transact(write_settings, decisive, leading_since)
                    written_at_setback = setbacks
        await asyncio.sleep(LOOK_EVERY_SECONDS)
