"""What each quota allowed over time, with its overrides applied and a percentage worked out."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import pairwise
from typing import NamedTuple

from sqlalchemy import Connection, func, select, true, union_all

from gpuledger.answers.demand.spans import ModelQuotas, known_until, machine_spans
from gpuledger.answers.demand.steps import overlaps
from gpuledger.answers.sql import view
from gpuledger.formats.periods import Period
from gpuledger.model.quotas.quota import Limit, Quota, read_quota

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


def specs_in(connection: Connection, period: Period, cluster: str | None) -> list[Spec]:
    """Oldest first, each cut to the period."""
    row = _quota_history.c
    since = func.greatest(row.valid_from, period.since)
    until = func.least(known_until(row.valid_until, row.cluster), period.until)
    query = select(row.cluster, row.quota, row.spec, since, until).where(since < until).order_by(since)
    rows = connection.execute(query.where(true() if cluster is None else row.cluster == cluster))
    return [
        Spec(owner, read_quota({"metadata": {"name": name}, "spec": spec}), Period(began, ended))
        for owner, name, spec, began, ended in rows
    ]


def model_quotas(specs: Sequence[Spec]) -> ModelQuotas:
    """By each quota's latest spec."""
    latest = {(spec.cluster, spec.quota.name): spec.quota.match.gpu_model for spec in specs}
    return {quota: model.lower() for quota, model in latest.items() if model}


class Limits:
    def __init__(self, connection: Connection, period: Period, specs: Sequence[Spec]) -> None:
        stretches = [(spec, *each) for spec in specs for each in _between_overrides(spec)]
        by_percent = {spec.cluster for spec, _, limit in stretches if limit.percent}
        sizes = {cluster: cluster_sizes(connection, period, cluster) for cluster in by_percent}
        self._allowed: dict[tuple[str, str], list[tuple[Period, int]]] = defaultdict(list)
        for spec, stretch, limit in stretches:
            self._allowed[spec.quota.name, spec.cluster] += [
                (Period(max(since, stretch.since), min(until, stretch.until)), limit.gpus(size))
                for (since, until), size in (_during(stretch, sizes[spec.cluster]) if limit.percent else [(stretch, 0)])
            ]

    def means(self, edges: Sequence[datetime]) -> dict[str, dict[int, float]]:
        """By quota and step, over the time for which it existed. Namesakes in several clusters are added up."""
        means: dict[str, dict[int, float]] = defaultdict(lambda: defaultdict(float))
        for (name, _), allowed in self._allowed.items():
            gpu_seconds, existed = defaultdict[int, float](float), defaultdict[int, float](float)
            for period, gpus in allowed:
                for step, seconds in overlaps(edges, period):
                    gpu_seconds[step] += gpus * seconds
                    existed[step] += seconds
            for step, seconds in existed.items():
                means[name][step] += gpu_seconds[step] / seconds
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
