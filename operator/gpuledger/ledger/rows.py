"""What is written of a pod and of a node, and how two sightings of one pod combine."""

from collections.abc import Callable
from itertools import groupby
from typing import Annotated, Any, NamedTuple

from gpuledger.ledger.fields import Int32, Merge, Time, Trait, fields_of
from gpuledger.model.gpus.parts import Part
from gpuledger.model.nodes.node import Machine, Node
from gpuledger.model.pods.actions import Action
from gpuledger.model.pods.pod import Pod

PROGRESS = ("queued", "pending", "starting", "running")
"""In order. Every other state but `lost` is final."""
LOST = "lost"

RequestAt = tuple[float, ...]
"""A version, a time, cores and bytes. While another pod carries a claim that it shares, also its own GPUs and cards."""


class Source(NamedTuple):
    cluster: str
    platform: str = "kubernetes"


class Placement(NamedTuple):
    """A row of `task_rows`. A new column needs a field here and a migration: the rest follows from the annotation."""

    id: str
    version: Annotated[int, Merge.GREATEST, Trait.OF_SIGHTING]
    """Rises with each change to the pod."""
    state: Annotated[str, Merge.FURTHEST]
    pod_uid: str | None = None
    namespace: str | None = None
    pod_name: str | None = None
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    engine: str | None = None
    project: str | None = None
    domain: str | None = None
    username: str | None = None
    workflow: str | None = None
    run_id: str | None = None
    step: str | None = None
    task_id: str | None = None
    attempt: Int32 = None
    map_index: Int32 = None
    gpus: Annotated[int | None, Merge.LATEST] = None
    gpu_cards: Annotated[float | None, Merge.LATEST] = None
    """Physical cards of a pod's ResourceClaims."""
    gpu_parts: list[Part] | None = None
    """Where it has them, the cost goes by these instead."""
    cpu_cores: float | None = None
    memory_bytes: int | None = None
    node_name: str | None = None
    bound_version: Annotated[int | None, Merge.LEAST, Trait.OF_SIGHTING] = None
    """The first version at which it was seen on its node."""
    final_version: Annotated[int | None, Merge.LEAST, Trait.OF_SIGHTING] = None
    """The first version at which it was seen in a final state. That sighting best tells a deletion from an end."""
    was_held: Annotated[bool, Merge.GREATEST] = False
    created_at: Time = None
    released_at: Time = None
    scheduled_at: Annotated[Time, Merge.KNOWN_FIRST] = None
    started_at: Annotated[Time, Merge.LEAST] = None
    finished_at: Time = None
    closed_at: Annotated[Time, Merge.FIRST_END, Trait.OF_SIGHTING] = None
    """When it gave up its resources, on the clock of `scheduled_at`, or else the last time that it may have run."""
    reason: str | None = None
    exit_code: Int32 = None
    priority: Int32 = None
    requested_gpu_models: tuple[str, ...] | None = None
    quotas: Annotated[tuple[str, ...] | None, Merge.UNION] = None
    group_name: str | None = None
    group_size: Int32 = None
    created_by: str | None = None
    other_gates: Annotated[tuple[str, ...] | None, Merge.UNION] = None
    """The scheduling gates of others that it waited for before it could join the queue."""
    ungated_at: Annotated[Time, Merge.LEAST, Trait.OF_SIGHTING] = None
    """When it was first seen without them. A row with no `other_gates` joined the queue at `created_at`."""
    wait_reason: Annotated[str | None, Merge.LAST_WAIT] = None
    wait_message: Annotated[str | None, Merge.LAST_WAIT] = None
    wait_version: Annotated[int | None, Merge.LAST_WAIT, Trait.OF_SIGHTING] = None
    scheduled_is_guess: Annotated[bool | None, Merge.KNOWN_FIRST] = None
    rejected_at: Annotated[Time, Merge.LEAST] = None
    """The end of a pod that had run before its kubelet rejected it, as one may after a restart."""
    requested_at: Annotated[Time, Trait.OF_SIGHTING] = None
    """When its CPU or memory was last changed. If the pod does not tell, when it was seen."""
    requests: Annotated[list[RequestAt] | None, Merge.CHANGES] = None
    """Each request that it has had, oldest first. None while there has been only one."""
    cancelled_at: Annotated[Time, Merge.LEAST] = None
    actions: Annotated[tuple[Action, ...], Merge.APART] = ()


PLACEMENT_FIELDS = fields_of(Placement)


class NodeSighting(NamedTuple):
    id: str
    version: int
    node_name: str
    created_at: float | None
    seen_at: float
    machine: Machine
    gone: bool = False


