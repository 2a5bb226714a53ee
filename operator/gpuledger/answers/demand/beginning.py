"""When the ledger's knowledge begins. The time before that is unknown, and must not count as 0."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import Connection, text

from gpuledger.answers.history.gaps import Gap
from gpuledger.formats.periods import Period

_FIRST_SIGNS = """
SELECT cluster, min(at) FROM (
    SELECT cluster, created_at AS at FROM gpuledger.node_lives
    UNION ALL SELECT cluster, valid_from FROM gpuledger.quota_states
    UNION ALL SELECT cluster, valid_from FROM gpuledger.setting_states) signs
WHERE at IS NOT NULL AND (:cluster IS NULL OR cluster = :cluster) GROUP BY cluster
"""
_FIRST_TASK = """
SELECT min(created_at) FROM gpuledger.task_rows
WHERE (:cluster IS NULL OR cluster = :cluster) AND cluster <> ALL (:known)
"""


def beginning(connection: Connection, period: Period, cluster: str | None, gaps: Sequence[Gap]) -> datetime | None:
    """If it is after the period's start. A gap with no start is the time before a cluster's record, or retention's."""
    begins: dict[str, datetime] = dict(connection.execute(text(_FIRST_SIGNS), {"cluster": cluster}).all())
    stated = {
        gap.cluster: gap.ended_at for gap in sorted(gaps, key=lambda gap: gap.within(period)) if not gap.started_at
    }
    known = [at for at in (begins | stated).values() if at]
    if not any(at <= period.since for at in known):
        known += filter(None, [connection.scalar(text(_FIRST_TASK), {"cluster": cluster, "known": list(stated)})])
    return began if (began := min(known, default=period.since)) > period.since else None
