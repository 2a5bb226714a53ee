"""One poll of one job queue: the jobs that are new, and those that were unfinished last time."""

import logging
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from gpuledger.batch import families
from gpuledger.batch.aws import Aws, chunks
from gpuledger.batch.fleet import Fleet
from gpuledger.batch.jobs import Attempt, job_id_of, read_attempts
from gpuledger.batch.store import Store
from gpuledger.ledger.coverage import Checkpoint, Gap, read_checkpoint, write_checkpoint, write_gap
from gpuledger.ledger.machines import write_nodes
from gpuledger.ledger.placements import write_placements
from gpuledger.ledger.rows import LOST, Placement
from gpuledger.model.values import Json

log = logging.getLogger(__name__)

BATCH_REMEMBERS_SECONDS = 7 * 86400
OVERLAP_MILLISECONDS = 5 * 60_000
"""A job can be listed a little later than a newer one."""


class Queue(NamedTuple):
    name: str
    arn: str
    exists: bool = True


class QueuePoll:
    """Rows are written as they come and the checkpoint last, so a poll that fails is simply made again."""

    def __init__(self, aws: Aws, store: Store, fleet: Fleet, queue: Queue, now: float) -> None:
        self._aws, self._store, self._fleet, self._queue, self._now = aws, store, fleet, queue, now
        self._open_rows = store.open_rows(queue.name)
        self._open_jobs = set(map(job_id_of, self._open_rows))
        self._followed = store.followed(queue.arn)
        self._still_followed: set[str] = set()
        self._seen: set[str] = set()
        self._gaps: list[Gap] = []
        self.attempts = 0
        self.refused = 0

    def run(self) -> None:
        with self._store.writing() as connection:
            last = read_checkpoint(connection, self._store.source, self._queue.arn)
        # The position is by Batch's clock, so ours may be wrong.
        newest = last.version if last else 0
        listed = set()
        if self._queue.exists:
            for summary in self._aws.jobs_created_after(self._queue.arn, max(newest - OVERLAP_MILLISECONDS, 0)):
                listed.add(summary["jobId"])
                newest = max(newest, min(summary.get("createdAt") or 0, int(self._now * 1000)))
        wanted = (listed - self._store.closed_jobs(listed)) | self._open_jobs | self._followed
        for some in chunks(sorted(set(map(families.root_id, wanted)))):
            self._visit(list(self._aws.jobs(some)))
        orphans = {job_id for job_id in self._open_jobs - self._seen if families.root_id(job_id) != job_id}
        for some in chunks(sorted(orphans)):
            self._write(self._aws.jobs(some))
        self._finish(last, Checkpoint(newest, self._now), not_described_yet=(wanted & listed) - self._seen)

    def _visit(self, jobs: list[Json]) -> None:
        self._write(job for job in jobs if not families.is_parent(job))
        for parent in filter(families.is_parent, jobs):
            with self._unless_odd(parent):
                self._visit_children(parent, families.child_ids(parent))

    def _visit_children(self, parent: Json, children: list[str]) -> None:
        self._seen.add(parent["jobId"])
        self._write_rows([], follow=set() if families.is_finished(parent) else {parent["jobId"]})
        closed = self._store.closed_jobs(children)
        spawned = bool(closed) or families.has_spawned(parent)
        # When a multi-node job is retried, children that had ended start again.
        settled = closed - self._followed if families.array_size(parent) else set()
        for some in chunks([child for child in children if child not in settled]):
            found = {job["jobId"]: job for job in self._aws.jobs(some)}
            for child in some:
                waiting = child in self._open_jobs and parent.get("status") != "SUCCEEDED"
                if child not in found and (waiting or not spawned):
                    found[child] = families.unborn(child, parent)
            self._write(found.values(), parent)

    def _write(self, jobs: Iterable[Json], parent: Json | None = None) -> None:
        attempts: dict[str, Attempt] = {}
        follow = set()
        for job in jobs:
            self._seen.add(job["jobId"])
            with self._unless_odd(job):
                whole_job = families.inheriting(job, parent) if parent else job
                read = read_attempts(whole_job, self._queue.name, recorded=self._open_rows, now=self._now)
                attempts |= {each.row.id: each for each in read}
                if read[-1].row.closed_at is None:
                    continue
            if not families.is_finished(job):
                follow.add(job["jobId"])
        self._write_rows(list(attempts.values()), follow)

    def _write_rows(self, attempts: list[Attempt], follow: set[str]) -> None:
        rows, machines = self._fleet.place(attempts)
        self._still_followed |= follow
        if not (rows or follow - self._followed):
            return
        with self._store.writing() as connection:
            if machines:
                write_nodes(connection, self._store.source, machines)
            write_placements(connection, self._store.source, rows)
            self._store.follow(connection, self._queue.arn, follow - self._followed, self._now)
        self.attempts += len(rows)

    @contextmanager
    def _unless_odd(self, job: Json) -> Iterator[None]:
        try:
            yield
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            # Only the kind of error: its text could quote the job.
            log.warning("Job %s cannot be read (%s), and is left out.", job["jobId"], type(error).__name__)
            self.refused += 1
            at = min(max(job.get("createdAt") or 0, 0) / 1000, self._now) or self._now
            self._gaps.append(Gap("row-refused", at, at, 1))

    def _finish(self, last: Checkpoint | None, reached: Checkpoint, not_described_yet: Collection[str]) -> None:
        last_look = last.seen_at if last else self._now
        lost = [
            Placement(row_id, version=0, state=LOST, closed_at=last_look)
            for row_id in self._open_rows
            if job_id_of(row_id) not in self._seen
        ]
        if (forgotten_before := self._now - BATCH_REMEMBERS_SECONDS) > last_look:
            self._gaps.append(Gap("history-expired", last_look, forgotten_before))
        elif lost:
            self._gaps.append(Gap("history-expired", last_look, self._now))
        source, arn = self._store.source, self._queue.arn
        with self._store.writing() as connection:
            write_placements(connection, source, lost)
            for gap in self._gaps:
                write_gap(connection, source, arn, gap)
            self._store.unfollow(connection, arn, self._followed - self._still_followed)
            self._store.follow(connection, arn, not_described_yet, self._now)
            write_checkpoint(connection, source, arn, reached)
        if any(gap.reason == "history-expired" for gap in self._gaps):
            log.warning("Batch has forgotten jobs of %s: see gpuledger.coverage_gaps.", self._queue.name)
