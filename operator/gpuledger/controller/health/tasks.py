import asyncio
import logging
from collections.abc import Callable, Coroutine
from typing import Any

from gpuledger.controller.problems import report
from gpuledger.controller.stopping import stop

log = logging.getLogger(__name__)


class Tasks:
    """The operator's background loops. None should ever end, so one that does fails the liveness probe."""

    def __init__(self, on_death: Callable[[], None]) -> None:
        self._on_death = on_death
        self._tasks: list[asyncio.Task[None]] = []
        self.dead: list[str] = []

    def start(self, name: str, loop: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(loop, name=name)
        task.add_done_callback(self._ended)
        self._tasks.append(task)

    def cancel(self, name: str) -> None:
        for task in self._tasks:
            if task.get_name() == name:
                task.cancel()

    async def stop(self) -> None:
        await stop(self._tasks)

    def _ended(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled():
            self.dead.append(task.get_name())
            report("task", f"The {task.get_name()} task has stopped, so /healthz fails until a restart.")
            log.error("It stopped here:", exc_info=task.exception())
            self._on_death()
