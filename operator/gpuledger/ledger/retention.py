"""Deletes what ended long ago, a little at a time, so that no lock is held for long."""

from sqlalchemy import Connection, text

from gpuledger.ledger.encoding import moment
from gpuledger.ledger.rows import Source

BATCH_ROWS = 1000

_DELETIONS = (
    """DELETE FROM gpuledger.task_rows WHERE id = ANY (ARRAY(
           SELECT id FROM gpuledger.task_rows WHERE cluster = :cluster AND closed_at < :cutoff
           ORDER BY closed_at LIMIT :limit FOR UPDATE SKIP LOCKED))""",
    """DELETE FROM gpuledger.node_lives WHERE id = ANY (ARRAY(
           SELECT id FROM gpuledger.node_lives n WHERE cluster = :cluster AND deleted_at < :cutoff AND NOT EXISTS (
               SELECT FROM gpuledger.node_states s JOIN gpuledger.task_rows t ON t.node_state_id = s.id
               WHERE s.life_id = n.id)
           LIMIT :limit FOR UPDATE SKIP LOCKED))""",
    "DELETE FROM gpuledger.gap_rows WHERE cluster = :cluster AND ended_at < :cutoff",
)


def delete_some_before(connection: Connection, source: Source, cutoff: float) -> int:
    """Returns how many rows went. Call it again until that is 0."""
    values = {"cluster": source.cluster, "cutoff": moment(cutoff), "limit": BATCH_ROWS}
    return sum(connection.execute(text(deletion), values).rowcount for deletion in _DELETIONS)
