"""Follows a run or a pod until it has started or ended, from its own namespace alone."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from gpuledger.answers.live.owners import Owners
from gpuledger.answers.live.targets import Found, NoSuchPod, Wanted, find, listed, run_now, run_of
from gpuledger.answers.live.why import not_queued
from gpuledger.kube.api import Api
from gpuledger.kube.line import Line, read_line
from gpuledger.model import names
from gpuledger.model.engines import argo, job, jobset
from gpuledger.model.pods.endings import NotFromHere, endings_of, is_over
from gpuledger.model.pods.pod import Pod, PodReader

APPEAR_SECONDS = 10
"""A controller makes its pods a moment after `kubectl apply` has returned."""
QUIET_SECONDS = 60
"""Between two steps a run has no pod. Where no object tells that it is over, this long without one does."""
_ROUND_SECONDS = 1
_LISTING_SHARE = 0.1
_RUN_LABELS = (names.RUN, job.NAME, jobset.NAME, argo.WORKFLOW, "execution-id")


class Progress(NamedTuple):
    words: str
    has_started: bool
    has_ended: bool


class Follower:
    """Call `look` again after an error: it keeps what it has seen."""

    def __init__(self, api: Api, reader: PodReader, wanted: Wanted, found: list[Found], run_id: str | None) -> None:
        self._api, self._reader, self._run_id, self._first = api, reader, run_id, found[0].pod
        self._wanted = Wanted(self._first.namespace, None if run_id else self._first.name, run_id and wanted.run)
        # A Metaflow run, whose id is in no label, takes a list of the whole namespace.
        labels = (f"{key}={run_id}" for key in _RUN_LABELS if all(each.pod.labels.get(key) == run_id for each in found))
        self._selector = next(labels, "") if run_id else ""
        self._last, self._live_at, self._any_started = found, time.monotonic(), False
        self._has_gpus = any(_asks_for_gpus(each.pod) for each in found)

    async def look(self) -> Progress:
        found = await listed(self._api, self._reader, self._wanted, labelSelector=self._selector)
        found = [each for each in found if self._is_followed(each.pod)]
        self._last = found or self._last
        pods = [each.pod for each in found]
        live = [pod for pod in pods if not pod.ended]
        if live:
            self._live_at = time.monotonic()
        has_ended = not live and (not self._run_id or await self._is_over())
        # Other engines' first steps often need no GPU, and start at once.
        self._has_gpus |= any(map(_asks_for_gpus, pods))
        alike = not self._has_gpus and (has_ended or not self._run_id or self._first.task.engine == "job")
        awaited = [pod for pod in pods if alike or _asks_for_gpus(pod)]
        self._any_started |= any(map(has_started, awaited))
        states = {pod.life.state for pod in awaited if not pod.ended}
        line = await read_line(self._api) if any(pod.is_gated for pod in live) else Line()
        return Progress(self._words(found, line), "running" in states or (self._any_started and not states), has_ended)

    def _is_followed(self, pod: Pod) -> bool:
        return run_of(pod) == run_of(self._first) if self._run_id else pod.uid == self._first.uid

    async def _is_over(self) -> bool:
        owners, is_sure = Owners(self._api), True
        for pod, body in self._last:
            chain = await owners.chain(body)
            top = owners.bodies.get(chain[-1].uid)
            if isinstance(endings_of(pod, chain), NotFromHere) or chain[-1].uid in owners.forbidden:
                is_sure = False
            elif top and len(chain) > 1 and not is_over(top):
                return False
        return is_sure or time.monotonic() - self._live_at >= QUIET_SECONDS

    def _words(self, found: Sequence[Found], line: Line) -> str:
        if not found:
            return f"Run {self._run_id} has no pod." if self._run_id else "It is gone."
        queued = [each.pod for each in found if each.pod.life.state == "queued"]
        first = min(queued, key=lambda pod: (line.position(pod) or float("inf"), pod.name), default=None)
        troubled = next((each for each in found if each.pod.obstacle and not each.pod.ended), None)
        sentences = [str(run_now(self._run_id, [each.pod for each in found]))] if self._run_id else []
        if first:
            place = f", at position {position}" if (position := line.position(first)) else ""
            sentences += f"{first.name} is Queued{place}.", first.queued_message or ""
        elif troubled or not self._run_id:
            pod, body = troubled or found[0]
            sentences.append(f"{pod.name}: {not_queued(body)}")
        return " ".join(filter(None, sentences))


def _asks_for_gpus(pod: Pod) -> bool:
    return bool(pod.gpus or pod.claims)


def has_started(pod: Pod) -> bool:
    return pod.life.started_at is not None or pod.life.state in ("running", "succeeded")


async def follower_of(api: Api, reader: PodReader, wanted: Wanted, patience: float) -> Follower:
    async for _ in rounds(time.monotonic() + min(patience, APPEAR_SECONDS)):
        try:
            return Follower(api, reader, wanted, *await find(api, reader, wanted))
        except NoSuchPod as error:
            missing = error
    raise missing


async def rounds(until: float) -> AsyncIterator[None]:
    """At least one. The longer a look takes the API server, the later the next one comes."""
    while True:
        began_at = time.monotonic()
        yield
        if (now := time.monotonic()) >= until:
            return
        await asyncio.sleep(min(max(_ROUND_SECONDS, (now - began_at) / _LISTING_SHARE), 30, until - now))
