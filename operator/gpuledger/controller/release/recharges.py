"""Writes the charges that the queue has changed on released pods: a spent booking, or an eviction called off."""

import asyncio

from gpuledger.controller.leadership.leader import Leader
from gpuledger.controller.problems import report
from gpuledger.controller.slots import Slots, WorkQueue
from gpuledger.controller.watch.view import TICK_SECONDS, View
from gpuledger.kube import patches
from gpuledger.kube.api import Api, ApiError, pod_path


class Recharger:
    def __init__(self, api: Api, view: View, leader: Leader) -> None:
        self._api = api
        self._pods = view.pods
        self._leader = leader
        self.writes = WorkQueue(self._write, Slots(2, each_namespace=2))

    async def run(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            for uid in self._pods.awaiting_charges() if self._leader.active else ():
                if self._pods.charge_to_write(uid) and not self.writes.is_working_on(uid):
                    self.writes.add(self._pods.by_uid[uid].namespace, uid)

    async def _write(self, uid: str) -> None:
        if self._leader.active and (charge := self._pods.charge_to_write(uid)):
            pod = self._pods.by_uid[uid]
            patch = patches.recharge(pod, charge)
            patch["metadata"]["resourceVersion"] = str(pod.version)  # Or a slow one could erase a later intent.
            try:
                await self._api.patch(pod_path(pod.namespace, pod.name), patch)
            except ApiError as error:
                if error.status != 409:
                    report("release", f"{pod.namespace}/{pod.name}: {error}")
                await asyncio.sleep(TICK_SECONDS)
