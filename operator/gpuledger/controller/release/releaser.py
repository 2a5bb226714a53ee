"""Takes the queue's steps, and carries each out."""

import asyncio
import logging
import math
import time
from functools import partial
from typing import Any

import prometheus_client

from gpuledger.controller.leadership.leader import Leader
from gpuledger.controller.problems import reported
from gpuledger.controller.publish.events import Events
from gpuledger.controller.publish.marks import Marker
from gpuledger.controller.release.delivery import Delivery, Deposed, Failure
from gpuledger.controller.release.loans import announce_loan
from gpuledger.controller.release.refusals import Refusals
from gpuledger.controller.slots import Slots
from gpuledger.controller.watch.quota_check import QuotaCheck
from gpuledger.controller.watch.view import TICK_SECONDS, View
from gpuledger.kube.api import Api
from gpuledger.kube.gate import read_again
from gpuledger.model.pods.pod import Pod
from gpuledger.model.requests import Request
from gpuledger.queue import Evict, Recharge, Release

log = logging.getLogger(__name__)

CONFIRM_SECONDS = 10

_RELEASES = prometheus_client.Counter("gpuledger_releases", "Pods released by this replica.")
_WAIT = prometheus_client.Histogram(
    "gpuledger_wait_seconds",
    "Time from a pod's creation to its release.",
    buckets=(1, 5, 15, 60, 300, 900, 3600, 4 * 3600, 12 * 3600, 24 * 3600),
)


class Releaser:
    def __init__(
        self,
        api: Api,
        view: View,
        leader: Leader,
        quota_check: QuotaCheck,
        refusals: Refusals,
        marker: Marker,
        events: Events,
    ) -> None:
        self._api = api
        self._view = view
        self._leader = leader
        self._quota_check = quota_check
        self._refusals = refusals
        self._marker = marker
        self._events = events
        self._slots = Slots(16, each_namespace=8)
        self._unsent: dict[asyncio.Task[Any] | None, Request] = {}
        """Releases that are counted and wait for a slot. They can still be taken back."""
        self._deliveries = asyncio.TaskGroup()
        self._sending = 0
        self._in_doubt_until = -math.inf

    async def run(self) -> None:
        view = self._view
        async with self._deliveries:
            while True:
                await view.changed.wait()
                view.changed.clear()
                # Evictions need more than this loop knows, so the evictor takes those steps.
                while self._leader.active and (action := view.queue.step(self._api.clock.now(), evict=False)):
                    assert not isinstance(action, Evict)
                    self.carry_out(action)
                    await asyncio.sleep(0)  # Send this one before deciding on the next.

    def carry_out(self, action: Release | Recharge) -> None:
        if isinstance(action, Recharge):
            self._view.pods.assume_charge(action.request.id, action.charge)
        else:
            self._view.pods.assume_release(action.request)
            release = self._release(action, self._leader.term, self._view.rule_changes)
            self._unsent[self._deliveries.create_task(release)] = action.request

    async def settled(self) -> bool:
        """After the lease is given up: whether, within a second, no patch of ours can still land."""
        deadline = time.monotonic() + 1
        while self._sending and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        return not self._sending and time.monotonic() > self._in_doubt_until

    async def _release(self, action: Release, term: int, rule_changes: int) -> None:
        request, pods = action.request, self._view.pods
        async with self._slots.take(request.namespace):
            while self._leader.active and not await self._quota_check.covers(request.id):
                await asyncio.sleep(TICK_SECONDS)
            del self._unsent[asyncio.current_task()]
            if pods.assumed_release(request.id) is not request:
                return
            pod = pods.by_uid[request.id]
            if not (self._leader.may_act(term) and rule_changes == self._view.rule_changes and self._fits(request)):
                self._decide_again(request)
            elif refusal := self._refusals.foreseen_refusal(pod):
                self._fail(pod, request, Failure(refusal))
            else:
                await self._deliver(pod, action, term)
        await self._confirm(pod, request, term)

    def _fits(self, request: Request) -> bool:
        """Since the decision, nodes may have gone or pods may have skipped the gate."""
        queue = self._view.queue
        balances = map(queue.balance, queue.entries[request.id].assignment.enforced)
        return all(each.used <= each.limit for each in balances)

    def _decide_again(self, request: Request) -> None:
        """All that are unsent go back too, so that the GPUs that are left go to the earliest."""
        unsent, self._unsent = self._unsent, {}
        for task in filter(None, unsent):
            task.cancel()
        for each in (request, *unsent.values()):
            self._take_back(each)

    async def _deliver(self, pod: Pod, action: Release, term: int) -> None:
        may_send = partial(self._leader.may_send, term)
        delivery = Delivery(self._api, pod, action, lambda: self._leader.still_leads(term), may_send)
        self._sending += 1
        try:
            failure = await delivery.run()
        except Deposed:
            self._in_doubt_until = max(self._in_doubt_until, delivery.in_doubt_until)
            return
        finally:
            self._sending -= 1
        if failure:
            self._fail(pod, action.request, failure)
        elif not delivery.pod_is_gone:
            self._refusals.note_success(pod)
            self._deliveries.create_task(announce_loan(self._api, self._view.queue, self._events, pod))
            _RELEASES.inc()
            _WAIT.observe(max(self._api.clock.now() - action.request.created_at, 0))
            log.info("Released %s/%s, for %d GPU(s).", pod.namespace, pod.name, pod.gpus)

    async def _confirm(self, pod: Pod, request: Request, term: int) -> None:
        """A release that the watch never shows was undone: by a webhook that keeps the gate, or by a restore."""

        def is_unseen() -> bool:
            return self._view.pods.assumed_release(request.id) is request and self._leader.still_leads(term)

        while is_unseen():
            await asyncio.sleep(CONFIRM_SECONDS)
            with reported("release"):
                if is_unseen() and (current := await read_again(self._api, pod)) and current.is_gated:
                    self._fail(pod, request, Failure("Its gate was put back.", was_costly=True))

    def _fail(self, pod: Pod, request: Request, failure: Failure) -> None:
        if failure.refusal:
            self._refusals.set_aside(pod, failure.refusal, was_costly=failure.was_costly)
        self._take_back(request)

    def _take_back(self, request: Request) -> None:
        self._view.pods.take_back(request)
        self._marker.first_marks.add(request.namespace, request.id)
        self._view.changed.set()