def placement_of(
    pod: Pod, project: str, now: float, *, quotas: tuple[str, ...] | None = None, wait: tuple[str, str] | None = None
) -> Placement:
    """`wait` is the queue's reason and message for a held pod. Without it, the pod's own obstacle is recorded."""
    wait_reason, wait_message = wait or pod.obstacle or (None, None)
    row = Placement(
        id=pod.uid,
        version=pod.version,
        pod_uid=pod.uid,
        namespace=pod.namespace,
        pod_name=pod.name,
        labels=pod.labels,
        annotations=pod.annotations,
        gpus=None if pod.claimed and pod.claimed.is_unknown else pod.gpus,
        gpu_cards=pod.gpu_cards,
        gpu_parts=list(pod.gpu_parts) or None,
        cpu_cores=pod.cpu_cores,
        memory_bytes=pod.memory_bytes,
        node_name=pod.node_name,
        bound_version=pod.version if pod.node_name else None,
        final_version=None if pod.life.state in PROGRESS else pod.version,
        was_held=pod.is_gated,
        closed_at=(pod.holding.until or pod.life.finished_at or now) if pod.ended else None,
        priority=pod.priority,
        requested_gpu_models=pod.gpu_models,
        quotas=None if quotas is None else tuple(sorted(set(quotas))),
        group_name=pod.group.name if pod.group else None,
        group_size=pod.group.size if pod.group else None,
        created_by=pod.created_by,
        other_gates=tuple(sorted(pod.other_gates)) or None,
        ungated_at=None if pod.other_gates else now,
        wait_reason=wait_reason,
        wait_message=wait_message,
        wait_version=pod.version if wait_reason else None,
        scheduled_is_guess=pod.holding.since_is_guess if pod.holding.since else None,
        rejected_at=pod.holding.rejected_at,
        requested_at=pod.holding.resized_at or now,
        cancelled_at=next((action.at for action in pod.actions if action.kind == "cancel"), None),
        actions=pod.actions,
        **pod.task._replace(project=project)._asdict(),
        **pod.life._asdict(),
    )
    if pod.claimed and pod.claimed.follows:
        # The claim may yet pass to it, and must then not be charged for the time before.
        return row._replace(requests=[(*_request(row), pod.gpus, pod.gpus if pod.gpu_cards is None else pod.gpu_cards)])
    return row


def sighting_of(node: Node, now: float, *, gone: bool = False) -> NodeSighting:
    return NodeSighting(node.uid, node.version, node.name, node.created_at, now, node.machine, gone)


def content_hash(row: Placement) -> int:
    """Equal for two sightings of a pod that tell the same. It holds within one process only."""
    content: list[object] = []
    for field, value in zip(PLACEMENT_FIELDS, row, strict=True):
        if Trait.OF_SIGHTING in field.traits:
            content.append(value is None)
        else:
            # As text, since Python gives -1 and -2 one hash.
            content.append(frozenset(value.items()) if isinstance(value, dict) else repr(value))
    return hash(tuple(content))


def combined(known: Placement, seen: Placement) -> Placement:
    """The rules that `placements.py` applies in SQL."""
    both_ended = known.closed_at is not None and seen.closed_at is not None
    seen_is_newer = seen.version > known.version and known.closed_at is None
    seen_is_latest = seen.version >= known.version and known.closed_at is None
    seen_waited_last = seen.wait_version is not None and seen.wait_version >= (known.wait_version or 0)
    equally_sure = bool(known.scheduled_is_guess) == bool(seen.scheduled_is_guess)
    seen_is_surer = seen_is_newer if equally_sure else known.scheduled_is_guess
    furthest = max(known, seen, key=lambda each: (_progress(each.state), -(each.final_version or 0)))
    rules: dict[Merge, Callable[[Any, Any], Any]] = {
        Merge.NEWEST: _of_both(lambda old, new: new if seen_is_newer else old),
        Merge.LATEST: _of_both(lambda old, new: new if seen_is_latest else old),
        Merge.LEAST: _of_both(min),
        Merge.GREATEST: _of_both(max),
        Merge.UNION: lambda old, new: old if both_ended or new is None else tuple(sorted({*(old or ()), *new})),
        Merge.LAST_WAIT: lambda old, new: new if seen_waited_last and not both_ended else old,
        Merge.FURTHEST: lambda _old, _new: furthest.state,
        Merge.KNOWN_FIRST: lambda old, new: (
            new if known.scheduled_at is None or (seen.scheduled_at is not None and seen_is_surer) else old
        ),
        Merge.FIRST_END: _of_both(lambda old, new: min(old, new) if seen.version < known.version else old),
        Merge.CHANGES: lambda old, _new: old if both_ended else _requests(known, seen),
        Merge.APART: lambda old, new: tuple(dict.fromkeys((*old, *new))),
    }
    row = Placement._make(rules[field.merge](*pair) for field, *pair in zip(PLACEMENT_FIELDS, known, seen, strict=True))
    ended_otherwise = both_ended and not known.rejected_at
    if row.rejected_at and row.started_at and not (row.finished_at or ended_otherwise):
        return row._replace(closed_at=row.rejected_at)
    return row


def _of_both(choose: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda old, new: new if old is None else old if new is None else choose(old, new)


def _requests(known: Placement, seen: Placement) -> list[RequestAt] | None:
    if seen.requested_at is None:
        return known.requests
    sightings = sorted(request for row in (known, seen) for request in row.requests or [_request(row)])
    changes = [next(alike) for _, alike in groupby(sightings, key=lambda request: request[2:])]
    return changes if len(changes) > 1 or len(changes[0]) > len(_request(known)) else None


def _request(row: Placement) -> RequestAt:
    return row.version, row.requested_at or 0, row.cpu_cores or 0, min(row.memory_bytes or 0, 2**63 - 1)


def _progress(state: str) -> int:
    return PROGRESS.index(state) if state in PROGRESS else len(PROGRESS)
