"""What each quota allowed over time, with its overrides applied and a percentage worked out."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import groupby, pairwise
from typing import NamedTuple

from sqlalchemy import Connection, func, select, union_all

from gpuledger.answers.demand.spans import ModelQuota, ModelQuotas, known_until, machine_spans
from gpuledger.answers.demand.steps import overlaps, seconds_within
from gpuledger.answers.sql import view
from gpuledger.formats.periods import Period
from gpuledger.model.quotas.quota import Limit, Quota, read_quota

_ALWAYS = Period(datetime.fromtimestamp(0, UTC), datetime(9999, 1, 1, tzinfo=UTC))
_quota_history = view("quota_history", ("cluster", "quota", "spec", "valid_from", "valid_until"))


class Spec(NamedTuple):
    cluster: str
    quota: Quota
    period: Period

    @property
    def turning_points(self) -> list[datetime]:
        """Its start, and where an override begins or ends."""
        since, until = self.period
        edges = {at for each in self.quota.overrides for at in (each.since, each.until)}
        inside = (datetime.fromtimestamp(at, UTC) for at in edges if since.timestamp() < at < until.timestamp())
        return [since, *sorted(inside)]


def specs_of(connection: Connection) -> list[Spec]:
    """The whole history up to now, oldest first."""
    row = _quota_history.c
    until = func.least(known_until(row.valid_until, row.cluster), func.now())
    query = select(row.cluster, row.quota, row.spec, row.valid_from, until).where(row.valid_from < until)
    rows = connection.execute(query.order_by(row.valid_from))
    return [
        Spec(owner, read_quota({"metadata": {"name": name}, "spec": spec}), Period(began, ended))
        for owner, name, spec, began, ended in rows
    ]


def specs_in(specs: Sequence[Spec], period: Period, cluster: str | None) -> list[Spec]:
    """Each cut to the period."""
    cut = (
        spec._replace(period=Period(max(spec.period.since, period.since), min(spec.period.until, period.until)))
        for spec in specs
        if cluster in (None, spec.cluster)
    )
    return [spec for spec in cut if spec.period.since < spec.period.until]


def lineage(name: str, pool_of: Callable[[str], str | None]) -> list[str]:
    """That name, and then each pool above it. A history can have pools that are in each other."""
    names = [name]
    while (pool := pool_of(names[-1])) and pool not in names:
        names.append(pool)
    return names


def model_quotas(specs: Sequence[Spec]) -> ModelQuotas:
    """From the whole history, oldest first. A department with no `match` is for the model of its pool."""
    latest: dict[str, dict[str, Quota]] = defaultdict(dict)
    changes: dict[tuple[str, str], list[tuple[datetime, str | None]]] = defaultdict(list)
    for at, together in groupby(specs, lambda spec: spec.period.since):
        for spec in together:
            latest[spec.cluster][spec.quota.name] = spec.quota
        for cluster, quotas in latest.items():
            pools = {name: quota.pool for name, quota in quotas.items() if quota.pool in quotas}
            for name in quotas:
                matches = (quotas[each].match for each in lineage(name, pools.get))
                model, own = next((each.gpu_model for each in matches if any(each)), None), changes[cluster, name]
                if not own or own[-1][1] != model:
                    own.append((at if own else _ALWAYS.since, model))
    return [
        ModelQuota(*quota, model.lower(), since, until)
        for quota, own in changes.items()
        for (since, model), (until, _) in pairwise([*own, (_ALWAYS.until, None)])
        if model
    ]


class Limits:
    def __init__(self, connection: Connection, period: Period, specs: Sequence[Spec]) -> None:
        stretches = [(spec, *each) for spec in specs for each in _between_overrides(spec)]
        by_percent = {spec.cluster for spec, _, limit in stretches if limit.percent}
        sizes = {cluster: cluster_sizes(connection, period, cluster) for cluster in by_percent}
        self._allowed: dict[str, list[tuple[Period, int]]] = defaultdict(list)
        for spec, stretch, limit in stretches:
            self._allowed[spec.quota.name] += [
                (Period(max(since, stretch.since), min(until, stretch.until)), limit.gpus(size))
                for (since, until), size in (_during(stretch, sizes[spec.cluster]) if limit.percent else [(stretch, 0)])
            ]

    def means(self, edges: Sequence[datetime]) -> dict[str, dict[int, float]]:
        """By quota and step, over the time for which it existed in any cluster. Namesakes are added up."""
        means = {}
        for name, allowed in self._allowed.items():
            gpu_seconds, existed = defaultdict[int, float](float), seconds_within(edges, (each for each, _ in allowed))
            for period, gpus in allowed:
                for step, seconds in overlaps(edges, period):
                    gpu_seconds[step] += gpus * seconds
            means[name] = {step: total / existed[step] for step, total in gpu_seconds.items()}
        return means


def _between_overrides(spec: Spec) -> Iterator[tuple[Period, Limit]]:
    for began, ended in pairwise([*spec.turning_points, spec.period.until]):
        yield Period(began, ended), spec.quota.at((began.timestamp() + ended.timestamp()) / 2).limit


def _during(stretch: Period, sizes: list[tuple[Period, int]]) -> list[tuple[Period, int]]:
    """By bisection, since both a quota's edits and the cluster's sizes grow in number with the period."""
    first = bisect_right(sizes, stretch.since, key=lambda each: each[0].until)
    return sizes[first : bisect_left(sizes, stretch.until, key=lambda each: each[0].since)]


def cluster_sizes(connection: Connection, period: Period, cluster: str) -> list[tuple[Period, int]]:
    span = select(machine_spans(period, cluster)).cte().c
    change = union_all(select(span.since, span.gpus), select(span.until, -span.gpus)).subquery().c
    query = select(change.since, func.sum(func.sum(change.gpus)).over(order_by=change.since)).group_by(change.since)
    sizes = [(period.since, 0), *connection.execute(query.order_by(change.since)), (period.until, 0)]
    return [(Period(since, until), int(size)) for (since, size), (until, _) in pairwise(sizes) if since < until]
