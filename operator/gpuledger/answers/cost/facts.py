"""SQL for what a piece of a period cost, and whose that was. Reports, summaries and statements are all made of this.

It ends in `facts`: rows with the columns of `gpuledger.day_sums`, and `at`, the start of their piece.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from gpuledger.answers.days import Piece
from gpuledger.formats.periods import Period

WHOSE = "is_idle, cluster, namespace, project, username, workflow, instance_type, gpu_model, capacity_type, quotas, era"
AMOUNTS = (
    "tasks", "continued", "bound", "priced", "gpu_hours", "cost", "unpriced_hours", "wait", "waited", "busy", "measured"
)  # fmt: skip
_COLUMNS = ", ".join([WHOSE, "labels", *AMOUNTS])

# Each task that held a machine or was created in the piece.
_SWEPT = """
swept AS MATERIALIZED (SELECT * FROM gpuledger.span_costs(:since, :until) WHERE :since < now()),
charged AS (
    SELECT CAST(:since AS timestamptz) AS since, CAST(:until AS timestamptz) AS until, id, span, sum(hours) AS hours,
           sum(gpu_hours) AS gpu_hours, sum(cost) AS cost, sum(unpriced_hours) AS unpriced_hours
    FROM (SELECT id, span, hours, gpu_hours, cost, unpriced_hours FROM swept WHERE id IS NOT NULL
          UNION ALL
          SELECT id, '-infinity', NULL, 0, NULL, 0 FROM gpuledger.task_rows
          WHERE created_at >= :since AND created_at < :until) held_or_created
    GROUP BY id, span)"""
_IDLE = """
SELECT :since, true, cluster, NULL, NULL, NULL, NULL, NULL,
       (SELECT gpu_model FROM gpuledger.node_states WHERE life_id = machine_id ORDER BY version LIMIT 1), NULL,
       NULL, NULL, NULL, 0, 0, 1, num_nonnulls(cost), gpu_hours, cost, unpriced_hours, 0, 0, 0, 0, true
FROM swept, LATERAL (SELECT cluster FROM gpuledger.node_lives WHERE id = machine_id OFFSET 0) machine
WHERE id IS NULL"""

_KEPT = """
kept AS (SELECT id AS day_id, since, until FROM gpuledger.days WHERE id = ANY (:days)),
charged AS (SELECT * FROM gpuledger.day_tasks JOIN kept USING (day_id) WHERE day_id = ANY (:days))"""
_SUMMED = f"SELECT since, {_COLUMNS}, true FROM gpuledger.day_sums JOIN kept USING (day_id) WHERE day_id = ANY (:days)"

# A task may be in several pieces and spans. It is counted in that of its creation, or else in the first.
# One is settled if it ended in the piece, and either began there or was `continued` from before: nothing that is
# learnt of a later time changes it, and whether it counts depends only on whether the piece is its period's first.
# For `OFFSET 0`, see `ledger.planner.fenced`.
_DESCRIBED = """
described AS (
    SELECT c.id, c.span, c.hours, c.gpu_hours, c.cost, c.unpriced_hours, c.since AS at, false AS is_idle,
           cluster, namespace, project, username, workflow, instance_type, gpu_model, capacity_type, quotas, labels,
           era, is_settled, wait, CAST(counts AND NOT (is_settled AND is_older) AS integer) AS tasks,
           CAST(counts AND is_settled AND is_older AS integer) AS continued,
           num_nonnulls(c.hours) AS bound, num_nonnulls(c.cost) AS priced, num_nonnulls(wait) AS waited,
           c.gpu_hours * busy AS busy, c.gpu_hours * num_nonnulls(busy) AS measured
    FROM charged c, LATERAL (
        SELECT t.cluster, t.namespace, t.project, t.username, t.workflow, t.quotas, t.labels,
               s.instance_type, s.gpu_model, s.capacity_type, u.gpu_utilisation_percent AS busy,
               (CAST(:changes AS timestamptz[]))[width_bucket(
                   coalesce(t.valid_from, t.scheduled_at, t.created_at), CAST(:changes AS timestamptz[]))] AS era,
               t.created_at < c.since AS is_older,
               coalesce(t.closed_at >= c.since AND greatest(t.closed_at, t.created_at, t.scheduled_at) < c.until
                        AND (t.created_at < c.since) = (coalesce(t.scheduled_at, t.created_at) < c.since), false)
                   AS is_settled,
               CASE WHEN t.created_at >= :first AND t.created_at < :last
                    THEN t.created_at >= c.since AND t.created_at < c.until AND t.valid_from IS NULL
                    ELSE greatest(t.scheduled_at, :first) >= c.since AND t.span <= :first END AS counts,
               CASE WHEN t.created_at >= c.since AND t.created_at < c.until AND t.valid_from IS NULL
                    THEN gpuledger.span(t.created_at, coalesce(t.started_at, t.closed_at, now())) END AS wait
        FROM gpuledger.task_spans t
        LEFT JOIN gpuledger.node_states s ON s.id = t.node_state_id
        LEFT JOIN gpuledger.usage_rows u ON u.id = t.id
        WHERE t.id = c.id AND t.span = c.span OFFSET 0) t)"""


def facts_of(pieces: Sequence[Piece], period: Period, changes: Sequence[datetime]) -> tuple[str, dict[str, Any]]:
    """A WITH clause and its values, for any number of stored pieces of that period, or for one that is not stored.

    `changes` are the moments at which a quota changed.
    """
    values: dict[str, Any] = {"first": period.since, "last": period.until, "changes": list(changes)}
    if pieces[0].id:
        source, rest, values["days"] = _KEPT, _SUMMED, [piece.id for piece in pieces]
    else:
        source, rest, values = _SWEPT, _IDLE, values | pieces[0].period._asdict()
    facts = f"facts AS (SELECT at, {_COLUMNS}, is_settled FROM described UNION ALL {rest})"
    return f"WITH {source}, {_DESCRIBED}, {facts}", values
