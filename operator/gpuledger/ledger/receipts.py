"""Tells whether a database still has all that this process wrote to it.

Each transaction leaves its number. A lagging replica, a backup and an empty database all show an earlier number than
the last that was committed, whether or not a connection broke on the way.
"""

import uuid
from datetime import timedelta

from sqlalchemy import BigInteger, Column, Connection, DateTime, Table, Text, delete, func, select
from sqlalchemy.dialects.postgresql import insert

from gpuledger.ledger.rows import Source
from gpuledger.ledger.tables import metadata

KEPT = timedelta(days=7)

writer_receipts = Table(
    "writer_receipts",
    metadata,
    Column("writer", Text, primary_key=True),
    Column("number", BigInteger, nullable=False),
    Column("written_at", DateTime(timezone=True), nullable=False),
)
record_ids = Table(
    "record_ids", metadata, Column("cluster", Text, primary_key=True), Column("id", Text, nullable=False)
)


class Receipts:
    """For one transaction at a time."""

    def __init__(self) -> None:
        self._writer = str(uuid.uuid4())
        self._issued = 0
        self._committed = 0

    def any_missing(self, connection: Connection) -> bool:
        stored = connection.scalar(select(writer_receipts.c.number).filter_by(writer=self._writer))
        return (stored or 0) < self._committed

    def leave(self, connection: Connection) -> None:
        self._issued += 1  # Never used twice, so a server that we left and come back to is found out too.
        receipt = {"number": self._issued, "written_at": func.now()}
        statement = insert(writer_receipts).values(writer=self._writer, **receipt)
        connection.execute(statement.on_conflict_do_update(index_elements=["writer"], set_=receipt))

    def note_commit(self) -> None:
        self._committed = self._issued


def record_id(connection: Connection, source: Source) -> str:
    """A cluster's record gets a new id whenever it begins from nothing.

    A replica that starts on an emptied database takes it for a new one, and writes checkpoints that know of no loss.
    The id tells the other replicas not to believe those.
    """
    connection.execute(insert(record_ids).values(cluster=source.cluster, id=str(uuid.uuid4())).on_conflict_do_nothing())
    found: str = connection.execute(select(record_ids.c.id).filter_by(cluster=source.cluster)).scalar_one()
    return found


def delete_old_receipts(connection: Connection) -> None:
    """A process that outlives its receipt replays from the last checkpoint, which does no harm."""
    connection.execute(delete(writer_receipts).where(writer_receipts.c.written_at < func.now() - KEPT))
