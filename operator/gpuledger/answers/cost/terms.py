"""What the quotas' history says about teams: whose a task was, and what each was guaranteed and budgeted."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from gpuledger.answers.demand.limits import Spec
from gpuledger.formats.periods import Period
from gpuledger.model.nodes.node import Machine, Node
from gpuledger.model.quotas.quota import Limit, Quota
from gpuledger.queue import PROJECT_TEAM, Queue


class TeamKey(NamedTuple):
    """All that decides a task's team. Many tasks share one, so queries group by it and the rule stays here."""

    cluster: str
    project: str | None
    quotas: tuple[str, ...]
    gpu_model: str | None
    era: int
    """How many of `Terms.changes` came before the task was bound, or before this span of it began."""


class Terms:
    def __init__(self, specs: Sequence[Spec]) -> None:
        """Takes the whole history, oldest first, so that a task's team is the same in every period."""
        self.specs = specs
        self.changes = sorted({spec.period.since for spec in specs})
        self._of_quota: dict[tuple[str, str], list[Spec]] = defaultdict(list)
        self._as_pool: dict[tuple[str, str], list[Period]] = defaultdict(list)
        for spec in specs:
            self._of_quota[spec.cluster, spec.quota.name].append(spec)
            if spec.quota.pool:
                self._as_pool[spec.cluster, spec.quota.pool].append(spec.period)

    def covering(self, team_key: TeamKey) -> list[Quota]:
        """By name. A row also names the quotas of the other GPU models that its pod would have accepted."""
        model = (team_key.gpu_model or "").casefold()
        quotas = (self._quota(team_key, name) for name in sorted(team_key.quotas))
        return [quota for quota in quotas if not model or (quota.match.gpu_model or model).casefold() == model]

    def team_of(self, team_key: TeamKey) -> str | None:
        """In a pool, as the queue has it. Elsewhere the narrowest quota, and one with a budget before any other."""
        quotas = self.covering(team_key)
        pools = {quota.name for quota in quotas if not quota.pool}
        if members := [quota.name for quota in quotas if quota.pool in pools]:
            return members[0]
        if any(self._was_pool(team_key, name) for name in pools):
            return PROJECT_TEAM + (team_key.project or "")
        narrowest = max(
            quotas, key=lambda each: (any(each.match), bool(each.budget), each.match.specificity), default=None
        )
        return narrowest.name if narrowest else None

    def within(self, period: Period, cluster: str | None) -> list[Spec]:
        cut = (
            spec._replace(period=Period(max(spec.period.since, period.since), min(spec.period.until, period.until)))
            for spec in self.specs
            if cluster in (None, spec.cluster)
        )
        return [spec for spec in cut if spec.period.since < spec.period.until]

    def _quota(self, team_key: TeamKey, name: str) -> Quota:
        """As it was when the task was bound, or as it began if it came later."""
        specs, at = self._of_quota.get((team_key.cluster, name)), self._moment(team_key)
        if not specs:
            return Quota(name, Limit(0))
        return next((spec for spec in specs if spec.period.until > at), specs[-1]).quota

    def _was_pool(self, team_key: TeamKey, name: str) -> bool:
        at = self._moment(team_key)
        return any(since <= at < until for since, until in self._as_pool.get((team_key.cluster, name), ()))

    def _moment(self, team_key: TeamKey) -> datetime:
        return self.changes[team_key.era - 1] if team_key.era else datetime.min.replace(tzinfo=UTC)


def budgets(specs: Sequence[Spec], period: Period) -> dict[str, float]:
    """GPU-hours by quota. Each month or week gives its last budget, times the part of it that lies in the period.

    `specs` are cut to the period. Namesakes in several clusters are added up.
    """
    since, until = period.since.timestamp(), period.until.timestamp()
    latest = {(spec.cluster, spec.quota.name): spec.quota.budget.per for spec in specs if spec.quota.budget}
    parts = {}
    for cluster, quota, valid in specs:
        if quota.budget and quota.budget.per == latest[cluster, quota.name]:
            at = valid.since.timestamp()
            while at < valid.until.timestamp():
                began, at = quota.budget.period_around(at)
                inside = (min(at, until) - max(began, since)) / (at - began)
                parts[quota.name, cluster, began] = quota.budget.gpu_hours * inside
    totals: dict[str, float] = defaultdict(float)
    for (name, _, _), gpu_hours in parts.items():
        totals[name] += gpu_hours
    return dict(totals)


def guarantees(
    specs: Sequence[Spec], sizes: Sequence[tuple[Period, int]]
) -> Iterator[tuple[datetime, str, int | None]]:
    """Each change of a member's guarantee in one cluster, by the queue's own rules. None when it leaves its pool.

    `sizes` are the cluster's GPUs over time, which only percentages need.
    """
    ends = [(spec.period.until, spec.quota.name, None) for spec in specs]
    starts = [(at, spec.quota.name, spec.quota) for spec in specs for at in spec.turning_points]
    events: list[tuple[datetime, str | int, Quota | None]] = [*ends, *starts]
    events += [(stretch.since, gpus, None) for stretch, gpus in sizes]
    queue, before = Queue(), dict[str, int]()
    for at, together in groupby(sorted(events, key=itemgetter(0)), itemgetter(0)):
        queue.advance(at.timestamp())
        for _, subject, quota in together:
            if isinstance(subject, int):
                queue.set_node("all", Node("", "all", 0, None, Machine(), usable_gpus=subject))
            else:
                queue.set_quota(subject, quota)
        for name in before.keys() | queue.guarantees.keys():
            if before.get(name) != queue.guarantees.get(name):
                yield at, name, queue.guarantees.get(name)
        before = dict(queue.guarantees)
