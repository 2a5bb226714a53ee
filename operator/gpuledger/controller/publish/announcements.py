"""One Event for each bump and manual release.

The command posts it, since no operator may be running. So does the operator, since the user may have no right to.
"""

from gpuledger.controller.problems import reported
from gpuledger.controller.slots import Slots, WorkQueue
from gpuledger.controller.watch.view import View
from gpuledger.kube.api import Api
from gpuledger.kube.events import ANNOUNCED, announce
from gpuledger.model.pods.actions import Action
from gpuledger.model.pods.pod import Pod

RECENT_SECONDS = 600
"""Kubernetes drops an Event after an hour, and a restart should not bring it back."""


class Announcer:
    def __init__(self, api: Api, view: View) -> None:
        self._api = api
        self._seen: dict[Action, set[str]] = {}
        """The UIDs of the pods that each recent action was seen on."""
        self._due: dict[str, list[tuple[Pod, Action]]] = {}
        self.writes = WorkQueue(self._write, Slots(1, each_namespace=1))
        view.on_pod.append(self._see)

    def _see(self, pod: Pod, _gone: bool) -> None:
        for action in pod.actions:
            is_due = action.kind in ANNOUNCED and self._is_recent(action)
            if is_due and pod.uid not in self._seen.setdefault(action, set()):
                self._seen[action].add(pod.uid)
                self._due.setdefault(pod.uid, []).append((pod, action))
                self.writes.add(pod.namespace, pod.uid)

    async def _write(self, uid: str) -> None:
        for pod, action in self._due.pop(uid):
            with reported("event"):
                await announce(self._api, pod, action)
        self._seen = {action: uids for action, uids in self._seen.items() if self._is_recent(action)}

    def _is_recent(self, action: Action) -> bool:
        return abs(self._api.clock.now() - action.at) < RECENT_SECONDS
