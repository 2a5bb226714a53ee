"""Keeps the record of one resource whole: replays what the database lacks, and reports what cannot be replayed."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Generic, Literal, NamedTuple

from gpuledger.controller.problems import reported
from gpuledger.controller.record.beginning import recorded_since
from gpuledger.kube.api import OPERATOR_PAGE_SIZE, Api, ignoring
from gpuledger.ledger import cluster_restore
from gpuledger.ledger.backlog import Backlog, Row
from gpuledger.ledger.clock import TOLERANCE_SECONDS
from gpuledger.ledger.coverage import Checkpoint, Gap, GapReason, Listing, last_creation, read_checkpoint
from gpuledger.ledger.writer import FLUSH_SECONDS, Writer
from gpuledger.model.values import Json, version_of

_REPLAY_WATCH_SECONDS = 2


class MissedEvents(NamedTuple):
    """The events between where this replica had got to, if anywhere, and a list."""

    after: Checkpoint | None
    version: int
    listed_at: float
    cause: Literal["list", "cluster-restored", "database-restored"]


class Recorder(Generic[Row]):
    """Its callers give times by the monotonic clock. All that it keeps is by the ledger's."""

    def __init__(
        self,
        api: Api,
        path: str,
        writer: Writer,
        backlog: Backlog[Row],
        read_row: Callable[[Json, bool], Awaitable[Row | None]],
    ) -> None:
        self._api = api
        self._path = path
        self._writer = writer
        self._clock = writer.clock
        self._backlog = backlog
        self._read_row = read_row
        self._began_at = time.monotonic()
        self._first_list: Checkpoint | None = None
        self._position: Checkpoint | None = None
        self._missed: deque[MissedEvents] = deque()
        self._listing: Listing | None = None
        """The last list. It closes rows once no missed event is left that could explain a missing object."""

    def add(self, row: Row) -> None:
        self._backlog.add(row, self._clock.now())

    def listed(self, version: int, uids: set[str], at: float) -> None:
        """Each of `uids` has been added, and nothing else existed at `version`."""
        at = self._clock.time_of(at)
        went_back = self._position is not None and version < self._position.version
        self._missed.append(MissedEvents(self._position, version, at, "cluster-restored" if went_back else "list"))
        self._note_listing(Listing(version, uids, at))
        self._position = Checkpoint(version, at, at)
        self._first_list = self._first_list or self._position
        self._publish_checkpoint()

    def advanced(self, version: int, complete_at: float | None) -> None:
        """Every change from the last list up to `version`, and so all up to `complete_at`, has been added."""
        if self._position:
            seen_at = self._clock.time_of(complete_at) if complete_at else self._position.seen_at
            self._position = self._position._replace(version=version, seen_at=seen_at)
            self._publish_checkpoint()

    async def run(self) -> None:
        while True:
            await self._writer.migrated.wait()
            with reported("ledger"):
                await self._catch_up()
            await asyncio.sleep(FLUSH_SECONDS)

    async def _catch_up(self) -> None:
        backlog = self._backlog
        if backlog.setbacks_mended != self._writer.setbacks:
            self._start_over()
        while self._missed:
            await self._mend(self._missed[0])
            self._missed.popleft()
            self._publish_checkpoint()
        if self._listing:
            backlog.listings.append(self._listing)
            self._listing = None
        if (requests := backlog.needs_listing) and not backlog.full:
            backlog.listings.append(await self._list_again())
            backlog.needs_listing -= requests

    def _publish_checkpoint(self) -> None:
        reached = self._missed[0].after if self._missed else self._position
        self._backlog.checkpoint = None if self._cluster_went_back else reached

    @property
    def _cluster_went_back(self) -> bool:
        """While this holds, the versions that we had reached name other events."""
        return any(each.cause == "cluster-restored" for each in self._missed)

    def _note_listing(self, listing: Listing) -> None:
        since = min(each.last_complete_at for each in (listing, self._listing) if each)
        self._listing = listing._replace(last_complete_at=since)

    def _start_over(self) -> None:
        """The database went back, so how far this replica had got says nothing about it any more."""
        now = self._clock.now()
        restores = [each._replace(after=None) for each in self._missed if each.cause == "cluster-restored"]
        self._missed = deque([MissedEvents(None, 0, now, "database-restored"), *restores])
        self._position = self._position and self._position._replace(unbroken_since=now)
        # The writer may be about to write these, so they are defused where they are.
        self._backlog.listings[:] = [each._replace(version=0) for each in self._backlog.listings]
        self._backlog.setbacks_mended = self._writer.setbacks
        self._publish_checkpoint()

    async def _mend(self, missed: MissedEvents) -> None:
        # Another replica may have recorded some or all of it.
        start = max(filter(None, (await self._stored_checkpoint(), missed.after)), default=None, key=lambda c: c[:2])
        reason: GapReason = "history-expired"
        if missed.cause == "database-restored":
            reason, listing = "database-restored", await self._list_again()
            self._note_listing(listing)
            missed = missed._replace(version=listing.version, listed_at=listing.last_complete_at)
            if self._first_list and (self._writer.emptied or not start):
                # Even a whole replay lacks what only the ledger knew, such as when a node went or a label changed.
                start = self._first_list
                earlier = (self._writer.inherited_since, await self._recorded_earlier_since())
                self._report_gap(
                    reason, min(filter(None, (start.seen_at, *earlier))), missed.listed_at, closes_rows=False
                )
                await self._replay(start.version, missed.version)
                self._note_listing(listing._replace(last_complete_at=start.seen_at))
                return
        elif not (start or self._writer.inherited_since) and (since := await self._recorded_earlier_since()):
            self._report_gap(reason, since, missed.listed_at, closes_rows=False)

        if missed.cause == "cluster-restored" or await self._is_beyond_the_present(start, missed.version):
            await self._follow_restored_cluster()
            self._report_gap(reason, start.seen_at if start else missed.listed_at, self._clock.now())
        elif start and not await self._replay(start.version, missed.version):
            self._report_gap(reason, start.seen_at, missed.listed_at)

    async def _stored_checkpoint(self) -> Checkpoint | None:
        stored = await self._writer.transact(read_checkpoint, self._backlog.resource)
        if not stored or stored.seen_at < (now := self._clock.now()) + TOLERANCE_SECONDS:
            return stored
        # The clock that wrote it was wrong, by an unknown amount. Its version is still good.
        earliest = await self._writer.transact(last_creation, stored.version, now)
        return stored._replace(seen_at=earliest or self._writer.inherited_since or 0)

    async def _recorded_earlier_since(self) -> float | None:
        since = await recorded_since(self._api)
        return since if since and since < self._clock.time_of(self._began_at) else None

    async def _is_beyond_the_present(self, start: Checkpoint | None, listed: int) -> bool:
        """Such a checkpoint is from before a restore of the cluster, or from another cluster of this name."""
        if start is None or start.version <= listed:
            return False
        return start.version > await self._api.current_version(self._path)

    def _report_gap(self, reason: GapReason, since: float, until: float, *, closes_rows: bool = True) -> None:
        since = min(since, until)
        # Quotas are missed when pods are, and one outage should not count once more for them.
        if self._backlog.resource != "gpuquotas":
            self._backlog.gaps.append(Gap(reason, since, until))
        if closes_rows and self._listing:
            self._note_listing(self._listing._replace(last_complete_at=since))

    async def _replay(self, version: int, until: int) -> bool:
        """False if the API server no longer has those events."""
        if version < until and self._cluster_went_back:
            return False
        with ignoring(410):
            while version < until:
                heard = False
                async for kind, body in self._api.watch(self._path, version, _REPLAY_WATCH_SECONDS):
                    if (version := version_of(body)) > until:
                        break
                    if kind != "BOOKMARK":
                        heard = True
                        await self._add_when_there_is_room(await self._read_row(body, kind == "DELETED"))
                if not heard:
                    break  # A list's version counts changes to every resource, so no event of ours need reach it.
            return True
        return False

    async def _list_again(self) -> Listing:
        """Brings back the rows of objects that still exist."""
        at, uids = self._clock.now(), set()
        async for page in self._api.pages(self._path, size=OPERATOR_PAGE_SIZE):
            for body in page["items"]:
                uids.add(body["metadata"]["uid"])
                await self._add_when_there_is_room(await self._read_row(body, False))
        return Listing(version_of(page), uids, at)

    async def _follow_restored_cluster(self) -> None:
        """Puts the cluster's word above the ledger's, although its versions are lower."""
        writer, resource, began_at = self._writer, self._backlog.resource, time.monotonic()
        while writer.flushed_at < began_at:  # Rows that wait in memory have high versions too.
            await asyncio.sleep(FLUSH_SECONDS)
        below = await self._api.current_version(self._path) - 1
        await writer.transact(cluster_restore.lower_versions, resource, below)
        at, uids = self._clock.now(), set()
        async for page in self._api.pages(self._path, size=OPERATOR_PAGE_SIZE):
            version = version_of(page)
            for body in page["items"]:
                uids.add(body["metadata"]["uid"])
                body["metadata"]["resourceVersion"] = str(version)  # It is as true at the list's version as at its own.
            rows = list(filter(None, [await self._read_row(body, False) for body in page["items"]]))
            ids = list(filter(None, map(self._backlog.unfinished_id, rows)))
            await writer.transact(cluster_restore.reopen, resource, ids, version)
            for row in rows:
                await self._add_when_there_is_room(row)
        self._note_listing(Listing(version, uids, at))

    async def _add_when_there_is_room(self, row: Row | None) -> None:
        if row:
            while len(self._backlog.rows) >= self._backlog.capacity / 2:  # Live events cannot wait, so leave them room.
                await asyncio.sleep(FLUSH_SECONDS)
            self.add(row)
