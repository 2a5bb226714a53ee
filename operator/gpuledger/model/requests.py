"""The queue's one input. A pod, a row of the ledger and a line of a trace all give it alike."""

from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Literal, NamedTuple

from gpuledger.model import names
from gpuledger.model.groups.group import Group
from gpuledger.model.namespaces import Namespace
from gpuledger.model.pods.charge import Charge, Eviction
from gpuledger.model.pods.controllers import Controller
from gpuledger.model.pods.footprint import Footprint
from gpuledger.model.pods.pod import Pod, PodKind
from gpuledger.model.quotas.quota import Timeouts

Stage = Literal["other-gate", "claim", "refused", "waiting", "holding", "ended"]
"""The first three are gated and not in line: they await another controller, a ResourceClaim, or a trial release."""

UNNAMED = "other"
"""In place of a resource name, for the GPUs of claims, fractions and traces."""

GroupKey = tuple[str, str]
"""Namespace and name."""

Outcome = Literal["succeeded", "failed"]
_OUTCOMES: dict[str, Outcome] = {"succeeded": "succeeded", "failed": "failed"}


class Request(NamedTuple):
    id: str
    stage: Stage
    gpus: int
    created_at: float
    namespace: str = ""
    name: str = ""
    project: str | None = None
    """As its author gave it. See `project_in`."""
    domain: str | None = None
    user: str | None = None
    priority: int = 0
    labels: Mapping[str, str] = MappingProxyType({})
    gpu_models: tuple[str, ...] = ()
    group: Group | None = None
    obstacle: str | None = None
    """The other gates of a request, why a refused one was refused, or what keeps a released one from starting."""
    charge: Charge | None = None
    released_at: float | None = None
    node_name: str | None = None
    deletion_deadline: float | None = None
    unschedulable: bool = False
    started_at: float | None = None
    ended_at: float | None = None
    bumped_at: float | None = None
    asks_not_to_be_evicted: bool = False
    kind: PodKind = "task"
    footprint: Footprint = Footprint()
    controller: Controller | None = None
    """Only of a service or a member of a group."""
    outcome: Outcome | None = None
    """Of one that has ended by itself."""
    amounts: tuple[tuple[str, int], ...] = ()
    """Those of its GPUs that it asks for by resource name."""
    bound_at: float | None = None
    shares_its_gpus: bool = False
    """They all come from claims that other pods use too, so its end would free none."""
    nominated: str | None = None

    @property
    def counts_on(self) -> str | None:
        """The node that a holder is on, or is on its way to."""
        return (
            self.node_name or self.nominated or (self.charge.node if self.charge and not self.unschedulable else None)
        )

    @property
    def is_gated(self) -> bool:
        return self.stage not in ("holding", "ended")

    @property
    def may_have_owner(self) -> bool:
        return bool(self.group or self.controller or (self.charge and self.charge.group))

    @property
    def charged_group(self) -> GroupKey | None:
        """The group that it was released as a member of."""
        return (self.namespace, self.charge.group) if self.charge and self.charge.group else None

    @property
    def group_without_gpus(self) -> GroupKey | None:
        """Its group, if it is a member that has no GPUs."""
        return (self.namespace, self.group.name) if self.group and not self.gpus else None

    @property
    def service(self) -> GroupKey | None:
        controller = self.controller if self.kind != "task" else None
        return controller and (self.namespace, f"{controller.kind}/{controller.name}")

    @property
    def gpus_with_group(self) -> int:
        """As far as this one request tells."""
        return (self.group.gpus or self.gpus * self.group.size) if self.group else self.gpus

    @property
    def group_size(self) -> int | None:
        """In pods with GPUs, where that is known for sure."""
        stated = self.group.size if self.group and self.group.basis == "gpu-pods" and not self.group.source else None
        return (self.charge and self.charge.group_size) or stated

    @property
    def eviction(self) -> Eviction | None:
        return self.charge.eviction if self.charge else None

    @property
    def is_leaving(self) -> bool:
        return self.deletion_deadline is not None or bool(self.charge and self.charge.eviction)

    @property
    def holds_since(self) -> float:
        return self.released_at or self.created_at

    def amounts_by_resource(self) -> Iterator[tuple[str, int]]:
        rest = self.gpus
        for resource, amount in self.amounts:
            rest -= amount
            yield resource, amount
        if rest:
            yield UNNAMED, rest

    def deadline_under(self, timeouts: Timeouts) -> float | None:
        if self.started_at is None:
            return timeouts.start and self.holds_since + timeouts.start
        # A node's clock may be slow, but no pod starts before its release.
        return timeouts.run and max(self.started_at, self.holds_since) + timeouts.run

    def project_in(self, namespace: Namespace) -> str:
        if self.charge:
            return self.charge.project
        return namespace.project or self.project or self.namespace


def request_of(pod: Pod) -> Request:
    stage, obstacle = _stage_of(pod)
    return Request(
        id=pod.uid,
        stage=stage,
        gpus=pod.gpus,
        created_at=pod.life.created_at or 0,
        namespace=pod.namespace,
        name=pod.name,
        project=pod.task.project,
        domain=pod.task.domain,
        user=pod.task.username,
        priority=pod.priority,
        labels=pod.labels,
        gpu_models=pod.gpu_models,
        group=pod.member_of and _group_of(pod, pod.member_of),
        obstacle=obstacle,
        charge=pod.charge,
        released_at=pod.life.released_at,
        node_name=pod.node_name,
        deletion_deadline=pod.deletion_deadline,
        unschedulable=pod.unschedulable,
        started_at=pod.life.started_at or (pod.life.scheduled_at if pod.life.state == "running" else None),
        ended_at=pod.holding.until or pod.life.finished_at,
        bumped_at=pod.bumped_at,
        asks_not_to_be_evicted=pod.asks_not_to_be_evicted,
        kind=pod.kind,
        footprint=pod.footprint,
        controller=pod.controller,
        outcome=_OUTCOMES.get(pod.life.state),
        amounts=pod.gpu_amounts,
        bound_at=pod.holding.since,
        shares_its_gpus=bool(pod.claimed and pod.claimed.gpus == pod.gpus and not pod.claimed.has_its_own),
        nominated=None if pod.is_gated else pod.nominated,
    )


def _group_of(pod: Pod, group: Group) -> Group | None:
    """A pod without GPUs matters only where it is one of the group's number."""
    return group if pod.gpus or (group.counts_pods_without_gpus and not (pod.ended or pod.deletion_deadline)) else None


def _stage_of(pod: Pod) -> tuple[Stage, str | None]:
    if not pod.is_gated:
        # A pod that only others gate holds nothing yet, and is none of the queue's business until they let it go.
        stage: Stage = "ended" if pod.ended or pod.other_gates or not pod.gpus else "holding"
        return stage, pod.obstacle.reason if pod.obstacle else None
    if pod.ended or pod.deletion_deadline is not None:
        return "ended", None
    if pod.other_gates:
        return "other-gate", ", ".join(pod.other_gates)
    if pod.claimed and pod.claimed.awaits:
        return "claim", pod.claimed.awaits
    if pod.queued_message and pod.queued_reason == "refused":
        return "refused", pod.queued_message.removeprefix(names.REFUSED).strip()
    return "waiting", None
