"""The time from deleting a GPU's holder to seeing the next pod released on a watch."""

import asyncio
import time
from collections import deque
from contextlib import asynccontextmanager
from typing import NamedTuple

import uvloop

from gpuledger.kube.api import Api, pod_path
from gpuledger.kube.credentials import Credentials
from gpuledger.kube.gate import let_go, remove_gate
from gpuledger.model.pods.charge import Charge
from gpuledger.model.pods.pod import PodReader
from gpuledger.model.values import version_of

PAUSE_SECONDS = 0.1
"""Between handoffs, so that the scheduler has bound the last pod."""
TURNS = 10
SETTLE_SECONDS = 1.5
"""After the operator's turn, so that its rows, statuses and Events do not slow the floor."""


class Compared(NamedTuple):
    ours: list[float]
    floor: list[float]
    two_calls: list[float]
    rewritten: int
    """Pods that the operator wrote to meanwhile, and that still wait."""


def handoffs(cluster, more, *, by_hand=None, begin=lambda: None):
    """Samples while `more(count)`, and returns the seconds. See `_Backlog.hand_off`."""

    async def sample():
        seconds = []
        async with _watched(cluster) as backlog:
            while more(len(seconds)):
                seconds.append(await backlog.hand_off(by_hand, begin))
        return seconds

    return uvloop.run(sample())


def handoffs_in_turns(cluster, bare_cluster, samples):
    """A machine's speed drifts by more than the margin of a target, so the operator and the floor take turns."""

    async def sample():
        ours, floor, two_calls = [], [], []
        async with _watched(cluster) as backlog, _watched(bare_cluster) as bare:
            for _ in range(TURNS):
                ours += [await backlog.hand_off() for _ in range(samples // TURNS)]
                await asyncio.sleep(SETTLE_SECONDS)
                for _ in range(samples // TURNS):
                    floor.append(await bare.hand_off(let_go))
                    two_calls.append(await bare.hand_off(remove_gate))
            return Compared(ours, floor, two_calls, len(backlog.written & backlog.waiting.keys()))

    return uvloop.run(sample())


class _Backlog:
    """The pods of the namespace "team"."""

    def __init__(self, api):
        self._api, self._holders, self._released = api, deque(), asyncio.Queue()
        self.waiting, self.written = {}, set()

    async def hand_off(self, by_hand=None, begin=lambda: None):
        """Its time starts with `begin()`. For a floor, this client releases the pod itself, with `by_hand`."""
        await asyncio.sleep(PAUSE_SECONDS)
        started_at = time.perf_counter()
        begin()
        holder = pod_path("team", self._holders.popleft())
        await self._api.request("DELETE", holder, {"gracePeriodSeconds": 0}, timeout=60)
        if by_hand:
            pod = next(iter(self.waiting.values()))
            await by_hand(self._api, pod, Charge("p", uid=pod.uid))
        name, seen_at = await asyncio.wait_for(self._released.get(), 120)
        assert self._released.empty(), "one freed GPU released two pods"
        self._holders.append(name)
        return seen_at - started_at

    async def read(self):
        """Returns the list's version."""
        reader = PodReader()
        async for page in self._api.pages(pod_path("team")):
            for pod in map(reader.read, page["items"]):
                if pod.is_gated:
                    self.waiting[pod.name] = pod
                else:
                    self._holders.append(pod.name)
        return version_of(page)

    async def watch(self, version):
        while True:
            async for kind, body in self._api.watch(pod_path("team"), version, seconds=600):
                version, name = version_of(body), body["metadata"].get("name")
                if kind == "MODIFIED":
                    self.written.add(name)
                    if not body["spec"].get("schedulingGates") and self.waiting.pop(name, None):
                        self._released.put_nowait((name, time.perf_counter()))


@asynccontextmanager
async def _watched(cluster):
    async with Api(Credentials(cluster.plane.kubeconfig)) as api:
        backlog = _Backlog(api)
        watcher = asyncio.create_task(backlog.watch(await backlog.read()))
        try:
            yield backlog
        finally:
            watcher.cancel()
