"""A Pod as the queue and the ledger see it. Commands, variables and other annotations stop here."""

from collections.abc import Collection
from typing import Literal, NamedTuple

from gpuledger.errors import UserError
from gpuledger.model import names
from gpuledger.model.dra.pod_claims import Claimed, PodClaims, read_pod_claims
from gpuledger.model.engines import KEPT_ANNOTATIONS, read_task
from gpuledger.model.gpus import hami, kai
from gpuledger.model.gpus.parts import Part
from gpuledger.model.gpus.requests import gpus_asked_for
from gpuledger.model.gpus.resources import GpuResources, pod_request
from gpuledger.model.groups.group import Group, read_group
from gpuledger.model.pods import attribution
from gpuledger.model.pods.actions import Action, read_actions, read_cancellation, unproven_keys
from gpuledger.model.pods.attribution import NO_CONVENTIONS, Conventions, attributed
from gpuledger.model.pods.charge import Charge, Eviction, read_release
from gpuledger.model.pods.controllers import Controller, read_controller
from gpuledger.model.pods.footprint import Footprint, read_footprint
from gpuledger.model.pods.holding import Holding, read_holding
from gpuledger.model.pods.lifecycle import Lifecycle, read_lifecycle
from gpuledger.model.pods.obstacles import Obstacle, read_obstacle
from gpuledger.model.pods.status import conditions_of, has_ended, keeps_crashing, main_status
from gpuledger.model.task import PodText, Task
from gpuledger.model.values import Json, compact, one_copy, seconds, shared, version_of

# Their owners remove these only once no other gate is left, so ours has to go first.
_GATES_THAT_GO_LAST = frozenset({"scheduling.volcano.sh/queue-allocation-gate"})
_SECRET_ANNOTATIONS = frozenset(
    {
        "metaflow/production_token",
        "metaflow/parameters",
        "workflows.argoproj.io/node-name",
        "kubectl.kubernetes.io/last-applied-configuration",
    }
)


PodKind = Literal["task", "service", "daemon"]
"""A service, such as a notebook or a model server, is meant to run until someone stops it."""


class Pod(NamedTuple):
    uid: str
    namespace: str
    name: str
    version: int
    labels: dict[str, str]
    annotations: dict[str, str]
    task: Task
    life: Lifecycle
    gpus: int
    gpu_cards: float | None = None
    """Physical cards, where its claims tell."""
    gpu_parts: tuple[Part, ...] = ()
    gpu_amounts: tuple[tuple[str, int], ...] = ()
    """The GPUs that it asks for by resource name. Claims and fractions have none."""
    cpu_cores: float | None = None
    memory_bytes: int | None = None
    node_name: str | None = None
    ended: bool = False
    """Succeeded, Failed or gone."""
    deletion_deadline: float | None = None
    is_gated: bool = False
    other_gates: tuple[str, ...] = ()
    """Those that have to go before ours."""
    priority: int = 0
    gpu_models: tuple[str, ...] = ()
    member_of: Group | None = None
    controller: Controller | None = None
    """Only of a service or a member of a group."""
    charge: Charge | None = None
    queued_message: str | None = None
    """What the pod shows while it is marked Queued."""
    queued_reason: str | None = None
    queued_in: str | None = None
    """The reason and the quota of that message."""
    unschedulable: bool = False
    obstacle: Obstacle | None = None
    """What keeps it from starting now, other than our queue."""
    keeps_crashing: bool = False
    """It has started, so this is no obstacle, but it does no work."""
    holding: Holding = Holding()
    footprint: Footprint = Footprint()
    nominated: str | None = None
    """The node that we have named for it, or on which the scheduler is making room for it."""
    bumped_at: float | None = None
    asks_not_to_be_evicted: bool = False
    kind: PodKind = "task"
    grace_seconds: int = 30
    deadline_seconds: int | None = None
    eviction: Eviction | None = None
    """The intent in its charge, once that has been carried out."""
    actions: tuple[Action, ...] = ()
    unproven: tuple[str, ...] = ()
    """The keys of annotations that claim a bump or a manual release, and do not count."""
    created_by: str | None = None
    claims: PodClaims | None = None
    claimed: Claimed | None = None
    """What those claims add to `gpus`, once a `ClaimBook` has counted them in."""

    @property
    def group(self) -> Group | None:
        """The name and size alone, where the size is known."""
        group = self.member_of if self.gpus else None
        return Group(group.name, group.size) if group and group.size > 1 and group.basis != "at-least" else None


def gates_of(spec: Json) -> list[str]:
    return [gate["name"] for gate in spec.get("schedulingGates") or ()]


