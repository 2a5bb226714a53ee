"""What the collector reads back from the ledger. It keeps nothing else between polls, so any poll can be the first."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from sqlalchemy import Connection, Executable, delete, func, or_, select

from gpuledger.batch.instances import CONTAINER_INSTANCE, Host
from gpuledger.batch.jobs import JOB_QUEUE
from gpuledger.ledger.coverage import Checkpoint, read_checkpoint, write_checkpoint
from gpuledger.ledger.database import Database
from gpuledger.ledger.encoding import moment
from gpuledger.ledger.placements import take_turn
from gpuledger.ledger.rows import LOST, Source
from gpuledger.ledger.tables import checkpoints, node_lives, node_states, task_rows
from gpuledger.model.nodes.node import Machine

PLATFORM = "aws-batch"
TRANSACTION_SECONDS = 60
_FIRST_POLL = "first-poll"
_QUEUE = task_rows.c.labels[JOB_QUEUE].astext


class Store(NamedTuple):
    database: Database
    source: Source

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        with self.database.transaction(deadline=TRANSACTION_SECONDS) as connection:
            take_turn(connection, self.source)
            yield connection

    def mark_first_poll(self, now: float) -> None:
        """Reports warn of the time before it: AWS had forgotten its machines, and the older jobs."""
        with self.writing() as connection:
            if not read_checkpoint(connection, self.source, _FIRST_POLL):
                write_checkpoint(connection, self.source, _FIRST_POLL, Checkpoint(0, now))

    def open_rows(self, queue: str) -> set[str]:
        rows = select(task_rows.c.id).filter_by(**self.source._asdict(), closed_at=None).where(queue == _QUEUE)
        return {row.id for row in self._read(rows)}

    def queues_with_open_rows(self) -> set[str]:
        rows = select(_QUEUE.label("queue")).filter_by(**self.source._asdict(), closed_at=None).distinct()
        return {row.queue for row in self._read(rows)}

    def closed_jobs(self, job_ids: Collection[str]) -> set[str]:
        """Those that have rows, all with a known end."""
        rows = (
            select(task_rows.c.pod_name)
            .filter_by(**self.source._asdict())
            .where(task_rows.c.pod_name == func.any(list(job_ids)))
            .group_by(task_rows.c.pod_name)
            .having(func.bool_and(task_rows.c.closed_at.is_not(None) & (task_rows.c.state != LOST)))
        )
        return {row.pod_name for row in self._read(rows)} if job_ids else set()

    def running(self) -> list[Any]:
        rows = select(task_rows).filter_by(**self.source._asdict(), state="running", closed_at=None)
        return self._read(rows)

    # An unfinished job is followed by its open row. One that has none, such as a parent, gets a checkpoint instead.
    def followed(self, queue_arn: str) -> set[str]:
        prefix = f"{queue_arn}/"
        marks = select(checkpoints.c.resource).filter_by(cluster=self.source.cluster)
        marks = marks.where(checkpoints.c.resource.startswith(prefix, autoescape=True))
        return {row.resource.removeprefix(prefix) for row in self._read(marks)}

    def follow(self, connection: Connection, queue_arn: str, job_ids: Collection[str], now: float) -> None:
        for job_id in job_ids:
            write_checkpoint(connection, self.source, f"{queue_arn}/{job_id}", Checkpoint(0, now))

    def unfollow(self, connection: Connection, queue_arn: str, job_ids: Collection[str]) -> None:
        marks = checkpoints.c.resource.in_([f"{queue_arn}/{job_id}" for job_id in job_ids])
        connection.execute(delete(checkpoints).filter_by(cluster=self.source.cluster).where(marks))

    def hosts(
        self, region: str, *, ended_after: float | None = None, arns: Collection[str] | None = None
    ) -> list[Host]:
        """The machines that are up, and with `ended_after` those that were since then."""
        lives, states = node_lives.c, node_states.c
        recent = [lives.deleted_at >= moment(ended_after)] if ended_after else []
        found = (
            select(lives.id, lives.created_at, *(states[name] for name in Machine._fields))
            .join_from(node_lives, node_states, lives.id == states.life_id)
            .where(lives.cluster == self.source.cluster, lives.platform == PLATFORM, states.region == region)
            .where(or_(lives.deleted_at.is_(None), *recent))
            .order_by(states.version)
        )
        if arns is not None:
            found = found.where(states.node_labels[CONTAINER_INSTANCE].astext.in_(arns))
        latest = {
            life: Host(life, Machine._make(facts), born and born.timestamp())
            for life, born, *facts in self._read(found)
        }
        return list(latest.values())

    def last_used(self, instance_ids: Collection[str]) -> dict[str, float]:
        rows = (
            select(task_rows.c.node_name, func.max(task_rows.c.closed_at))
            .filter_by(**self.source._asdict())
            .where(task_rows.c.node_name.in_(instance_ids))
            .group_by(task_rows.c.node_name)
        )
        return {name: end.timestamp() for name, end in self._read(rows) if end}

    def _read(self, query: Executable) -> list[Any]:
        with self.database.transaction(deadline=TRANSACTION_SECONDS) as connection:
            return list(connection.execute(query))
