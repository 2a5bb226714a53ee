"""A GpuQuota's spec. The CRD has already refused what would not parse."""

import math
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from gpuledger.formats.periods import stored_duration
from gpuledger.model.gpus.models import model_of_product
from gpuledger.model.requirements import Requirement, read_requirements
from gpuledger.model.values import Json, seconds

Order = Literal["FirstCome", "Priority", "FairShare"]
Nodes = Literal["Fixed", "Autoscaled"]

DEFAULT_HALF_LIFE = 24 * 3600.0
DEFAULT_MAX_GRACE = 600.0


class Limit(NamedTuple):
    amount: int
    percent: bool = False

    def gpus(self, cluster_gpus: int) -> int:
        return cluster_gpus * self.amount // 100 if self.percent else self.amount

    def __str__(self) -> str:
        return f"{self.amount}%" if self.percent else str(self.amount)


class Match(NamedTuple):
    project: str | None = None
    domain: str | None = None
    namespaces: frozenset[str] = frozenset()
    selector: tuple[Requirement, ...] = ()
    gpu_model: str | None = None

    @property
    def specificity(self) -> int:
        return sum(map(bool, self))

    def encloses(self, other: "Match") -> bool:
        """Whether it covers every pod that `other` does, as far as their text alone shows."""
        return (
            self.project in (None, other.project)
            and self.domain in (None, other.domain)
            and self.gpu_model in (None, other.gpu_model)
            and (not self.namespaces or bool(other.namespaces and other.namespaces <= self.namespaces))
            and set(self.selector) <= set(other.selector)
        )

    def may_overlap(self, other: "Match") -> bool:
        pairs = ((self.project, other.project), (self.domain, other.domain), (self.gpu_model, other.gpu_model))
        apart = self.namespaces and other.namespaces and self.namespaces.isdisjoint(other.namespaces)
        return not apart and all(None in pair or pair[0] == pair[1] for pair in pairs)


class Override(NamedTuple):
    since: float
    until: float
    limit: Limit | None
    guaranteed: Limit | None


