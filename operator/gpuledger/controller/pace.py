"""Keeps background work to a share of the time. Otherwise a release would wait for it at each of its many awaits."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager


class Pace:
    def __init__(self, share: float, clock: Callable[[], float] = time.thread_time) -> None:
        self._share = share
        self._clock = clock
        self.owed = 0.0
        """The seconds of the next rest."""

    @contextmanager
    def working(self) -> Iterator[None]:
        """Await nothing in it, or the work of others would count too."""
        began_at = self._clock()
        yield
        self.owed += (self._clock() - began_at) / self._share

    async def rest(self, at_least: float = 0) -> None:
        seconds, self.owed = max(self.owed, at_least), 0
        await asyncio.sleep(seconds)

    async def batches(self, uids: list[str], size: int) -> AsyncIterator[list[str]]:
        """Rests after the caller's work on each."""
        for start in range(0, len(uids), size):
            with self.working():
                yield uids[start : start + size]
            await self.rest()
