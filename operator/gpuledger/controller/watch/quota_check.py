"""Makes sure that no quota is missing from the view before a pod is released.

Pods and quotas come on separate watches. If only that of quotas lags or goes silent, new pods look as if no quota
covered them, and the watch takes seconds to show that it is stale. So the leader also compares the view with a list.
"""

import asyncio
import math
import time
from collections.abc import Callable

from gpuledger.controller.problems import reported
from gpuledger.controller.watch.view import View
from gpuledger.errors import UserError
from gpuledger.kube.api import QUOTAS, Api
from gpuledger.model.values import Json

TRUSTED_SECONDS = 3
_REPEAT_SECONDS = 2
_CATCH_UP_SECONDS = 1
_POLL_SECONDS = 0.01


class QuotaCheck:
    def __init__(self, api: Api, view: View) -> None:
        self._api = api
        self._view = view
        self._checked_at = -math.inf
        """When the last list was asked for that the view has since caught up with."""
        self._checking = asyncio.Lock()

    async def covers(self, uid: str) -> bool:
        """Whether the view has every change to a quota from before this pod came, and from over three seconds ago."""
        if not self._is_covered(uid):
            async with self._checking:
                if not self._is_covered(uid):
                    await self._check()
        return self._is_covered(uid)

    async def run(self, leading: Callable[[], bool]) -> None:
        """Keeps ahead of need, so that a pod which has waited costs no list when its turn comes."""
        while True:
            await asyncio.sleep(_REPEAT_SECONDS)
            if leading() and self._view.queue.has_waiting:
                async with self._checking:
                    await self._check()

    def _is_covered(self, uid: str) -> bool:
        return self._checked_at > max(self._view.pods.held_since.get(uid, 0), time.monotonic() - TRUSTED_SECONDS)

    async def _check(self) -> None:
        asked_at = time.monotonic()
        with reported("watch"):
            pages = self._api.pages(QUOTAS, metadata_only=True)
            missing = [quota["metadata"] async for page in pages for quota in page["items"]]
            deadline = time.monotonic() + _CATCH_UP_SECONDS
            # A deleted quota that the view still has only holds pods a little longer, so it is not looked for.
            while missing := [metadata for metadata in missing if not self._has(metadata)]:
                if time.monotonic() > deadline:
                    self._view.quotas.watch.reconnect()
                    raise UserError(f"The watch has not brought GpuQuota {missing[0]['name']}, so releases wait.")
                await asyncio.sleep(_POLL_SECONDS)
            self._checked_at = asked_at

    def _has(self, listed: Json) -> bool:
        known = self._view.quota_objects.get(listed["name"])
        return bool(known and known.uid == listed["uid"] and known.generation >= listed["generation"])
