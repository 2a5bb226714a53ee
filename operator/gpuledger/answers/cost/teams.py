"""Each team's GPU-hours in a period, against its budget and above its guarantee."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

import orjson
from sqlalchemy import Connection, Executable, func, select

from gpuledger.answers.cost.held import held_time
from gpuledger.answers.cost.slices import slices_of
from gpuledger.answers.cost.terms import TeamKey, Terms, budgets, guarantees
from gpuledger.answers.demand.limits import Spec, cluster_sizes, specs_in
from gpuledger.answers.sql import with_steps
from gpuledger.formats.periods import Period
from gpuledger.model.quotas.quota import Quota
from gpuledger.queue import PROJECT_TEAM

TEAM_KEY = """t.cluster, t.project, t.quotas, s.gpu_model,
    coalesce(width_bucket(coalesce(t.valid_from, t.scheduled_at, t.created_at), CAST(:changes AS timestamptz[])), 0)
        AS era"""
"""The columns of a `TeamKey`, from a task's span `t` and its machine `s`."""
_NO_POOL = 10**9
"""As a guarantee, it leaves nothing to borrow."""

# The time for which each GPU task is charged, found by the same three indexes as in `gpuledger.costs_between`.
_HELD = held_time(TEAM_KEY, "t.quotas <> '{}'")
_TEAM_KEY_TEXT = "CAST((cluster, project, quotas, gpu_model, era) AS text)"
_USE = f"""
SELECT {_TEAM_KEY_TEXT}, cluster, project, quotas, gpu_model, era, sum(gpus * gpuledger.span(since, until)) / 3600
FROM held WHERE since < until AND gpus > 0 GROUP BY cluster, project, quotas, gpu_model, era
"""
# A task adds its GPUs to its team's level for a time, and a guarantee takes its own off. What is left is borrowed.
_CHANGES = f"""
SELECT member, edge.at, edge.gpus
FROM (SELECT CAST(CAST(:members AS jsonb) ->> {_TEAM_KEY_TEXT} AS integer) AS member, gpus, since, until
      FROM held WHERE since < until AND gpus > 0 OFFSET 0) spans,
LATERAL (VALUES (since, gpus), (until, -gpus)) edge(at, gpus)
WHERE member IS NOT NULL
UNION ALL
SELECT member, at, -gpus
FROM jsonb_to_recordset(CAST(:guarantees AS jsonb)) g(member integer, at timestamptz, gpus bigint)
"""
_BORROWED = """
SELECT member, coalesce(sum(greatest(level, 0) * seconds), 0) / 3600
FROM (SELECT member, sum(CAST(gpus AS double precision)) OVER line AS level,
             date_part('epoch', lead(at) OVER line - at) AS seconds
      FROM changes WINDOW line AS (PARTITION BY member ORDER BY at ROWS UNBOUNDED PRECEDING)) levels
GROUP BY member
"""


class Team(NamedTuple):
    name: str
    gpu_hours: float
    """Of every task under its quota, whatever the report's filter."""
    budget_gpu_hours: float | None
    borrowed_gpu_hours: float | None
    """Held above its guarantee. None outside pools."""
    budget_used_percent: float | None
    """By its tasks in the clusters that give it a budget."""


def terms_of(connection: Connection) -> Terms:
    now = connection.execute(select(func.now())).scalar_one()
    return Terms(specs_in(connection, Period(datetime.fromtimestamp(0, UTC), now), None))


def team_key_of(
    cluster: str, project: str | None, quotas: list[str] | None, gpu_model: str | None, era: int
) -> TeamKey:
    return TeamKey(cluster, project, tuple(quotas or ()), gpu_model, era)


def teams(connection: Connection, terms: Terms, period: Period, cluster: str | None) -> list[Team]:
    """Those that had a budget or were in a pool, the busiest first. Namesakes in several clusters are one."""
    specs = terms.within(period, cluster)
    if not any(spec.quota.budget or spec.quota.pool for spec in specs):
        return []
    slices, shared = slices_of(connection, period), {"changes": terms.changes, "cluster": cluster}

    def ask(query: Executable, **values: str) -> Iterator[Any]:
        for each in slices:
            yield from connection.execute(query, shared | each._asdict() | values)

    used: dict[str, float] = defaultdict(float)
    spent: dict[str, float] = defaultdict(float)
    owners, with_budget = {}, {(spec.cluster, spec.quota.name) for spec in specs if spec.quota.budget}
    for team_key_text, *columns, gpu_hours in ask(with_steps(_USE, held=_HELD)):
        team_key = team_key_of(*columns)
        team = terms.team_of(team_key)
        owners[team_key_text] = (team_key.cluster, team)
        for name in {quota.name for quota in terms.covering(team_key)} | ({team} if team else set()):
            used[name] += gpu_hours
            spent[name] += gpu_hours if (team_key.cluster, name) in with_budget else 0
    borrowed = _borrowed(ask, period.since, list(_guarantees(connection, specs, period)), owners)
    borrowed |= {name: gpu_hours for name, gpu_hours in used.items() if name.startswith(PROJECT_TEAM)}
    allowed = budgets(specs, period)
    percent = {name: 100 * spent[name] / budget for name, budget in allowed.items() if budget}
    names = allowed.keys() | borrowed.keys()
    found = (Team(name, used[name], allowed.get(name), borrowed.get(name), percent.get(name)) for name in names)
    return sorted(found, key=lambda team: (-team.gpu_hours, team.name))


class _Guarantee(NamedTuple):
    member: tuple[str, str]
    """Its cluster and its name."""
    at: datetime
    gpus: int | None


def _guarantees(connection: Connection, specs: Sequence[Spec], period: Period) -> Iterator[_Guarantee]:
    for cluster in {spec.cluster for spec in specs if spec.quota.pool}:
        own = [spec for spec in specs if spec.cluster == cluster]
        sizes = cluster_sizes(connection, period, cluster) if any(_has_percent(spec.quota) for spec in own) else []
        yield from (_Guarantee((cluster, name), at, gpus) for at, name, gpus in guarantees(own, sizes))


def _has_percent(quota: Quota) -> bool:
    overridden = (limit for each in quota.overrides for limit in (each.limit, each.guaranteed))
    return any(limit and limit.percent for limit in (quota.limit, quota.guaranteed, *overridden))


def _borrowed(
    ask: Callable[..., Iterator[Any]],
    since: datetime,
    changes: Sequence[_Guarantee],
    owners: Mapping[str, tuple[str, str | None]],
) -> dict[str, float]:
    """By member. `owners` has the cluster and the team of each key, as the query spells it."""
    members = list({change.member for change in changes})
    if not members:
        return {}
    numbers: dict[tuple[str, str | None], int] = {member: number for number, member in enumerate(members)}
    levels = dict.fromkeys(members, _NO_POOL)
    steps = [{"member": numbers[member], "at": since, "gpus": _NO_POOL} for member in members]
    for member, at, gpus in changes:
        level = _NO_POOL if gpus is None else gpus
        steps.append({"member": numbers[member], "at": at, "gpus": level - levels[member]})
        levels[member] = level
    team_keys = {team_key: numbers[owner] for team_key, owner in owners.items() if owner in numbers}
    given = {"members": orjson.dumps(team_keys).decode(), "guarantees": orjson.dumps(steps).decode()}
    borrowed: dict[str, float] = defaultdict(float)
    for number, gpu_hours in ask(with_steps(_BORROWED, held=_HELD, changes=_CHANGES), **given):
        borrowed[members[number][1]] += gpu_hours
    return dict(borrowed)
