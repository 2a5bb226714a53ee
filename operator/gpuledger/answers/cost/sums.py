"""A period's tasks and machines, added up as far as a report's keys allow."""

from collections.abc import Iterable
from functools import cache
from math import fsum
from typing import NamedTuple

from sqlalchemy import Connection

from gpuledger.answers.cost.keys import GROUPINGS, Keys, label_of
from gpuledger.answers.cost.slices import slices_of
from gpuledger.answers.cost.teams import TEAM_KEY, team_key_of
from gpuledger.answers.cost.terms import TeamKey, Terms
from gpuledger.answers.sql import Scope, task_spans, with_steps
from gpuledger.formats.periods import Period


class Amounts(NamedTuple):
    """Figures that add up. A mean is kept as its two sums."""

    tasks: float = 0
    bound: float = 0
    """How many of the tasks, or machines, have any time to price."""
    priced: float = 0
    """How many have a cost."""
    gpu_hours: float = 0
    cost: float = 0
    unpriced_hours: float = 0
    wait: float = 0
    waited: float = 0
    spot: float = 0
    typed: float = 0
    busy: float = 0
    measured: float = 0
    idle_share: float = 0
    """The part of `cost` that is idle cost."""

    @staticmethod
    def of(parts: Iterable["Amounts"]) -> "Amounts":
        return Amounts(*map(fsum, zip(*parts, strict=True)))


class Part(NamedTuple):
    """Tasks that are alike in all that a report looks at."""

    reader: str | None
    """The address that is mailed about them."""
    keys: tuple[str | None, ...]
    person: str | None
    email: str | None
    team_key: TeamKey
    team: str | None
    amounts: Amounts


class Sums(NamedTuple):
    parts: list[Part]
    idle: dict[str, Amounts]
    """By cluster."""
    cost_of_tasks: dict[str, float]
    """By cluster. It is everyone's, whatever the filter."""


_SWEPT = "SELECT * FROM gpuledger.span_costs(:since, :until) WHERE :since < now()"
# Each task that held a machine or was created in the slice.
_TASKS = """
SELECT id, span, sum(hours) AS hours, sum(gpu_hours) AS gpu_hours, sum(cost) AS cost,
       sum(unpriced_hours) AS unpriced_hours
FROM (SELECT id, span, hours, gpu_hours, cost, unpriced_hours FROM swept WHERE id IS NOT NULL
      UNION ALL
      SELECT id, span, NULL, 0, NULL, 0 FROM chosen
      WHERE created_at >= :since AND created_at < :until AND valid_from IS NULL) held_or_created
GROUP BY id, span
"""
# A task may be in several slices and spans. It is counted in that of its creation, or else in the first.
# For `OFFSET 0`, see `ledger.planner.fenced`.
_DESCRIBED = f"""
SELECT tasks.*, t.* FROM tasks, LATERAL (
    SELECT ARRAY[{{keys}}] AS keys, CASE WHEN :by_user OR :personal THEN t.username END AS username, {TEAM_KEY},
           s.capacity_type, u.gpu_utilisation_percent,
           CASE WHEN t.created_at >= :first AND t.created_at < :last
                THEN t.created_at >= :since AND t.created_at < :until AND t.valid_from IS NULL
                ELSE greatest(t.scheduled_at, :first) >= :since AND t.span <= :first END AS counts,
           CASE WHEN t.created_at >= :since AND t.created_at < :until AND t.valid_from IS NULL
                THEN gpuledger.span(t.created_at, coalesce(t.started_at, t.closed_at, now())) END AS wait
    FROM chosen t
    LEFT JOIN gpuledger.node_states s ON s.id = t.node_state_id
    LEFT JOIN gpuledger.usage_rows u ON u.id = t.id
    WHERE t.id = tasks.id AND t.span = tasks.span OFFSET 0) t
"""
_ALIKE = """
SELECT keys, username, cluster, project, quotas, gpu_model, era,
       ARRAY[count(*) FILTER (WHERE counts), count(hours), count(cost),
             sum(gpu_hours), sum(cost), sum(unpriced_hours), sum(wait), count(wait),
             sum(gpu_hours) FILTER (WHERE capacity_type = 'spot'),
             sum(gpu_hours) FILTER (WHERE capacity_type IS NOT NULL),
             sum(gpu_hours * gpu_utilisation_percent),
             sum(gpu_hours) FILTER (WHERE gpu_utilisation_percent IS NOT NULL)] AS amounts
FROM described GROUP BY keys, username, cluster, project, quotas, gpu_model, era
"""
_MACHINES = """
SELECT (SELECT cluster FROM gpuledger.node_lives WHERE id = machine_id) AS cluster, id IS NULL AS is_idle,
       count(cost) AS priced, sum(gpu_hours) AS gpu_hours, sum(cost) AS cost, sum(unpriced_hours) AS unpriced_hours
FROM swept WHERE machine_id IS NOT NULL GROUP BY machine_id, id IS NULL
"""
_SUMS = """
SELECT 'part', amounts, keys, p.name, p.email, cluster, project, quotas, gpu_model, era
FROM alike LEFT JOIN gpuledger.person_rows p USING (username)
UNION ALL
SELECT CASE WHEN is_idle THEN 'idle' ELSE 'tasks' END,
       ARRAY[0, count(*), sum(priced), sum(gpu_hours), sum(cost), sum(unpriced_hours)],
       NULL, NULL, NULL, cluster, NULL, NULL, NULL, NULL
FROM machines WHERE :cluster IS NULL OR cluster = :cluster GROUP BY cluster, is_idle
"""


def sums_of(
    connection: Connection, period: Period, by: Keys, scope: Scope, terms: Terms, *, personal: bool = False
) -> Sums:
    """A task counts with the part of it that lies in the period."""
    query = with_steps(
        _SUMS,
        chosen=scope.among(connection, task_spans),
        swept=_SWEPT,
        tasks=_TASKS,
        described=_DESCRIBED.format(keys=", ".join(map(_expression, by, range(len(by))))),
        alike=_ALIKE,
        machines=_MACHINES,
    )
    labels = {f"label_{place}": label for place, key in enumerate(by) if (label := label_of(key))}
    by_user, team_of = "user" in by, cache(terms.team_of)
    values = {"by_user": by_user, "personal": personal, "changes": terms.changes, "cluster": scope.cluster}
    values |= {"first": period.since, "last": period.until, **labels}
    rows = (row for each in slices_of(connection, period) for row in connection.execute(query, values | each._asdict()))
    sums = Sums([], {}, {})
    for kind, figures, keys, name, email, *columns in rows:
        amounts, team_key = Amounts(*(each or 0 for each in figures)), team_key_of(*columns)
        if kind == "idle":
            sums.idle[team_key.cluster] = Amounts.of([amounts, sums.idle.get(team_key.cluster, Amounts())])
        elif kind == "tasks":
            sums.cost_of_tasks[team_key.cluster] = amounts.cost + sums.cost_of_tasks.get(team_key.cluster, 0)
        else:
            team = team_of(team_key)
            named = tuple(team if key == "team" else value for key, value in zip(by, keys, strict=True))
            reader = email if personal else None
            name, email = (name, email) if by_user else (None, None)
            sums.parts.append(Part(reader, named, name, email, team_key, team, amounts))
    return sums


def _expression(key: str, place: int) -> str:
    if label_of(key):
        return f"nullif(t.labels ->> :label_{place}, '')"
    if key == "team":
        return "CAST(NULL AS text)"
    return f"{'s' if key in ('instance-type', 'gpu-model') else 't'}.{GROUPINGS[key]}"
