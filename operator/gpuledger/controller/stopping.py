import asyncio
from collections.abc import Collection
from typing import Any

_AGAIN_SECONDS = 2


async def stop(tasks: Collection[asyncio.Task[Any]]) -> list[object]:
    """Returns each one's result or exception. It insists, as `asyncio.wait_for` can swallow a cancellation on 3.11."""
    while running := [task for task in tasks if not task.done()]:
        for task in running:
            task.cancel()
        await asyncio.wait(running, timeout=_AGAIN_SECONDS)
    return list(await asyncio.gather(*tasks, return_exceptions=True))
