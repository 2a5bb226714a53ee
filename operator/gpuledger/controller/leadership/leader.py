"""Whether this replica may act now: it holds the lease, has seen every release of another, and its view is current."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from gpuledger.controller.problems import report
from gpuledger.controller.watch.position import STALE_SECONDS
from gpuledger.controller.watch.view import View
from gpuledger.kube.api import OPERATOR_PAGE_SIZE, PODS, Api, ApiError
from gpuledger.kube.gate import PATCH_SECONDS, touch
from gpuledger.kube.lease import Lease
from gpuledger.model.pods.pod import Pod
from gpuledger.model.values import version_of

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.05
_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"


class Leader:
    def __init__(self, api: Api, lease: Lease, view: View, begin_term: Callable[[], None]) -> None:
        self._api = api
        self._lease = lease
        self._view = view
        self._begin_term = begin_term
        self.term = 0
        """The term for which it has caught up."""
        self.writes_land_by = 0.0
        """By the monotonic clock. Ours of the last term may still be on their way when the next begins."""

    @property
    def leads(self) -> bool:
        return self._view.listed and self.still_leads(self.term)

    @property
    def active(self) -> bool:
        return self.may_act(self.term)

    def still_leads(self, term: int) -> bool:
        return self._lease.held and self._lease.term == term

    def may_act(self, term: int) -> bool:
        return self.still_leads(term) and self._view.current

    def may_send(self, term: int) -> bool:
        """Asked just as a write goes out. The next term then waits until it can no longer land."""
        if allowed := self.may_act(term):
            self.writes_land_by = time.monotonic() + PATCH_SECONDS
        return allowed

    def is_fit(self) -> bool:
        """A replica that has long been unable to see the cluster leaves the lease to one that can."""
        return all(time.monotonic() - watch.progressed_at < 2 * STALE_SECONDS for watch in self._view.watches)

    async def run(self) -> None:
        while True:
            if self._view.listed and self._lease.held and self.term != (term := self._lease.term):
                try:
                    await self._catch_up()
                except ApiError as error:
                    report("lease", error)
                    await asyncio.sleep(1)
                    continue
                self._view.pods.forget_assumptions()
                self._begin_term()
                self.term = term
                self._view.changed.set()
                log.info("Leading: this replica releases pods.")
            await asyncio.sleep(_POLL_SECONDS)

    async def _catch_up(self) -> None:
        """Once the watch has passed a later change to any pod, it has seen every earlier release."""
        await asyncio.sleep(self.writes_land_by - time.monotonic())
        watch = self._view.pod_watch
        if watch.list_began_at <= max(self._lease.gained_at, self.writes_land_by):
            await watch.reach(await self._version_past_every_release())

    async def _version_past_every_release(self) -> int:
        newest, to_touch = 0, self._held_pods()
        async for page in self._api.pages(PODS, metadata_only=True, size=OPERATOR_PAGE_SIZE, fieldSelector=_UNFINISHED):
            newest = max(newest, *map(version_of, page["items"]), 0)
            # Listing a large cluster takes many seconds. A write of our own comes after every release too.
            if page["metadata"].get("continue") and (pod := next(to_touch, None)):
                with suppress(ApiError):
                    if (touched := await touch(self._api, pod)) > pod.version:
                        return touched
        return newest

    def _held_pods(self) -> Iterator[Pod]:
        """The latest of each namespace, since writes may fail in any one of them."""
        pods = self._view.pods
        yield from {pod.namespace: pod for pod in map(pods.by_uid.__getitem__, pods.held_since)}.values()
