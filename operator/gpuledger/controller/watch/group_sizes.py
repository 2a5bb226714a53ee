"""Looks up the size of each waiting group whose pods do not show it."""

import asyncio
import time
from contextlib import suppress

from gpuledger.controller.problems import report
from gpuledger.controller.watch.view import TICK_SECONDS, View
from gpuledger.kube.api import Api, ApiError
from gpuledger.kube.groups import AT_ONCE, look_up
from gpuledger.model.pods.pod import Pod
from gpuledger.queue import Lookup

FIRST_RETRY_SECONDS = 1
"""A PodGroup may be created just after its first pod."""
REFRESH_SECONDS = 60
"""A size may be edited while its group waits."""
REFRESHES_A_TICK = 2


class GroupSizes:
    def __init__(self, api: Api, view: View) -> None:
        self._api = api
        self._view = view
        self._sizing = view.queue.sizing
        self._sizing.awaits_answers = True
        self._asking: set[Lookup] = set()
        self._again: dict[Lookup, tuple[float, float]] = {}
        """When each is next asked for, and after how long a pause."""
        self._due = asyncio.Event()
        view.on_pod.append(self._see)

    async def run(self) -> None:
        refreshed_at = 0.0
        async with asyncio.TaskGroup() as lookups:
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(TICK_SECONDS):
                        await self._due.wait()
                self._due.clear()
                due = list(self._sizing.unanswered - self._asking)
                if (now := time.monotonic()) - refreshed_at >= TICK_SECONDS:
                    refreshed_at = now
                    due += self._outdated(now)
                for lookup in due:
                    # A kind whose conversion webhook hangs must leave room for the others.
                    if sum(source.resource == lookup[1].resource for _, source in self._asking) < AT_ONCE:
                        self._asking.add(lookup)
                        lookups.create_task(self._ask(lookup))

    def _see(self, _pod: Pod, _gone: bool) -> None:
        if self._sizing.unanswered:
            self._due.set()

    def _outdated(self, now: float) -> list[Lookup]:
        self._again = {lookup: when for lookup, when in self._again.items() if lookup in self._sizing.answers}
        due = (lookup for lookup, (at, _) in self._again.items() if at <= now and lookup not in self._asking)
        return sorted(due, key=lambda lookup: self._again[lookup][::-1])[:REFRESHES_A_TICK]

    async def _ask(self, lookup: Lookup) -> None:
        namespace, source = lookup
        try:
            size = await look_up(self._api, self._view.reader, namespace, source)
        except ApiError as error:
            size = self._sizing.answers.get(lookup)
            advice = "Apply the manifests of this release." if error.status == 403 else ""
            cause = f"HTTP {error.status}" if error.status else "no answer"
            report("read", f"Cannot read {source.resource} ({cause}), so groups are sized by their pods. {advice}")
        pause = 2 * self._again[lookup][1] if lookup in self._again else FIRST_RETRY_SECONDS
        pause = REFRESH_SECONDS if size else min(pause, REFRESH_SECONDS)
        self._again[lookup] = (time.monotonic() + pause, pause)
        self._asking.remove(lookup)
        self._view.queue.set_size(lookup, size)
        self._view.changed.set()
        self._due.set()