class PodReader:
    def __init__(
        self,
        resources: GpuResources | None = None,
        more_annotations: Collection[str] = (),
        conventions: Conventions = NO_CONVENTIONS,
    ) -> None:
        if secret := _SECRET_ANNOTATIONS.intersection(more_annotations):
            raise UserError(f"--keep-annotations has {min(secret)}, which holds tokens or inputs. Leave it out.")
        self.resources = resources or GpuResources()
        self.conventions = conventions
        ours = (*attribution.KEPT, names.GROUP, names.GROUP_SIZE, names.GROUP_GPUS)
        self._kept = KEPT_ANNOTATIONS | {*ours, *more_annotations}

    def read(self, body: Json, *, gone: bool = False, even_if_foreign: bool = False) -> Pod | None:
        """None for a pod that is no concern of ours: no engine or run, no GPU, and no gate or mark to take off."""
        metadata, spec = body["metadata"], body["spec"]
        text, gates = PodText(body), gates_of(spec)
        is_gated = names.GATE in gates
        if kai.is_helper(metadata["namespace"], text.labels) and not is_gated:
            return None
        task = read_task(text)
        conditions = conditions_of(body)
        message = _queued_message(body, conditions)
        waits = conditions.get(names.WAIT_CONDITION, {}) if message is not None else {}
        request = pod_request(spec)
        gpus, parts = gpus_asked_for(spec, text.annotations, request, self.resources)
        claims = read_pod_claims(body, is_gated=is_gated)
        group = read_group(text, gpus, spec)
        is_counted = gpus or claims or (group and group.counts_pods_without_gpus) or even_if_foreign
        if not (task.engine or is_counted or is_gated or message is not None or text.label_or_annotation(names.RUN)):
            return None
        # A held pod has not been charged, whatever its author wrote on it.
        charge, released_at = (None, None) if is_gated else read_release(metadata)
        holding = read_holding(body, released_at, gone=gone)
        life = read_lifecycle(body, self.resources, holding, released_at, is_gated=is_gated, gone=gone)
        # Its owner may delete it between the intent and the eviction. Only the Eviction API leaves this reason.
        was_evicted = conditions.get("DisruptionTarget", {}).get("reason") == "EvictionByEvictionAPI"
        eviction = charge.eviction if charge and was_evicted and life.state == "deleted" else None
        if eviction:
            life = life._replace(reason=eviction.reason)
        elif charge and charge.eviction and was_evicted:
            # The last sighting of a quick exit cannot tell it from an end before the eviction. Earlier ones can.
            life = life._replace(reason=None)
        life, cancellations = _as_cancelled(life, text)
        actions = read_actions(metadata, released_at, eviction) + cancellations
        other_gates = [gate for gate in gates if gate != names.GATE and gate not in _GATES_THAT_GO_LAST]
        awaited = other_gates if is_gated else gates
        if charge and charge.group and charge.group_size:
            group = Group(charge.group, charge.group_size)
        kind = _kind_of(body, text)
        amounts = one_copy(tuple(sorted(self.resources.among(request).items()))) if gpus else ()
        is_listed = bool(amounts) and not any(self.resources.comes_through_a_claim(name) for name, _ in amounts)
        has_whole_gpus = is_listed and not hami.names_a_share(request)
        footprint = (
            read_footprint(text, spec, request, has_whole_gpus=has_whole_gpus) if gpus or claims else Footprint()
        )
        return Pod(
            uid=metadata.get("uid", ""),
            namespace=shared(metadata["namespace"]),
            name=metadata["name"],
            version=version_of(body),
            labels=compact(text.labels),
            annotations=compact({key: value for key, value in text.annotations.items() if key in self._kept}),
            task=_sharing_text(_as_charged(attributed(task, text, self.conventions), charge)),
            life=life,
            gpus=gpus,
            gpu_parts=parts,
            gpu_amounts=amounts,
            cpu_cores=float(request.get("cpu", 0)),
            memory_bytes=int(request.get("memory", 0)),
            node_name=spec.get("nodeName"),
            ended=gone or has_ended(body),
            deletion_deadline=seconds(metadata.get("deletionTimestamp")),
            is_gated=is_gated,
            other_gates=tuple(other_gates),
            priority=spec.get("priority") or 0,
            gpu_models=footprint.constraints.models() if footprint.constraints else (),
            member_of=group,
            controller=read_controller(text) if group or kind != "task" else None,
            charge=charge,
            queued_message=message,
            queued_reason=shared(waits.get("reason") or "") or None,
            queued_in=shared(waits.get("message") or "") or None,
            unschedulable=conditions.get("PodScheduled", {}).get("reason") == "Unschedulable",
            obstacle=None if life.started_at else read_obstacle(body, self.resources, gates=awaited),
            keeps_crashing=life.state == "running" and keeps_crashing(main_status(body, self.resources)),
            holding=holding,
            footprint=footprint,
            nominated=(body.get("status") or {}).get("nominatedNodeName"),
            bumped_at=next((action.at for action in actions if action.kind == "bump"), None),
            asks_not_to_be_evicted=(text.label_or_annotation(names.EVICTABLE) or "").lower() == "false",
            kind=kind,
            grace_seconds=spec.get("terminationGracePeriodSeconds", 30),
            deadline_seconds=spec.get("activeDeadlineSeconds"),
            eviction=eviction,
            actions=actions,
            unproven=unproven_keys(text.annotations, actions),
            created_by=(creator := text.creator()) and shared(creator),
            claims=claims,
        )


def _kind_of(body: Json, text: PodText) -> PodKind:
    if any(owner.get("kind") == "DaemonSet" for owner in body["metadata"].get("ownerReferences") or ()):
        return "daemon"
    is_notebook = text.label("component") == "singleuser-server" or text.label("notebook-name")
    return "service" if is_notebook or body["spec"].get("restartPolicy") == "Always" else "task"


def _as_cancelled(life: Lifecycle, text: PodText) -> tuple[Lifecycle, tuple[Action, ...]]:
    if life.state not in ("deleted", "failed", "succeeded") or not (action := read_cancellation(text.annotations)):
        return life, ()
    ended_first = life.state == "succeeded" or (life.state == "failed" and (life.finished_at or 0) < action.at // 1)
    return life if ended_first else life._replace(reason=names.CANCELLED), (action,)


def _as_charged(task: Task, charge: Charge | None) -> Task:
    return task._replace(project=charge.project, domain=charge.domain, username=charge.user) if charge else task


def _sharing_text(task: Task) -> Task:
    return Task._make(shared(value) if isinstance(value, str) else value for value in task)


def _queued_message(body: Json, conditions: dict[str, Json]) -> str | None:
    status = body.get("status") or {}
    if status.get("reason") == names.QUEUED:
        return shared(status.get("message") or conditions.get("PodScheduled", {}).get("message") or "")
    return "" if names.QUEUED_CONDITION in conditions else None
