"""Makes held pods show Queued and why, and takes that off pods that someone else released."""

import asyncio
import math
import time

from gpuledger.controller.leadership.leader import Leader
from gpuledger.controller.pace import Pace
from gpuledger.controller.problems import report
from gpuledger.controller.publish.events import Events
from gpuledger.controller.slots import Slots, WorkQueue
from gpuledger.controller.watch.view import View
from gpuledger.kube import patches
from gpuledger.kube.api import Api, ApiError, status_path
from gpuledger.model.pods.pod import Pod
from gpuledger.model.values import Json
from gpuledger.queue import Explainer

BURST_PAUSE_SECONDS = 0.15
"""While pods keep coming, marks leave the API server to those who are creating them."""
REWRITE_PAUSE_SECONDS = 0.02
"""A changed limit can outdate thousands of messages at once, and none of them is urgent."""
BY_HAND_SECONDS = 2
"""`gpuledger release` clears the mark and then the gate. A new mark in between would make the second write fail."""
FAILURE_PAUSE_SECONDS = 0.25
SWEEP_PAUSE_SECONDS = 0.5
_SWEPT_AT_ONCE = 200
_SWEEP_SHARE = 0.01


class Marker:
    def __init__(self, api: Api, view: View, leader: Leader, events: Events, *, keep_gated_reason: bool) -> None:
        self._api = api
        self._view = view
        self._leader = leader
        self._events = events
        self._keep_gated_reason = keep_gated_reason
        self.first_marks = WorkQueue(self._mark_first, Slots(2, each_namespace=2))
        self.rewrites = WorkQueue(self._rewrite, Slots(1, each_namespace=1))
        self._arrivals = 0
        self._written: dict[str, int] = {}
        """The version that each mark was written on, until the watch shows a later one."""
        view.on_pod.append(self._see)

    async def keep_sweeping(self) -> None:
        """Finds outdated messages, and whatever a failed write or an earlier leader left undone."""
        pace = Pace(_SWEEP_SHARE)
        while True:
            await asyncio.sleep(SWEEP_PAUSE_SECONDS)
            uids = list(self._view.pods.by_uid) if self._leader.active else []
            async for batch in pace.batches(uids, _SWEPT_AT_ONCE):
                if self._leader.active:
                    self._sweep(batch)

    def _see(self, pod: Pod, gone: bool) -> None:
        self._written.pop(pod.uid, None)
        if gone or (not pod.is_gated and pod.queued_message is None):
            self.first_marks.discard(pod.namespace, pod.uid)
            self.rewrites.discard(pod.namespace, pod.uid)
        elif self._leader.leads and not self._view.pods.assumed_release(pod.uid) and _is_urgent(pod):
            self._arrivals += 1
            self.first_marks.add(pod.namespace, pod.uid)

    def _sweep(self, uids: list[str]) -> None:
        explainer = self._view.queue.explain()
        for pod in filter(None, map(self._view.pods.by_uid.get, uids)):
            if not self.first_marks.has(pod.namespace, pod.uid) and _is_wrong(pod, explainer):
                (self.first_marks if _is_urgent(pod) else self.rewrites).add(pod.namespace, pod.uid)

    async def _mark_first(self, uid: str) -> None:
        arrivals = self._arrivals
        if await self._correct(uid) and arrivals != self._arrivals:
            await asyncio.sleep(BURST_PAUSE_SECONDS)

    async def _rewrite(self, uid: str) -> None:
        if await self._correct(uid):
            await asyncio.sleep(REWRITE_PAUSE_SECONDS)

    async def _correct(self, uid: str) -> bool:
        """Returns whether there was anything to write."""
        pod = self._view.pods.by_uid.get(uid)
        if not (pod and self._leader.active and self._written.get(uid) != pod.version):
            return False
        explainer = self._view.queue.explain()
        is_being_released = time.monotonic() - self._view.pods.unmarked_at.get(uid, -math.inf) < BY_HAND_SECONDS
        if is_being_released or not _is_wrong(pod, explainer):
            return False
        if pod.is_gated:
            wait = explainer.verdict(uid).waits[0]
            message, quota = explainer.message(uid, wait), wait.account and wait.account.quota
            mark = patches.mark(pod, message, wait.reason, quota, keep_gated_reason=self._keep_gated_reason)
            if await self._write(pod, mark):
                self._events.add_wait(pod, message)
        else:
            await self._write(pod, patches.unmark(pod))
        return True

    async def _write(self, pod: Pod, patch: Json) -> bool:
        """False if it failed. The pod's next event, or the next sweep, then brings it back here."""
        self._written[pod.uid] = pod.version
        try:
            await self._api.patch(status_path(pod.namespace, pod.name), patch)
        except ApiError as error:
            self._written.pop(pod.uid, None)
            if error.status not in (404, 409):
                report("mark", f"{pod.namespace}/{pod.name}: {error}")
                await asyncio.sleep(FAILURE_PAUSE_SECONDS)
            return False
        return True


def _is_wrong(pod: Pod, explainer: Explainer) -> bool:
    if not pod.is_gated:
        return pod.queued_message is not None
    waits = explainer.verdict(pod.uid).lasting
    is_shown = (pod.queued_reason and explainer.message(pod.uid, wait) == pod.queued_message for wait in waits)
    return bool(waits) and (bool(pod.nominated) or not any(is_shown))


def _is_urgent(pod: Pod) -> bool:
    """It shows no reason, one that another controller can outdate, or a mark that should be gone."""
    return not pod.is_gated or pod.queued_message is None or bool(pod.other_gates)
