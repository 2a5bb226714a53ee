"""When the ledger may be incomplete."""

from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, text

from gpuledger.answers.sql import records
from gpuledger.formats.periods import Period, minute


class Gap(NamedTuple):
    cluster: str
    started_at: datetime | None
    ended_at: datetime | None
    reason: str
    """As in `gpuledger.coverage_gaps`, or `not-yet-recording`, or `not-recording` since `started_at`."""

    def within(self, period: Period) -> Period:
        """An end that is open is the period's."""
        return Period(self.started_at or period.since, self.ended_at or period.until)


# A cluster's oldest node was in its first listing. The recursion steps through the index, one probe to a cluster.
_GAPS = """
WITH RECURSIVE oldest AS (
    (SELECT cluster, id, created_at FROM gpuledger.node_lives
     WHERE platform = 'kubernetes' ORDER BY cluster, created_at LIMIT 1)
    UNION ALL
    SELECT following.* FROM oldest, LATERAL (
        SELECT cluster, id, created_at FROM gpuledger.node_lives
        WHERE platform = 'kubernetes' AND cluster > oldest.cluster ORDER BY cluster, created_at LIMIT 1) following
)
SELECT * FROM (
    SELECT DISTINCT cluster, nullif(started_at, 'epoch') AS started_at, ended_at, reason FROM gpuledger.gap_rows
    WHERE started_at < :until AND ended_at >= :since
    UNION ALL
    SELECT cluster, since, NULL, 'not-recording' FROM gpuledger.recording, gpuledger.silent_since(cluster) since
    WHERE since < :until
    UNION ALL
    SELECT n.cluster, NULL, s.seen_at, 'not-yet-recording'
    FROM oldest n, LATERAL (SELECT min(seen_at) AS seen_at FROM gpuledger.node_states WHERE life_id = n.id) s
    WHERE s.seen_at > :since AND n.created_at < least(:until, s.seen_at - interval '15 minutes')
    UNION ALL
    SELECT cluster, NULL, seen_at, 'not-yet-recording' FROM gpuledger.checkpoints
    WHERE resource = 'first-poll' AND seen_at > :since
) gaps WHERE :cluster IS NULL OR cluster = :cluster ORDER BY started_at NULLS FIRST, cluster
"""


def gaps_in(connection: Connection, period: Period, cluster: str | None) -> list[Gap]:
    return records(connection, Gap, text(_GAPS), cluster=cluster, **period._asdict())


def holes_in(connection: Connection, period: Period, cluster: str | None) -> list[Gap]:
    """Those in the midst of the record: not the time before it, nor a lag, which is told in its own words."""
    return [gap for gap in gaps_in(connection, period, cluster) if gap.started_at and gap.ended_at]


def gap_notes(gaps: list[Gap]) -> list[str]:
    notes = list(map(_gap_note, gaps[:3]))
    if len(gaps) > 3:
        notes.append(f"There are {len(gaps) - 3} more coverage gaps: see the view gpuledger.coverage_gaps.")
    return notes


def _gap_note(gap: Gap) -> str:
    since, until = (moment and minute(moment) for moment in (gap.started_at, gap.ended_at))
    when = f"from {since} to {until}" if since and until else f"since {since}" if since else f"before {until}"
    effect = "tasks and machines of that time may be missing" if until else "tasks and machines count only up to then"
    return f"Coverage gap in cluster {gap.cluster} {when} UTC ({gap.reason}). Its {effect}."
