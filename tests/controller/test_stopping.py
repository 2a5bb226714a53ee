"""The operator's loops all end when it is told to stop."""

import asyncio
from contextlib import suppress

from gpuledger.controller.health.tasks import Tasks


def test_a_loop_that_swallows_its_cancellation_is_stopped_all_the_same():
    async def deaf_once():
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        await asyncio.Event().wait()

    async def start_and_stop():
        tasks = Tasks(on_death=lambda: None)
        tasks.start("deaf", deaf_once())
        await asyncio.sleep(0)
        stopped, _ = await asyncio.wait([asyncio.create_task(tasks.stop())], timeout=20)
        return len(stopped), tasks.dead

    assert asyncio.run(start_and_stop()) == (1, [])
