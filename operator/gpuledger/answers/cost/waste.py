"""Tasks that used little of what they asked for, by what the idle part cost."""

from collections.abc import Mapping
from typing import NamedTuple

import orjson
from sqlalchemy import Connection, text

from gpuledger.answers.people import people
from gpuledger.answers.sql import EVERYONE, IN_SCOPE, Scope, records
from gpuledger.formats.periods import Period
from gpuledger.ledger.split import read_split
from gpuledger.prometheus.usage import Usage

LOW_GPU_PERCENT = 40.0


class Thresholds(NamedTuple):
    """What counts as low use, in percentages of the request."""

    gpu: float = LOW_GPU_PERCENT
    cpu: float = 25
    memory: float = 25


class Waste(NamedTuple):
    id: str
    cluster: str
    namespace: str | None
    pod_name: str | None
    project: str | None
    username: str | None
    person: str | None
    workflow: str | None
    run_id: str | None
    step: str | None
    state: str
    gpus: int | None
    cpu_cores: float | None
    memory_bytes: int | None
    gpu_utilisation_percent: float | None
    peak_gpu_memory_bytes: int | None
    mean_cpu_cores: float | None
    peak_rss_bytes: int | None
    cpu_percent: float | None
    memory_percent: float | None
    underused: str
    """Those of `gpu`, `cpu` and `memory` that are below their threshold."""
    hours: float
    cost: float | None
    idle_cost: float | None


# For `OFFSET 0`, see `ledger.planner.fenced`.
_RANKED = f"""
WITH live AS (SELECT * FROM jsonb_populate_recordset(CAST(NULL AS gpuledger.usage), CAST(:live AS jsonb))),
swept AS (SELECT * FROM gpuledger.costs_between(:since, :until)),
measured AS (
    SELECT c.hours, c.cost, u.* FROM swept c, LATERAL (SELECT * FROM gpuledger.usage WHERE id = c.id OFFSET 0) u
    WHERE u.id NOT IN (SELECT id FROM live)
    UNION ALL
    SELECT c.hours, c.cost, live.* FROM swept c JOIN live USING (id))
SELECT t.id, t.cluster, t.namespace, t.pod_name, t.project, t.username, p.shown_as AS person, t.workflow, t.run_id,
       t.step, t.state, t.gpus, t.cpu_cores, t.memory_bytes,
       m.gpu_utilisation_percent, m.peak_gpu_memory_bytes, m.mean_cpu_cores, m.peak_rss_bytes,
       used.cpu AS cpu_percent, used.memory AS memory_percent, m.hours, m.cost,
       concat_ws(', ', CASE WHEN idle.gpu > 0 THEN 'gpu' END, CASE WHEN idle.cpu > 0 THEN 'cpu' END,
                 CASE WHEN idle.memory > 0 THEN 'memory' END) AS underused,
       m.cost * coalesce(weight.idle_charged / nullif(weight.charged, 0), 0) AS idle_cost
FROM measured m
CROSS JOIN LATERAL (
    SELECT t.*, coalesce(gpuledger.cards_of(t.gpu_parts, t.node_state_id), t.gpu_cards,
                         t.gpus * coalesce(s.cards_per_gpu, 1), 0) AS cards,
           coalesce(s.node_gpu_cards, s.node_gpus, 0) AS node_cards
    FROM (SELECT * FROM gpuledger.task_rows WHERE {IN_SCOPE}) t
    LEFT JOIN gpuledger.node_states s ON s.id = t.node_state_id
    WHERE t.id = m.id OFFSET 0) t
LEFT JOIN gpuledger.person_names p USING (username),
LATERAL (SELECT CASE WHEN t.gpus > 0 THEN m.gpu_utilisation_percent END AS gpu,
                100 * m.mean_cpu_cores / nullif(t.cpu_cores, 0) AS cpu,
                100 * CAST(m.peak_rss_bytes AS double precision) / nullif(t.memory_bytes, 0) AS memory) used,
LATERAL (SELECT CASE WHEN used.gpu < :gpu THEN t.cards * (1 - used.gpu / 100) ELSE 0 END AS gpu,
                CASE WHEN used.cpu < :cpu THEN t.cpu_cores - m.mean_cpu_cores ELSE 0 END AS cpu,
                CASE WHEN used.memory < :memory THEN t.memory_bytes - m.peak_rss_bytes ELSE 0 END AS memory) idle,
LATERAL (SELECT gpuledger.weight(idle.gpu, idle.cpu, idle.memory) AS idle,
                gpuledger.split_weight(:split, t.node_cards, idle.gpu, idle.cpu, idle.memory) AS idle_charged,
                gpuledger.split_weight(:split, t.node_cards, t.cards, coalesce(t.cpu_cores, 0),
                                       coalesce(t.memory_bytes, 0)) AS charged) weight
WHERE weight.idle > 0
ORDER BY idle_cost DESC NULLS LAST, weight.idle * m.hours DESC, t.id LIMIT :limit
"""


def waste(
    connection: Connection,
    period: Period,
    scope: Scope = EVERYONE,
    *,
    below: Thresholds | None = None,
    live: Mapping[str, Usage] | None = None,
    limit: int | None = None,
) -> list[Waste]:
    """Dearest first, then unpriced tasks by their idle weight and hours. `live` is the use of running tasks.

    Where a machine is split by its cards alone, CPU and memory cost nothing, and so does leaving them unused.
    """
    use = orjson.dumps([{"id": id, **usage._asdict()} for id, usage in (live or {}).items()]).decode()
    values = period._asdict() | (below or Thresholds())._asdict() | scope.values(people(connection))
    return records(connection, Waste, text(_RANKED), live=use, limit=limit, split=read_split(connection), **values)
