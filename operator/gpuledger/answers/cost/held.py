"""The time for which tasks had GPUs on a node. A budget counts this, as reports do."""

from collections.abc import Collection
from datetime import datetime

from sqlalchemy import Connection, text

from gpuledger.model.gpus.models import model_of_product
from gpuledger.model.pods.charge import Charge
from gpuledger.model.requests import Request

_BY_KIND = """
SELECT namespace, project, domain, quotas, models, labels, sum(gpus * gpuledger.span(since, until)) / 3600 FROM (
    SELECT t.namespace, t.project, t.quotas, (SELECT domain FROM gpuledger.task_rows WHERE id = t.id),
           CASE WHEN s.gpu_model IS NULL THEN t.requested_gpu_models ELSE ARRAY[s.gpu_model] END AS models,
           (SELECT jsonb_object_agg(key, t.labels -> key) FROM unnest(CAST(:keys AS text[])) key
            WHERE t.labels ? key) AS labels,
           coalesce(request.gpus, t.gpus) AS gpus,
           greatest(t.scheduled_at, t.valid_from, request.since, :since) AS since,
           least(coalesce(t.closed_at, gpuledger.silent_since(t.cluster), now()), n.replaced_at,
                 CASE WHEN t.exit_code IS NULL THEN n.deleted_at END, t.valid_until, request.until, :until) AS until
    FROM gpuledger.task_spans t
    LEFT JOIN gpuledger.node_states s ON s.id = t.node_state_id
    LEFT JOIN gpuledger.node_lives n ON n.id = s.life_id
    LEFT JOIN LATERAL gpuledger.held_spans(t.requests) request ON true
    WHERE t.cluster = :cluster AND t.scheduled_at < :until AND (
        t.closed_at BETWEEN :since AND CAST(:until AS timestamptz) + '24 hours' OR t.closed_at IS NULL
        OR (t.closed_at - t.scheduled_at > '1 day' AND t.scheduled_at < :until))) held
WHERE since < until AND gpus > 0 GROUP BY 1, 2, 3, 4, 5, 6
"""


def gpu_hours_by_kind(
    connection: Connection, cluster: str, since: datetime, until: datetime, label_keys: Collection[str]
) -> list[tuple[Request, float]]:
    """One request stands for all the tasks that no quota could tell apart, if selectors look only at these labels."""
    given = {"cluster": cluster, "since": since, "until": until, "keys": list(label_keys)}
    found = []
    for namespace, project, domain, quotas, models, labels, gpu_hours in connection.execute(text(_BY_KIND), given):
        request = Request("", "ended", 1, 0, namespace, domain=domain, labels=labels or {})
        charge, models = Charge(project, domain, quotas=tuple(quotas or ())), map(model_of_product, models or ())
        found.append((request._replace(charge=charge, gpu_models=tuple(models)), float(gpu_hours)))
    return found
