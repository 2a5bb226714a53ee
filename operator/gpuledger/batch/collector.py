"""One poll of every job queue. A queue that fails stops no other."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from gpuledger.batch.aws import Aws, AwsError, SettingsError
from gpuledger.batch.fleet import Fleet, InstanceTypes
from gpuledger.batch.queue_poll import Queue, QueuePoll
from gpuledger.batch.store import PLATFORM, Store
from gpuledger.ledger.database import Database
from gpuledger.ledger.retention import delete_some_before
from gpuledger.ledger.rows import Source
from gpuledger.model.values import Json

log = logging.getLogger(__name__)

_OTHER_QUEUES = {"EKS": "its jobs are pods, which the operator records", "SAGEMAKER_TRAINING": "it is SageMaker's"}


@dataclass
class Poll:
    queues: int = 0
    attempts: int = 0
    refused: int = 0
    running: list[Any] = field(default_factory=list)
    errors: list[AwsError] = field(default_factory=list)

    def __str__(self) -> str:
        odd = f" Unreadable jobs: {self.refused}." if self.refused else ""
        return f"Job queues read: {self.queues}. Attempts recorded or checked: {self.attempts}.{odd}"


class Collector:
    def __init__(
        self,
        aws: Aws,
        database: Database,
        *,
        queues: Sequence[str] = (),
        cluster: str | None = None,
        retention: float | None = None,
    ) -> None:
        self._aws, self._database = aws, database
        self._wanted, self._cluster, self._retention = queues, cluster, retention
        self._types = InstanceTypes(aws)
        self._passed_over: set[str] = set()
        self._arn_prefix: str | None = None

    def poll(self, now: float) -> Poll:
        described = self._aws.job_queues()
        result = Poll(errors=self._unknown_queues(described))
        if described:
            self._arn_prefix = described[0]["jobQueueArn"].partition("/")[0]
        if not self._arn_prefix:
            return result
        account = self._arn_prefix.split(":")[4]
        store = Store(self._database, Source(self._cluster or f"{PLATFORM}:{account}:{self._aws.region}", PLATFORM))
        self._types.forget_failures()
        fleet = Fleet(self._aws, store, self._types, now)
        store.mark_first_poll(now)
        for queue in self._queues(described, store):
            queue_poll = QueuePoll(self._aws, store, fleet, queue, now)
            try:
                queue_poll.run()
                result.queues += 1
            except AwsError as error:
                result.errors.append(error)
            result.attempts += queue_poll.attempts
            result.refused += queue_poll.refused
        try:
            if not self._wanted:
                fleet.record_unused()
            fleet.record_changes()
        except AwsError as error:
            result.errors.append(error)
        self._expire(store, now)
        result.running = store.running()
        return result

    def _queues(self, described: list[Json], store: Store) -> list[Queue]:
        queues = [Queue(each["jobQueueName"], each["jobQueueArn"]) for each in described if self._is_read(each)]
        # Jobs outlive their queue, and their rows must still be closed.
        deleted = store.queues_with_open_rows() - {each["jobQueueName"] for each in described}
        queues += [Queue(name, f"{self._arn_prefix}/{name}", exists=False) for name in sorted(deleted)]
        return [queue for queue in queues if self._is_wanted(queue.name, queue.arn)]

    def _is_wanted(self, name: str, arn: str) -> bool:
        return not self._wanted or name in self._wanted or arn in self._wanted

    def _is_read(self, queue: Json) -> bool:
        name, why_not = queue["jobQueueName"], _OTHER_QUEUES.get(queue.get("jobQueueType", ""))
        if why_not and name not in self._passed_over and self._is_wanted(name, queue["jobQueueArn"]):
            self._passed_over.add(name)
            log.warning("The job queue %s is left out: %s.", name, why_not)
        return not why_not

    def _unknown_queues(self, described: list[Json]) -> list[AwsError]:
        known = {each[key] for each in described for key in ("jobQueueName", "jobQueueArn")}
        if not (unknown := [name for name in self._wanted if name not in known]):
            return []
        others = ", ".join(sorted(each["jobQueueName"] for each in described)[:20]) or "none"
        return [SettingsError(f"{self._aws.region} has no job queue {', '.join(unknown)}. Its queues: {others}.")]

    def _expire(self, store: Store, now: float) -> None:
        while self._retention:
            with store.writing() as connection:
                if not delete_some_before(connection, store.source, max(now - self._retention, 0)):
                    return
