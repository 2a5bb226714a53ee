"""Whether a run has ever started a task, also one whose pod is gone."""

from collections.abc import Collection

from sqlalchemy import Connection, text

_HAVE_STARTED = text("""
SELECT t.id, bool_or(NOT r.never_started) AS started
FROM gpuledger.task_rows t
CROSS JOIN LATERAL (SELECT * FROM gpuledger.runs WHERE run_id = t.run_id OFFSET 0) r
WHERE t.id = ANY(:ids) AND (r.cluster, r.namespace) = (t.cluster, t.namespace)
  AND r.created_at <= t.created_at AND t.created_at <= r.last_created_at
GROUP BY t.id
""")


def have_started(connection: Connection, pod_uids: Collection[str]) -> dict[str, bool]:
    """Of the run of each pod that the ledger knows."""
    return {row.id: row.started for row in connection.execute(_HAVE_STARTED, {"ids": list(pod_uids)})}
