"""What keeps the operator's exit from hanging."""

import asyncio
import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future
from typing import Any, TypeVar

Result = TypeVar("Result")

_AGAIN_SECONDS = 2


async def stop(tasks: Collection[asyncio.Task[Any]]) -> list[object]:
    """Returns each one's result or exception. It insists, as `asyncio.wait_for` can swallow a cancellation on 3.11."""
    while running := [task for task in tasks if not task.done()]:
        for task in running:
            task.cancel()
        await asyncio.wait(running, timeout=_AGAIN_SECONDS)
    return list(await asyncio.gather(*tasks, return_exceptions=True))


async def in_daemon_thread(work: Callable[[], Result]) -> Result:
    """A server that hangs then holds up neither the shared threads nor our exit."""
    future: Future[Result] = Future()
    future.set_running_or_notify_cancel()

    def settle() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=settle, daemon=True).start()
    return await asyncio.wrap_future(future)
