"""What other quotas, or a drain, would do to the cluster as it is now."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from typing import Literal, NamedTuple

from gpuledger.answers.live.cluster import LiveCluster
from gpuledger.errors import UserError
from gpuledger.model.quotas.quota import Quota
from gpuledger.planning.forecast import Event, Forecast
from gpuledger.planning.pools import ASTRAY
from gpuledger.queue import Account, Entry, Queue

_LONGEST_LOOK = 31 * 86400


class Change(NamedTuple):
    quotas: Sequence[Quota] = ()
    prune: bool = False
    """Quotas that are not among them are deleted."""
    drain: Sequence[str] = ()


class QuotaEffect(NamedTuple):
    quota: str
    change: Literal["created", "changed", "deleted", "unchanged"]
    limit_gpus: int | None
    guaranteed_gpus: int | None
    used_gpus: int | None
    before_limit_gpus: int | None
    before_guaranteed_gpus: int | None
    before_used_gpus: int | None


class Released(NamedTuple):
    namespace: str
    pod: str
    project: str
    gpus: int
    after_seconds: int
    anyway: bool
    """It would also happen without the change."""
    node: str | None


class Evicted(NamedTuple):
    namespace: str
    pod: str
    project: str
    gpus: int
    after_seconds: int
    anyway: bool
    reason: str
    for_pod: str | None
    lost_gpu_hours: float
    replacement: str | None


class Uncovered(NamedTuple):
    namespace: str
    pod: str
    project: str
    gpus: int
    lost_quotas: list[str]
    remaining_quotas: list[str]


class Unmatched(NamedTuple):
    quota: str
    message: str
    anyway: bool


class Plan(NamedTuple):
    quotas: list[QuotaEffect]
    released: list[Released]
    evicted: list[Evicted]
    uncovered: list[Uncovered]
    unmatched: list[Unmatched]
    horizon_seconds: int
    evicts: bool
    """Whether the operator does."""


def plan_of(cluster: LiveCluster, change: Change) -> Plan:
    live, changed = cluster.state, cluster.state.fork()
    _apply(change, changed)
    uncovered = sorted(_uncovered(live, changed))
    known = set(_astray(live))
    unmatched = [Unmatched(*each, each in known) for each in _astray(changed)]

    def is_replaced(uid: str) -> bool:
        pod = cluster.pods.get(uid)
        return bool(pod and (pod.controller or pod.task.engine == "job"))

    horizon = _horizon([*live.quotas.values(), *changed.quotas.values()])
    baseline, forecast = Forecast(live.fork(), is_replaced), Forecast(changed, is_replaced)
    forecast.drain(change.drain)
    for each in (baseline, forecast):
        each.run(live.now + horizon, evict=cluster.evicts)

    def told(event: Event, anyway: dict[str, Event]) -> tuple[str, str, str, int, int, bool]:
        pod, after_seconds = _named(live.entries[event.request.id]), round(event.at - live.now)
        return *pod, after_seconds, event.request.id in anyway

    released = [
        Released(*told(event, baseline.released), event.request.counts_on)
        for uid, event in forecast.released.items()
        if uid in live.entries
    ]
    evicted = [
        Evicted(
            *told(event, baseline.evicted),
            event.reason,
            event.for_pod and f"{event.for_pod.namespace}/{event.for_pod.name}",
            event.request.gpus * max(event.at - (event.request.bound_at or event.at), 0) / 3600,
            forecast.replacement_of(uid),
        )
        for uid, event in forecast.evicted.items()
        if uid in live.entries
    ]
    return Plan(list(_effects(live, changed)), released, evicted, uncovered, sorted(unmatched), horizon, cluster.evicts)


def _apply(change: Change, queue: Queue) -> None:
    for node in (each for each in change.drain if each not in queue.nodes):
        hint = "".join(f" Did you mean {each}?" for each in get_close_matches(node, queue.nodes, 1))
        raise UserError(f'The cluster has no node "{node}".{hint}')
    for name in queue.declared_quotas.keys() - {quota.name for quota in change.quotas} if change.prune else ():
        queue.set_quota(name, None)
    for quota in change.quotas:
        old = queue.declared_quotas.get(quota.name, quota)
        queue.set_quota(quota.name, quota._replace(uid=old.uid, generation=old.generation))
    queue.recount()


def _astray(queue: Queue) -> Iterator[tuple[str, str]]:
    """Quotas that name something which is not there."""
    for name, text in queue.explain().unmatched().items():
        yield name, f'GpuQuota "{name}" matches nothing. {text}'
    for name, quota in queue.quotas.items():
        if quota.pool and not queue.pool_of(name):
            yield name, f'GpuQuota "{name}" {ASTRAY}.'


def _horizon(quotas: list[Quota]) -> int:
    """Long enough for any eviction to fall due, and then one for an evicted pod's replacement."""
    rules = (rule for quota in quotas for rule in (quota.reclaim, quota.preempt) if rule)
    return round(min(max((2 * (rule.after + rule.min_runtime) for rule in rules), default=0) + 60, _LONGEST_LOOK))


def _named(entry: Entry) -> tuple[str, str, str, int]:
    return entry.request.namespace, entry.request.name, entry.project, entry.request.gpus


def _uncovered(live: Queue, changed: Queue) -> Iterator[Uncovered]:
    """A quota is not lost if a new one that is as specific takes its place, as when it is renamed."""

    def enforced(queue: Queue, uid: str) -> dict[str, int]:
        quotas = map(queue.quotas.__getitem__, queue.entries[uid].quotas)
        return {quota.name: quota.match.specificity for quota in quotas if quota.enforced}

    for uid, entry in live.entries.items():
        if uid in changed.entries and (entry.uses_gpus or entry.request.is_gated) and not entry.request.is_leaving:
            old, new = enforced(live, uid), enforced(changed, uid)
            gained = max((new[name] for name in new.keys() - old), default=-1)
            if lost := sorted(name for name in old.keys() - new if old[name] > gained):
                yield Uncovered(*_named(entry), lost, sorted(new))


def _effects(live: Queue, changed: Queue) -> Iterator[QuotaEffect]:
    """Of the quotas that are edited, or whose figures move."""

    def figures(queue: Queue, name: str) -> tuple[int | None, int | None, int | None]:
        if name not in queue.quotas:
            return None, None, None
        balance = queue.balance(Account(name))
        return balance.limit, queue.guarantees.get(name), balance.used

    for name in sorted({*live.quotas, *changed.quotas}):
        old, new = live.declared_quotas.get(name), changed.declared_quotas.get(name)
        before, after = figures(live, name), figures(changed, name)
        if old != new:
            yield QuotaEffect(name, "changed" if old and new else "created" if new else "deleted", *after, *before)
        elif before != after:
            yield QuotaEffect(name, "unchanged", *after, *before)
