"""Sends one release until its outcome is certain."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from gpuledger.controller.problems import report
from gpuledger.kube.api import Api, ApiError
from gpuledger.kube.gate import MAX_CONFLICTS, PATCH_SECONDS, clear_mark, read_again, remove_gate, touch
from gpuledger.model.pods.pod import Pod
from gpuledger.queue import Release

PAUSE_SECONDS = 0.25
MAX_FAILURES = 3
_LANDING_SECONDS = PATCH_SECONDS + 1


class Failure(NamedTuple):
    """The release has not landed, and no longer can."""

    refusal: str | None = None
    """None if the pod is not to blame, since this replica had to stop."""
    was_costly: bool = False
    """It was not a plain refusal, so the pod held its GPUs until we could be sure."""


class Deposed(Exception):
    """The term ended with a write in doubt. The next leader's takeover settles it."""


class Delivery:
    def __init__(
        self, api: Api, pod: Pod, release: Release, leads: Callable[[], bool], may_send: Callable[[], bool]
    ) -> None:
        self._api = api
        self._pod = pod
        self._release = release
        self._leads = leads
        self._may_send = may_send
        self._is_over = False
        self.pod_is_gone = False
        self._was_costly = False
        self.in_doubt_until = 0.0
        """After a time-out or a 5xx, the gate's removal may have landed, or may still until then."""

    async def run(self) -> Failure | None:
        """None if the pod is released or gone."""
        refusal = await self._keep_sending()
        if self._is_over or (self.in_doubt_until and await self._has_landed()):
            return None
        return Failure(refusal, self._was_costly)

    async def _keep_sending(self) -> str | None:
        """Returns the refusal, if that is what ends it."""
        failures = conflicts = 0
        while self._may_send() and not self._is_over:
            sent_at = time.monotonic()
            if not (error := await self._send()):
                self._is_over = True
            elif error.status in (404, 409):
                if (conflicts := conflicts + 1) == MAX_CONFLICTS:
                    return str(error)
                await self._look()
            else:
                report("release", f"{self._pod.namespace}/{self._pod.name}: {error}")
                self._was_costly |= not error.refused
                failures += not error.turned_away
                hung = time.monotonic() - sent_at > PATCH_SECONDS - 1
                is_final = hung or failures == MAX_FAILURES or not self._was_costly
                if is_final and not error.turned_away and self._may_send():
                    return str(error)
                await asyncio.sleep(PAUSE_SECONDS)
                if error.status in (0, 502, 503):
                    await self._look()  # This waits out an outage of the API server, which is not the pod's fault.
        return None

    async def _send(self) -> ApiError | None:
        try:
            self._pod = await clear_mark(self._api, self._pod, self._release.nominee)
        except ApiError as error:
            return error
        try:
            await remove_gate(self._api, self._pod, self._release.charge, self._release.pin, only_while=self._may_send)
        except ApiError as error:
            if not error.refused:
                self.in_doubt_until = time.monotonic() + _LANDING_SECONDS
            return error
        return None

    async def _has_landed(self) -> bool:
        """Every release names the pod's version, so none can land once a write of ours has changed that."""
        while True:
            asked_at = time.monotonic()
            await self._look()
            if self._is_over or asked_at > self.in_doubt_until:
                return self._is_over
            with suppress(ApiError):
                if await touch(self._api, self._pod) != self._pod.version:
                    return False
            await asyncio.sleep(PAUSE_SECONDS)

    async def _look(self) -> None:
        while self._leads():
            try:
                current = await read_again(self._api, self._pod)
            except ApiError as error:
                report("release", error)
                await asyncio.sleep(4 * PAUSE_SECONDS)
            else:
                self._pod = current or self._pod
                self.pod_is_gone = current is None
                self._is_over = not (current and current.is_gated)
                return
        raise Deposed
