"""How far the record is complete: checkpoints, gaps, and rows whose objects vanished unseen."""

from collections.abc import Collection
from typing import Literal, NamedTuple

from sqlalchemy import Connection, delete, func, select, text
from sqlalchemy.dialects.postgresql import insert

from gpuledger.ledger.encoding import moment
from gpuledger.ledger.rows import LOST, PROGRESS, Source
from gpuledger.ledger.tables import checkpoints, gap_rows

GapReason = Literal["history-expired", "buffer-full", "row-refused"]


class Checkpoint(NamedTuple):
    """Every event up to `version` is written, and that includes all from before `seen_at`."""

    version: int
    seen_at: float
    unbroken_since: float | None = None
    """Since when this replica has missed nothing."""


class Gap(NamedTuple):
    reason: GapReason
    started_at: float
    ended_at: float
    dropped_rows: int | None = None


class Census(NamedTuple):
    """All that existed at `version`. An open row from before it whose object is not among them has vanished."""

    version: int
    ids: Collection[str]
    last_complete_at: float


_VANISHED = """cluster = :cluster AND platform = :platform
    AND NOT EXISTS (SELECT FROM unnest(CAST(:ids AS text[])) live WHERE live = id)"""
_CLOSE_VANISHED = {
    "pods": text(f"""
        UPDATE gpuledger.task_rows
        SET state = CASE WHEN state = ANY (:unfinished) THEN :lost ELSE state END,
            closed_at = greatest(:at, created_at, scheduled_at, started_at)
        WHERE closed_at IS NULL AND version <= :version AND {_VANISHED}""").bindparams(
        unfinished=list(PROGRESS), lost=LOST
    ),
    "nodes": text(f"""
        UPDATE gpuledger.node_lives SET deleted_at = greatest(:at, created_at), deleted_version = :version
        WHERE deleted_at IS NULL AND first_version <= :version AND {_VANISHED}"""),
}


def read_checkpoint(connection: Connection, source: Source, resource: str) -> Checkpoint | None:
    row = connection.execute(select(checkpoints).filter_by(cluster=source.cluster, resource=resource)).first()
    return Checkpoint(row.version, row.seen_at.timestamp()) if row else None


def write_checkpoint(connection: Connection, source: Source, resource: str, checkpoint: Checkpoint) -> None:
    key = {"cluster": source.cluster, "resource": resource}
    position = {"version": checkpoint.version, "seen_at": moment(checkpoint.seen_at)}
    # By time, not by version: a cluster restored from a backup counts versions anew.
    connection.execute(
        insert(checkpoints)
        .values(key | position)
        .on_conflict_do_update(index_elements=key, set_=position, where=checkpoints.c.seen_at <= position["seen_at"])
    )
    if checkpoint.unbroken_since is not None:
        # A replica that starts while Postgres is down cannot know that this one was recording.
        connection.execute(
            delete(gap_rows)
            .filter_by(**key, reason="history-expired")
            .where(gap_rows.c.started_at >= moment(checkpoint.unbroken_since))
            .where(gap_rows.c.ended_at <= position["seen_at"])
        )


def write_gap(connection: Connection, source: Source, resource: str, gap: Gap) -> None:
    key = {"cluster": source.cluster, "resource": resource, "reason": gap.reason, "started_at": moment(gap.started_at)}
    statement = insert(gap_rows).values(**key, ended_at=moment(gap.ended_at), dropped_rows=gap.dropped_rows)
    # Two replicas that come back after one outage report it twice, and it ended when the first came back.
    ended_at = func.least(gap_rows.c.ended_at, statement.excluded.ended_at)
    connection.execute(statement.on_conflict_do_update(index_elements=key, set_={"ended_at": ended_at}))


def close_vanished(connection: Connection, source: Source, resource: str, census: Census) -> None:
    values = {"version": census.version, "ids": list(census.ids), "at": moment(census.last_complete_at)}
    connection.execute(_CLOSE_VANISHED[resource], values | source._asdict())
