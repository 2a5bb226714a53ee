"""What the quotas' history says about teams: whose a task was, and what each was guaranteed and budgeted."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import cache
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from sqlalchemy import Connection

from gpuledger.answers.cost.lending import Promise
from gpuledger.answers.demand.limits import Spec, lineage, specs_in, specs_of
from gpuledger.answers.grouping import grouped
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
    era: datetime | None
    """The last of `Terms.changes` before the task was bound, or before this span of it began."""


class Owner(NamedTuple):
    team: str | None = None
    pool: str | None = None
    """The one right above the team. Where pools nest, that is its department."""
    quotas: tuple[str, ...] = ()
    """All that the task counts in."""


class Budget(NamedTuple):
    cluster: str
    name: str
    gpu_hours: float


def team_key_of(
    cluster: str, project: str | None, quotas: list[str] | None, gpu_model: str | None, era: datetime | None
) -> TeamKey:
    return TeamKey(cluster, project, tuple(quotas or ()), gpu_model, era)


class Terms:
    def __init__(self, specs: Sequence[Spec]) -> None:
        """Takes the whole history, oldest first, so that a task's team is the same in every period."""
        self.specs = specs
        self.changes = sorted({spec.period.since for spec in specs})
        self.owner_of = cache(self._owner_of)
        self._of_quota = grouped(specs, lambda spec: (spec.cluster, spec.quota.name))
        self._in_pool = grouped(specs, lambda spec: (spec.cluster, spec.quota.pool))

    def within(self, period: Period, cluster: str | None) -> list[Spec]:
        return specs_in(self.specs, period, cluster)

    def _owner_of(self, key: TeamKey) -> Owner:
        """In a pool, as the queue has it. Elsewhere the narrowest quota, and one with a budget before any other."""
        # A row also names the quotas of the other GPU models that its pod would have accepted.
        model, named = (key.gpu_model or "").casefold(), (self._quota(key, name) for name in sorted(key.quotas))
        quotas = [quota for quota in named if not model or (quota.match.gpu_model or model).casefold() == model]
        tops = {quota.name for quota in quotas if not quota.pool}
        branches = (lineage(quota.name, lambda name: self._quota(key, name).pool) for quota in quotas)
        in_pools = [each for each in branches if each[-1] in tops and (each[1:] or self._was_pool(key, each[0]))]
        own = {quota.name for quota in quotas if any(quota.match) or not quota.pool}
        covering = tuple(sorted(own.union(*in_pools)))
        if in_pools:
            name, *above = max(in_pools, key=lambda branch: (not self._was_pool(key, branch[0]), len(branch)))
            if self._was_pool(key, name):
                return Owner(PROJECT_TEAM + (key.project or ""), name, covering)
            return Owner(name, above[0], covering)
        narrowest = max(
            quotas, key=lambda each: (any(each.match), bool(each.budget), each.match.specificity), default=None
        )
        return Owner(narrowest.name if narrowest else None, None, covering)

    def _quota(self, key: TeamKey, name: str) -> Quota:
        """As it was when the task was bound, or as it began if it came later."""
        if not (specs := self._of_quota.get((key.cluster, name))):
            return Quota(name, Limit(0))
        return next((spec for spec in specs if not key.era or spec.period.until > key.era), specs[-1]).quota

    def _was_pool(self, key: TeamKey, name: str) -> bool:
        periods = (member.period for member in self._in_pool.get((key.cluster, name), ()))
        return key.era is not None and any(since <= key.era < until for since, until in periods)


def terms_of(connection: Connection) -> Terms:
    return Terms(specs_of(connection))


def budgets(specs: Sequence[Spec], period: Period) -> list[Budget]:
    """Each month or week gives its last budget, times the part of it that lies in the period. `specs` are cut to it."""
    since, until = period.since.timestamp(), period.until.timestamp()
    latest = {(spec.cluster, spec.quota.name): spec.quota.budget.per for spec in specs if spec.quota.budget}
    parts = {}
    for cluster, quota, valid in specs:
        if quota.budget and quota.budget.per == latest[cluster, quota.name]:
            at = valid.since.timestamp()
            while at < valid.until.timestamp():
                began, at = quota.budget.period_around(at)
                inside = (min(at, until) - max(began, since)) / (at - began)
                parts[cluster, quota.name, began] = Budget(cluster, quota.name, quota.budget.gpu_hours * inside)
    return list(parts.values())


def promises(specs: Sequence[Spec], sizes: Sequence[tuple[Period, int]]) -> Iterator[tuple[float, dict[str, Promise]]]:
    """One cluster's pools and members from each moment at which they changed, by the queue's own rules.

    `sizes` are the cluster's GPUs over time, which only percentages need.
    """
    ends = [(spec.period.until, spec.quota.name, None) for spec in specs]
    starts = [(at, spec.quota.name, spec.quota) for spec in specs for at in spec.turning_points]
    events: list[tuple[datetime, str | int, Quota | None]] = [*ends, *starts]
    events += [(stretch.since, gpus, None) for stretch, gpus in sizes]
    queue, size = Queue(), 0
    for at, together in groupby(sorted(events, key=itemgetter(0)), itemgetter(0)):
        queue.advance(at.timestamp())
        for _, subject, quota in together:
            if isinstance(subject, int):
                size = subject
                queue.set_node("all", Node("", "all", 0, None, Machine(), usable_gpus=size))
            else:
                # As promised: with fixed nodes the queue would shrink a guarantee to what a drain leaves.
                queue.set_quota(subject, quota and quota._replace(nodes="Autoscaled"))
        yield at.timestamp(), _promised(queue, size)


def _promised(queue: Queue, size: int) -> dict[str, Promise]:
    found: dict[str, Promise] = {}
    pools = {name: queue.quotas[name].pool for name in queue.guarantees}
    for name, gpus in queue.guarantees.items():
        quota, branch = queue.quotas[name], [queue.quotas[each] for each in lineage(name, pools.get)]
        model = next(filter(None, (each.match.gpu_model for each in branch)), None)
        lendable = quota.lending_limit.gpus(size) if quota.lending_limit else gpus
        found[name] = Promise(quota.pool, gpus, lendable, model, quota.match.project)
        found[branch[-1].name] = Promise(None, branch[-1].limit.gpus(size))
    return found
