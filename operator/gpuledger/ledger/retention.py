"""Deletes what ended long ago, a little at a time, so that no lock is held for long."""

from sqlalchemy import Connection, text

from gpuledger.ledger.encoding import moment
from gpuledger.ledger.rows import Source

BATCH_ROWS = 1000


def _superseded(table: str, follows: str) -> str:
    """It returns the time until which each state held."""
    return f"""DELETE FROM gpuledger.{table} s WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM gpuledger.{table} s WHERE cluster = :cluster AND valid_from < :cutoff AND EXISTS (
            SELECT FROM gpuledger.{table} later WHERE {follows} AND later.valid_from < :cutoff)
        ORDER BY valid_from LIMIT :limit))
        RETURNING (SELECT min(valid_from) FROM gpuledger.{table} later WHERE {follows})"""


def _deleted(table: str, fact: str) -> str:
    """The mark of a deletion goes last, or the state before it would stand again."""
    return f"""DELETE FROM gpuledger.{table} WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM gpuledger.{table} s WHERE cluster = :cluster AND valid_from < :cutoff AND {fact} IS NULL
            AND NOT EXISTS (SELECT FROM gpuledger.{table} other WHERE other.id = s.id AND other.version < s.version)
        LIMIT :limit))"""


def _leaving_a_gap(deletion: str) -> str:
    """One gap a cluster covers all that is gone. A report would otherwise pass that time off as idle, or as free."""
    return f"""WITH gone(at) AS ({deletion}), gap AS (
        INSERT INTO gpuledger.gap_rows (cluster, resource, reason, started_at, ended_at)
        SELECT :cluster, 'pods', 'retention', 'epoch', max(at) FROM gone HAVING count(*) > 0
        ON CONFLICT (cluster, resource, reason, started_at)
        DO UPDATE SET ended_at = greatest(gap_rows.ended_at, excluded.ended_at))
    SELECT FROM gone"""


_NEXT_VERSION = "later.id = s.id AND later.version > s.version"
# A task's team is told by the quotas as they were when it began.
_BEFORE_ANY_TASK = """later.valid_from <= coalesce(
    (SELECT min(created_at) FROM gpuledger.task_rows WHERE cluster = :cluster AND created_at < :cutoff), :cutoff)"""
_DELETIONS = (
    _leaving_a_gap("""DELETE FROM gpuledger.task_rows WHERE id = ANY (ARRAY(
        SELECT id FROM gpuledger.task_rows WHERE cluster = :cluster AND closed_at < :cutoff
        ORDER BY closed_at LIMIT :limit FOR UPDATE SKIP LOCKED)) RETURNING closed_at"""),
    _leaving_a_gap("""DELETE FROM gpuledger.node_lives WHERE id = ANY (ARRAY(
        SELECT id FROM gpuledger.node_lives n WHERE cluster = :cluster AND deleted_at < :cutoff AND NOT EXISTS (
            SELECT FROM gpuledger.node_states s JOIN gpuledger.task_rows t ON t.node_state_id = s.id
            WHERE s.life_id = n.id)
        LIMIT :limit FOR UPDATE SKIP LOCKED)) RETURNING deleted_at"""),
    "DELETE FROM gpuledger.gap_rows WHERE cluster = :cluster AND ended_at < :cutoff AND reason <> 'retention'",
    _leaving_a_gap(_superseded("quota_states", f"{_NEXT_VERSION} AND {_BEFORE_ANY_TASK}")),
    _leaving_a_gap(_superseded("usable_gpu_states", _NEXT_VERSION)),
    _superseded("setting_states", "later.cluster = s.cluster AND later.valid_from > s.valid_from"),
    _deleted("quota_states", "spec"),
    _deleted("usable_gpu_states", "gpus"),
)


def delete_some_before(connection: Connection, source: Source, cutoff: float) -> int:
    """Returns how many rows went. Call it again until that is 0."""
    values = {"cluster": source.cluster, "cutoff": moment(cutoff), "limit": BATCH_ROWS}
    return sum(connection.execute(text(deletion), values).rowcount for deletion in _DELETIONS)