class Budget(NamedTuple):
    gpu_hours: float
    per: Literal["month", "week"] = "month"
    holds: bool = True

    def is_spent_by(self, gpu_hours: float) -> bool:
        return round(gpu_hours, 9) >= self.gpu_hours

    def period_around(self, now: float) -> tuple[float, float]:
        """In UTC. A week begins on Monday."""
        today = datetime.fromtimestamp(now // 86_400 * 86_400, UTC)
        if self.per == "week":
            began = today - timedelta(days=today.weekday())
            return began.timestamp(), (began + timedelta(weeks=1)).timestamp()
        began = today.replace(day=1)
        return began.timestamp(), (began + timedelta(days=32)).replace(day=1).timestamp()


class Reclaim(NamedTuple):
    after: float
    max_grace: float = DEFAULT_MAX_GRACE
    min_runtime: float = 0


class Preempt(NamedTuple):
    after: float
    min_runtime: float = 0


class IdleRule(NamedTuple):
    below_percent: float
    seconds: float
    evicts: bool = False


class Timeouts(NamedTuple):
    start: float | None = None
    run: float | None = None
    idle: IdleRule | None = None


class Quota(NamedTuple):
    """Durations are seconds."""

    name: str
    limit: Limit
    match: Match = Match()
    per_user: Limit | None = None
    per_project: Limit | None = None
    enforced: bool = True
    uid: str = ""
    generation: int = 0
    pool: str | None = None
    guaranteed: Limit = Limit(0)
    weight: float = 1
    order: Order | None = None
    """None is its pool's order, else FirstCome."""
    half_life: float | None = None
    """None is its pool's, else a day."""
    overrides: tuple[Override, ...] = ()
    budget: Budget | None = None
    timeouts: Timeouts = Timeouts()
    reclaim: Reclaim | None = None
    preempt: Preempt | None = None
    nodes: Nodes | None = None
    lending_limit: Limit | None = None

    @property
    def evicts(self) -> bool:
        """Whether it has any rule that would."""
        start, run, idle = self.timeouts
        return bool(self.reclaim or self.preempt or start or run or (idle and idle.evicts))

    @property
    def describes_hardware(self) -> bool:
        """It stands for all GPUs, or for all of one model."""
        return not self.pool and self.match.specificity == bool(self.match.gpu_model)

    @property
    def has_a_percentage(self) -> bool:
        """Among its limits."""
        return any(limit and limit.percent for limit in (self.limit, self.per_user, self.per_project))

    def at(self, now: float) -> "Quota":
        """With the overrides of that time applied. Where they overlap, the later in the list wins."""
        quota = self
        for each in self.overrides:
            if each.since <= now < each.until:
                quota = quota._replace(limit=each.limit or quota.limit, guaranteed=each.guaranteed or quota.guaranteed)
        return quota

    def next_change(self, now: float) -> float:
        return min((at for each in self.overrides for at in (each.since, each.until) if at > now), default=math.inf)


def read_quota(body: Json) -> Quota:
    metadata, spec = body["metadata"], body["spec"]
    budget, reclaim, preempt = map(spec.get, ("budget", "reclaim", "preempt"))
    return Quota(
        name=metadata["name"],
        limit=_read_limit(spec["limit"]),
        match=_read_match(spec.get("match") or {}),
        per_user=_limit_in(spec, "perUserLimit"),
        per_project=_limit_in(spec, "perProjectLimit"),
        enforced=spec.get("mode") != "Observe",
        uid=metadata.get("uid", ""),
        generation=metadata.get("generation", 0),
        pool=spec.get("pool"),
        guaranteed=_limit_in(spec, "guaranteed") or Limit(0),
        weight=spec.get("weight") or 1,
        order=spec.get("order"),
        half_life=_duration_in(spec, "halfLife"),
        overrides=tuple(map(_read_override, spec.get("overrides") or ())),
        budget=Budget(budget["gpuHours"], budget.get("per", "month"), budget.get("action") != "Warn")
        if budget
        else None,
        timeouts=_read_timeouts(spec.get("timeouts") or {}),
        lending_limit=_limit_in(spec, "lendingLimit"),
        reclaim=_read_reclaim(reclaim) if reclaim else None,
        preempt=Preempt(stored_duration(preempt["after"]), _duration_in(preempt, "minRuntime") or 0)
        if preempt
        else None,
        nodes=spec.get("nodes"),
    )


def _read_limit(value: int | str) -> Limit:
    text = str(value)
    return Limit(int(text.removesuffix("%")), percent=text.endswith("%"))


def _limit_in(fields: Json, key: str) -> Limit | None:
    return _read_limit(fields[key]) if fields.get(key) is not None else None


def _duration_in(fields: Json, key: str) -> float | None:
    return stored_duration(fields[key]) if fields.get(key) else None


def _read_match(match: Json) -> Match:
    selector = match.get("selector") or {}
    return Match(
        project=match.get("project"),
        domain=match.get("domain"),
        namespaces=frozenset(match.get("namespaces") or ()),
        selector=read_requirements(selector.get("matchLabels"), selector.get("matchExpressions")),
        gpu_model=model_of_product(match["gpuModel"]) if match.get("gpuModel") else None,
    )


def _read_override(override: Json) -> Override:
    # RFC 3339 allows a lower-case T and Z, and so does the API server.
    since, until = (seconds((override.get(key) or "").upper()) or 0 for key in ("from", "until"))
    return Override(since, until, _limit_in(override, "limit"), _limit_in(override, "guaranteed"))


def _read_reclaim(reclaim: Json) -> Reclaim:
    max_grace = _duration_in(reclaim, "maxGrace")
    max_grace = DEFAULT_MAX_GRACE if max_grace is None else max_grace
    return Reclaim(stored_duration(reclaim["after"]), max_grace, _duration_in(reclaim, "minRuntime") or 0)


def _read_timeouts(timeouts: Json) -> Timeouts:
    idle = timeouts.get("idle")
    rule = IdleRule(idle["belowPercent"], stored_duration(idle["for"]), idle.get("action") == "Evict") if idle else None
    return Timeouts(_duration_in(timeouts, "start"), _duration_in(timeouts, "run"), rule)
