"""Summarises each day once it is over, and again when its rows change. One replica at a time gets the work."""

import asyncio

from gpuledger.books.summaries import summarise_a_day
from gpuledger.controller.problems import report
from gpuledger.ledger.writer import Writer

LOOK_EVERY_SECONDS = 60
PAUSE_SECONDS = 1
DAY_SECONDS = 900
"""The longest that one day's summary may take."""


async def keep_summarised(writer: Writer) -> None:
    def summarise() -> bool:
        # Not in the cluster's turn, which would hold up the rows.
        with writer.database.transaction(deadline=DAY_SECONDS) as connection:
            return summarise_a_day(connection) is not None

    while True:
        await asyncio.sleep(LOOK_EVERY_SECONDS)
        await writer.migrated.wait()
        try:
            while await asyncio.to_thread(summarise):
                await asyncio.sleep(PAUSE_SECONDS)
        except Exception as error:  # Reports only get slower, which is no reason to stop the queue.
            report("ledger", f"A day could not be summarised: {error}")
