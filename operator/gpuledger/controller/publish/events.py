"""Events on pods. They are the least urgent write, so they are paced."""

import asyncio
import itertools

from gpuledger.controller.problems import reported
from gpuledger.controller.slots import Slots, WorkQueue
from gpuledger.controller.watch.view import View
from gpuledger.kube.api import NAMESPACES, Api
from gpuledger.kube.events import pod_event
from gpuledger.model import engines, names
from gpuledger.model.pods.pod import Pod
from gpuledger.model.values import Json, shared

PAUSE_SECONDS = 0.05
PAUSE_BESIDE_RELEASES_SECONDS = 0.5
MAX_NOTES = 10_000


class Events:
    def __init__(self, api: Api, view: View) -> None:
        self._api = api
        self._pods = view.pods
        self._waits: dict[str, str] = {}
        self._notes: dict[str, Json] = {}
        self._numbers = itertools.count()
        self.waits = WorkQueue(self._write_wait, Slots(1, each_namespace=1))
        self.notes = WorkQueue(self._write_note, Slots(1, each_namespace=1))

    def add_wait(self, pod: Pod, message: str) -> None:
        """Only the latest reason is written, and none once the pod is released."""
        self._waits[pod.uid] = shared(message)
        self.waits.add(pod.namespace, pod.uid, first=engines.shows_only_events(pod.labels))

    def note(self, pod: Pod, reason: str, message: str, *, warning: bool = True) -> None:
        """It is written even if the pod is gone by then, and waits for no backlog of `Queued` Events."""
        if len(self._notes) < MAX_NOTES:
            key = str(next(self._numbers))
            self._notes[key] = pod_event(pod, reason, message, self._api.clock.now(), warning=warning)
            self.notes.add(pod.namespace, key, first=warning)

    async def _write_wait(self, uid: str) -> None:
        message = self._waits.pop(uid)
        if (pod := self._pods.by_uid.get(uid)) and pod.is_gated:
            await self._post(pod_event(pod, names.QUEUED, message, self._api.clock.now()))
            if self._pods.is_releasing:
                await asyncio.sleep(PAUSE_BESIDE_RELEASES_SECONDS)

    async def _write_note(self, key: str) -> None:
        await self._post(self._notes.pop(key))

    async def _post(self, event: Json) -> None:
        with reported("event"):
            await self._api.request("POST", f"{NAMESPACES}/{event['involvedObject']['namespace']}/events", event)
        await asyncio.sleep(PAUSE_SECONDS)
