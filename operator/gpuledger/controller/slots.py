"""Shares the operator's writes among namespaces. A webhook that hangs in one must slow no other."""

import asyncio
from collections import Counter, OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager
from weakref import WeakValueDictionary

PATIENCE_SECONDS = 0.25


class Slots:
    """Bounds the writes under way. One that takes long gives its shared slot back, and keeps only its namespace's."""

    def __init__(self, shared: int, each_namespace: int) -> None:
        self.each_namespace = each_namespace
        self._shared = asyncio.Semaphore(shared)
        self._own: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    @asynccontextmanager
    async def take(self, namespace: str) -> AsyncIterator[None]:
        async with self._own.setdefault(namespace, asyncio.Semaphore(self.each_namespace)):
            await self._shared.acquire()
            with ExitStack() as shared_slot:  # Closing it a second time gives nothing back.
                shared_slot.callback(self._shared.release)
                patience = asyncio.get_running_loop().call_later(PATIENCE_SECONDS, shared_slot.close)
                shared_slot.callback(patience.cancel)
                yield


class WorkQueue:
    """Pods that need some write, in a line for each namespace. A pod is in line at most once."""

    def __init__(self, work: Callable[[str], Awaitable[None]], slots: Slots) -> None:
        self._work = work
        self._slots = slots
        self._lines: dict[str, OrderedDict[str, None]] = {}
        self._in_hand: set[str] = set()
        self._workers: Counter[str] = Counter()
        self._wanted_in: asyncio.Queue[str] = asyncio.Queue()

    def add(self, namespace: str, uid: str, *, first: bool = False) -> None:
        line = self._lines.setdefault(namespace, OrderedDict())
        line[uid] = None
        if first:
            line.move_to_end(uid, last=False)
        if self._workers[namespace] < self._slots.each_namespace:
            self._workers[namespace] += 1
            self._wanted_in.put_nowait(namespace)

    def is_working_on(self, uid: str) -> bool:
        return uid in self._in_hand

    def has(self, namespace: str, uid: str) -> bool:
        """In line, or being worked on."""
        return uid in self._in_hand or uid in self._lines.get(namespace, ())

    def discard(self, namespace: str, uid: str) -> None:
        if namespace in self._lines:
            self._lines[namespace].pop(uid, None)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as workers:
            while True:
                workers.create_task(self._work_off(await self._wanted_in.get()))

    async def _work_off(self, namespace: str) -> None:
        line = self._lines[namespace]
        while line:
            async with self._slots.take(namespace):
                if line:
                    uid, _ = line.popitem(last=False)
                    self._in_hand.add(uid)
                    await self._work(uid)
                    self._in_hand.discard(uid)
            await asyncio.sleep(0)  # Releases go first.
        self._workers[namespace] -= 1
        if not self._workers[namespace]:
            del self._workers[namespace], self._lines[namespace]
