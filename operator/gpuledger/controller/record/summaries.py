"""Summarises each day once it is over, and again when its rows change. One replica at a time gets the work."""

import asyncio

from gpuledger.books.summaries import summarise_days
from gpuledger.controller.problems import report
from gpuledger.ledger.writer import Writer

LOOK_EVERY_SECONDS = 60
PAUSE_SECONDS = 1
DAY_SECONDS = 900
"""The longest that one day's summary may take."""


async def keep_summarised(writer: Writer) -> None:
    while True:
        await asyncio.sleep(LOOK_EVERY_SECONDS)
        await writer.migrated.wait()
        days = summarise_days(writer.database, deadline=DAY_SECONDS)  # In the cluster's turn it would hold up the rows.
        try:
            while await asyncio.to_thread(next, days, None):
                await asyncio.sleep(PAUSE_SECONDS)
        except Exception as error:  # Reports only get slower, which is no reason to stop the queue.
            report("ledger", f"Reports are slower while summaries are missing. {error}")
