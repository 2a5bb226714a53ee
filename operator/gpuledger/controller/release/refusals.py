"""Keeps pods out of line while their release is refused, and lets each back once a dry run of it succeeds.

A dry run takes no GPUs. So however long a third party's webhook stays broken, its pods hold up nobody else's.
"""

import asyncio
import time
from typing import NamedTuple

from gpuledger.controller.leadership.leader import Leader
from gpuledger.controller.problems import report
from gpuledger.controller.slots import Slots, WorkQueue
from gpuledger.controller.watch.view import TICK_SECONDS, View
from gpuledger.kube.api import Api, ApiError
from gpuledger.kube.gate import let_go
from gpuledger.model.pods.pod import Pod

MAX_BACKOFF_SECONDS = 30
TROUBLE_SECONDS = 30
PAUSE_SECONDS = 0.1


class _Backoff(NamedTuple):
    failures: int = 0
    next_trial_at: float = 0
    passed_trial: bool = False


class _Trouble(NamedTuple):
    """A release in this namespace held its GPUs in vain. The next would probably do the same."""

    refusal: str
    until: float
    has_let_one_back: bool = False


class Refusals:
    def __init__(self, api: Api, view: View, leader: Leader) -> None:
        self._api = api
        self._view = view
        self._leader = leader
        self._backoffs: dict[str, _Backoff] = {}
        self._troubles: dict[str, _Trouble] = {}
        self.trials = WorkQueue(self._try, Slots(2, each_namespace=4))

    def set_aside(self, pod: Pod, refusal: str, *, was_costly: bool = False) -> None:
        failures = self._backoffs.get(pod.uid, _Backoff()).failures + 1
        now = time.monotonic()
        self._backoffs[pod.uid] = _Backoff(failures, now + min(2 ** min(failures, 10), MAX_BACKOFF_SECONDS))
        if was_costly:
            self._troubles[pod.namespace] = _Trouble(refusal, now + TROUBLE_SECONDS)
        self._view.pods.set_refusal(pod.uid, refusal)

    def foreseen_refusal(self, pod: Pod) -> str | None:
        """In a troubled namespace, a pod must pass a trial before it may take GPUs."""
        trouble = self._troubles.get(pod.namespace)
        return trouble.refusal if trouble and not self._backoffs.get(pod.uid, _Backoff()).passed_trial else None

    def note_success(self, pod: Pod) -> None:
        self._troubles.pop(pod.namespace, None)

    async def run(self) -> None:
        pods = self._view.pods
        while True:
            await asyncio.sleep(TICK_SECONDS)
            now = time.monotonic()
            self._backoffs = {uid: backoff for uid, backoff in self._backoffs.items() if uid in pods.held_since}
            self._troubles = {name: trouble for name, trouble in self._troubles.items() if now < trouble.until}
            due = [uid for uid in pods.refused if self._backoffs.get(uid, _Backoff()).next_trial_at <= now]
            for uid in sorted(due, key=pods.held_since.__getitem__) if self._leader.active else ():
                if not self.trials.is_working_on(uid) and self._may_let_back(pods.by_uid[uid]):
                    self.trials.add(pods.by_uid[uid].namespace, uid)

    def _may_let_back(self, pod: Pod) -> bool:
        """Some webhooks pass every dry run, so a troubled namespace must show one real success before all return."""
        return not (pod.namespace in self._troubles and self._troubles[pod.namespace].has_let_one_back)

    async def _try(self, uid: str) -> None:
        queue, pods = self._view.queue, self._view.pods
        if uid not in pods.refused or not self._leader.active or not self._may_let_back(pod := pods.by_uid[uid]):
            return
        try:
            await let_go(self._api, pod, queue.charge_for(queue.entries[uid].request), dry_run=True)
        except ApiError as error:
            if error.status != 409 and uid in pods.refused:
                report("release", f"{pod.namespace}/{pod.name}: {error}")
                # The first refusal stays on the pod: one that is worded anew each time would rewrite it for ever.
                self.set_aside(pod, queue.entries[uid].request.obstacle or str(error))
        else:
            if self._may_let_back(pod):
                self._let_back(pod)
        await asyncio.sleep(PAUSE_SECONDS)

    def _let_back(self, pod: Pod) -> None:
        self._backoffs[pod.uid] = self._backoffs.get(pod.uid, _Backoff())._replace(passed_trial=True)
        if trouble := self._troubles.get(pod.namespace):
            self._troubles[pod.namespace] = trouble._replace(has_let_one_back=True)
        self._view.pods.set_refusal(pod.uid, None)
        self._view.changed.set()
