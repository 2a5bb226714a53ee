"""Gives the queue back its memory: what the last leader saved, and what has been used since."""

import asyncio
import math
import time

from gpuledger.controller.problems import reported
from gpuledger.controller.watch.view import View
from gpuledger.ledger.requests import ended_since
from gpuledger.ledger.writer import Writer
from gpuledger.model.pods.pod import Pod
from gpuledger.model.quotas.saved import Saved, read_saved
from gpuledger.model.requests import Request, request_of

ROUND_SECONDS = 1
LEDGER_RETRY_SECONDS = 3
LEDGER_PATIENCE_SECONDS = 3600


class Recall:
    def __init__(self, view: View, writer: Writer | None) -> None:
        self._view = view
        self._writer = writer
        self._ended: dict[str, Request] = {}
        """Holders that have ended since the oldest save. Their pods may be gone by the time that we lead."""
        self._oldest_save = math.inf
        self._lacks_ledger: dict[str, Saved] | None = None
        """The saves of the last restore, while the ledger has yet to add the pods that we never saw."""
        self._restored_at = 0.0
        self._seen_since = math.inf
        """When the pods were last listed. The watch has shown each that has ended since."""
        view.on_pod.append(self._see)
        view.quotas.watch.on_listed.append(lambda *_: self._find_oldest_save())
        view.pod_watch.on_listed.append(self._listed)

    def restore(self) -> None:
        """At the start of a term. It does not wait for Postgres, whose part follows."""
        saved = self._saved()
        self._view.queue.restore(saved, self._ended.values())
        self._restored_at = time.monotonic()
        self._lacks_ledger = saved if self._writer and any(each.at for each in saved.values()) else None

    @property
    def is_complete(self) -> bool:
        return not self._lacks_ledger

    async def run(self) -> None:
        while True:
            await asyncio.sleep(ROUND_SECONDS)
            if time.monotonic() - self._restored_at > LEDGER_PATIENCE_SECONDS:
                self._lacks_ledger = None
            if self._writer and self._lacks_ledger:
                await self._add_ledger(self._writer, self._lacks_ledger)
            else:
                self._find_oldest_save()
                self._ended = {uid: r for uid, r in self._ended.items() if (r.ended_at or 0) > self._oldest_save}

    def _listed(self, *_: object) -> None:
        self._seen_since = self._view.now()
        if not self._restored_at:
            self.restore()

    async def _add_ledger(self, writer: Writer, saved: dict[str, Saved]) -> None:
        since = min(each.at for each in saved.values() if each.at)
        await writer.migrated.wait()
        with reported("ledger"):
            rows, recorded_until = await writer.transact(ended_since, since)
            queue = self._view.queue
            if self._lacks_ledger is saved:  # Or a new term has begun meanwhile.
                ended = {
                    row.id: row for row in rows if not (row.id in queue.entries and queue.entries[row.id].uses_gpus)
                }
                # Only use is made up. Back-offs and promises have moved on since they were restored.
                use = {name: each._replace(backoffs={}, promises={}) for name, each in saved.items() if each.at}
                queue.restore(use, (ended | self._ended).values())
                self._view.changed.set()
                if recorded_until >= self._seen_since:
                    self._lacks_ledger = None
        await asyncio.sleep(LEDGER_RETRY_SECONDS if self._lacks_ledger else 0)

    def _saved(self) -> dict[str, Saved]:
        keeps = self._view.queue.keeps_anything_of
        return {name: read_saved(quota.status) for name, quota in self._view.quota_objects.items() if keeps(name)}

    def _find_oldest_save(self) -> None:
        now = self._view.queue.now
        self._oldest_save = min((each.at or now for each in self._saved().values()), default=math.inf)

    def _see(self, pod: Pod, _gone: bool) -> None:
        if pod.ended and pod.gpus and not pod.is_gated and pod.uid not in self._ended:
            request = request_of(pod)
            if (ended_at := request.ended_at or self._view.queue.now) > self._oldest_save:
                self._ended[pod.uid] = request._replace(ended_at=ended_at)
