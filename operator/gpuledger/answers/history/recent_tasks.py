"""The tasks that have lately held GPUs, from which starts are estimated."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection, text

from gpuledger.ledger.encoding import moment
from gpuledger.model.gpus.models import model_of_product
from gpuledger.model.requests import Request

LOOK_BACK_SECONDS = 30 * 86400
TASKS_OF_A_PROJECT = 2000
_TASKS_OF_ALL = 20_000


class PastTask(NamedTuple):
    request: Request
    """As it came, with its project."""
    workflow: str | None
    step: str | None
    seconds: float
    """For which it held its GPUs."""


# The projects are read off their index, one step each. Where several clusters share the ledger, the pods tell which.
_RECENT = text("""
WITH RECURSIVE projects AS (
    SELECT min(project) AS name FROM gpuledger.task_rows
    UNION ALL
    SELECT (SELECT min(project) FROM gpuledger.task_rows WHERE project > name) FROM projects WHERE name IS NOT NULL
), here AS (SELECT min(cluster) AS cluster FROM gpuledger.task_rows WHERE id = ANY(:pod_uids))
SELECT t.* FROM here, projects, LATERAL (
    SELECT project, workflow, step, username, gpus, namespace, domain, priority, requested_gpu_models,
           date_part('epoch', created_at) AS created_at, date_part('epoch', closed_at - scheduled_at) AS seconds,
           (SELECT jsonb_object_agg(key, labels -> key) FROM unnest(CAST(:keys AS text[])) key
            WHERE labels ? key) AS labels
    FROM gpuledger.task_rows
    WHERE project = name AND created_at >= :since AND gpus > 0 AND closed_at >= scheduled_at AND state <> 'lost'
      AND platform = 'kubernetes' AND cluster = coalesce(here.cluster, cluster)
    ORDER BY task_rows.created_at DESC
    LIMIT (SELECT least(:of_each, greatest(:of_all / count(*), 100)) FROM projects)
) t
""")


def recent_tasks(
    connection: Connection, now: float, pod_uids: Collection[str], label_keys: Collection[str]
) -> list[PastTask]:
    """Each project's latest that have ended, in the cluster of these pods, with only these of their labels."""
    given = {"since": moment(now - LOOK_BACK_SECONDS), "pod_uids": list(pod_uids), "keys": list(label_keys)}
    rows = connection.execute(_RECENT, given | {"of_each": TASKS_OF_A_PROJECT, "of_all": _TASKS_OF_ALL})
    tasks = []
    for project, workflow, step, user, gpus, namespace, domain, priority, models, created_at, seconds, labels in rows:
        models = tuple(map(model_of_product, models or ()))
        whose = (namespace or "", "", project, domain, user)
        request = Request("", "waiting", gpus, created_at, *whose, priority or 0, labels or {}, models)
        tasks.append(PastTask(request, workflow, step, seconds))
    return tasks
