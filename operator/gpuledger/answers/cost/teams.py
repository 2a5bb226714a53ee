"""Each team's GPU-hours in a period, against its budget and its guarantee."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, case, cast, func, select
from sqlalchemy.dialects.postgresql import ARRAY

from gpuledger.answers.cost.lending import Change, Hours, lending
from gpuledger.answers.cost.sums import Part
from gpuledger.answers.cost.terms import Budget, Terms, promises, team_key_of
from gpuledger.answers.days import Piece, stored
from gpuledger.answers.demand.limits import cluster_sizes, lineage
from gpuledger.answers.demand.spans import demand_spans
from gpuledger.answers.grouping import grouped
from gpuledger.formats.periods import Period
from gpuledger.ledger.tables import TIMESTAMPTZ
from gpuledger.model.quotas.quota import Quota


class Team(NamedTuple):
    name: str
    gpu_hours: float
    """Of every task under its quota, whatever the report's filter."""
    budget_gpu_hours: float | None
    borrowed_gpu_hours: float | None
    """Held above its guarantee. None outside pools."""
    budget_used_percent: float | None
    """By its tasks in the clusters that give it a budget."""


class Member(NamedTuple):
    """A team or a department."""

    cluster: str
    pool: str
    name: str
    gpu_model: str | None
    """That of its quota, or of a pool above it."""
    project: str | None


Standings = dict[Member, Hours]


class Guarantee(NamedTuple):
    """Figures are GPU-hours. A department's include those of its teams."""

    cluster: str
    pool: str
    team: str
    depth: int
    """How many departments it is in."""
    hours: Hours


def standings_of(connection: Connection, pieces: Sequence[Piece], terms: Terms, cluster: str | None) -> Standings:
    kept = ((Member(*member), Hours(*hours)) for member, hours in stored(connection, pieces, "standings"))
    fresh = (each for piece in pieces if not piece.id for each in _worked_out(connection, piece.period, terms, cluster))
    return _added((member, hours) for member, hours in (*kept, *fresh) if cluster in (None, member.cluster))


def teams(parts: Iterable[Part], standings: Standings, budgets: Iterable[Budget]) -> list[Team]:
    """Those that had a budget or were in a pool, the busiest first. Namesakes in several clusters are one."""
    allowed, borrowed, used, spent = (defaultdict[str, float](float) for _ in range(4))
    with_budget, by_owner = set(), defaultdict[tuple[str, Any], float](float)
    for cluster, name, gpu_hours in budgets:
        allowed[name] += gpu_hours
        with_budget.add((cluster, name))
    for member, hours in standings.items():
        borrowed[member.name] += hours.borrowed
    for part in parts:
        by_owner[part.kind[0], part.owner] += part.amounts.gpu_hours
    for (cluster, owner), gpu_hours in by_owner.items():
        for name in {owner.team, *owner.quotas}:
            used[name] += gpu_hours
            spent[name] += gpu_hours if (cluster, name) in with_budget else 0
    percent = {name: 100 * spent[name] / budget for name, budget in allowed.items() if budget}
    found = (
        Team(name, used[name], allowed.get(name), borrowed.get(name), percent.get(name))
        for name in {*allowed, *borrowed}
    )
    return sorted(found, key=lambda team: (-team.gpu_hours, team.name))


def guarantees(standings: Standings) -> list[Guarantee]:
    """By cluster and pool, each department before its teams."""
    merged = _added((member._replace(gpu_model=None, project=None), hours) for member, hours in standings.items())
    pools = {(member.cluster, member.name): member.pool for member in merged}

    def path(member: Member) -> list[str]:
        return [*reversed(lineage(member.pool, lambda name: pools.get((member.cluster, name)))), member.name]

    ordered = sorted(merged, key=lambda member: (member.cluster, path(member)))
    return [Guarantee(each.cluster, each.pool, each.name, len(path(each)) - 2, merged[each]) for each in ordered]


def _added(pairs: Iterable[tuple[Member, Hours]]) -> Standings:
    found = defaultdict(list)
    for member, hours in pairs:
        found[member].append(hours)
    return {member: Hours.of(each) for member, each in found.items()}


def _worked_out(
    connection: Connection, period: Period, terms: Terms, only: str | None
) -> Iterator[tuple[Member, Hours]]:
    for cluster, own in sorted(grouped(terms.within(period, only), lambda spec: spec.cluster).items()):
        if any(spec.quota.pool for spec in own):
            sizes = cluster_sizes(connection, period, cluster) if any(_has_percent(spec.quota) for spec in own) else []
            for name, promise, hours in lending(promises(own, sizes), _changes(connection, period, terms, cluster)):
                yield Member(cluster, promise.pool or "", name, promise.gpu_model, promise.project), hours


def _has_percent(quota: Quota) -> bool:
    overridden = (limit for each in quota.overrides for limit in (each.limit, each.guaranteed))
    return any(limit and limit.percent for limit in (quota.limit, quota.guaranteed, quota.lending_limit, *overridden))


def _changes(connection: Connection, period: Period, terms: Terms, cluster: str) -> Iterator[Change]:
    """A task that waits for any of several GPU models counts in the first of its pools."""
    span, moments = demand_spans(period, cluster).c, cast(terms.changes, ARRAY(TIMESTAMPTZ))
    model = case((func.cardinality(span.models) == 1, func.array_to_string(span.models, "")))
    place = func.width_bucket(span.counts_from, moments)
    alike = (span.project, span.quotas, model.label("model"), place.label("place"), span.gpus, span.is_held)
    ends = (func.array_agg(func.date_part("epoch", at)) for at in (func.greatest(span.since, period.since), span.until))
    query = select(*alike, *ends).where(span.is_held | ~func.gpuledger.is_own_wait(span.wait_reason)).group_by(*alike)
    for project, quotas, gpu_model, changed, gpus, is_held, starts, stops in connection.execute(query):
        era = terms.changes[changed - 1] if changed else None
        team, pool, _ = terms.owner_of(team_key_of(cluster, project, quotas, gpu_model, era))
        if team and pool:
            yield from (Change(at, (team, pool), gpus, is_held) for at in starts)
            yield from (Change(at, (team, pool), -gpus, is_held) for at in stops)
