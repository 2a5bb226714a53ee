"""What is written of a pod and of a node, and how two sightings of one pod combine."""

from typing import NamedTuple

from gpuledger.model.nodes import Machine, Node
from gpuledger.model.pods import Pod

PROGRESS = ("queued", "pending", "starting", "running")
"""In order. Every other state but `lost` is final."""
LOST = "lost"
EARLIEST_WINS = ("bound_version", "final_version", "started_at", "closed_at")


class Source(NamedTuple):
    cluster: str
    platform: str = "kubernetes"


class Placement(NamedTuple):
    """Times are seconds since the epoch."""

    id: str
    version: int
    """Rises with each change to the pod."""
    state: str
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
    attempt: int | None = None
    map_index: int | None = None
    gpus: int | None = None
    gpu_cards: float | None = None
    """Physical cards, where the request tells. Otherwise `gpus` times the node's `cards_per_gpu`."""
    cpu_cores: float | None = None
    memory_bytes: int | None = None
    node_name: str | None = None
    bound_version: int | None = None
    """The first version at which it was seen on its node."""
    final_version: int | None = None
    """The first version at which it was seen in a final state. That sighting best tells a deletion from an end."""
    was_held: bool = False
    created_at: float | None = None
    released_at: float | None = None
    scheduled_at: float | None = None
    started_at: float | None = None
    finished_at: float | None = None
    closed_at: float | None = None
    """Set once it holds nothing more: `finished_at` if that is known, else the last time that it may have run."""
    reason: str | None = None
    exit_code: int | None = None


class NodeSighting(NamedTuple):
    id: str
    version: int
    node_name: str
    created_at: float | None
    seen_at: float
    machine: Machine
    gone: bool = False


def placement_of(pod: Pod, project: str, now: float) -> Placement:
    return Placement(
        id=pod.uid,
        version=pod.version,
        pod_uid=pod.uid,
        namespace=pod.namespace,
        pod_name=pod.name,
        labels=pod.labels,
        annotations=pod.annotations,
        gpus=pod.gpus,
        gpu_cards=pod.gpu_cards,
        cpu_cores=pod.cpu_cores,
        memory_bytes=pod.memory_bytes,
        node_name=pod.node_name,
        bound_version=pod.version if pod.node_name else None,
        final_version=None if pod.life.state in PROGRESS else pod.version,
        was_held=pod.held,
        closed_at=(pod.life.finished_at or now) if pod.ended else None,
        **pod.task._replace(project=project)._asdict(),
        **pod.life._asdict(),
    )


def sighting_of(node: Node, now: float, *, gone: bool = False) -> NodeSighting:
    return NodeSighting(node.uid, node.version, node.name, node.created_at, now, node.machine, gone)


def combined(known: Placement, seen: Placement) -> Placement:
    """The rule that `placements.py` applies in SQL: no fact gives way to an older one or to None."""
    first, second = (seen, known) if seen.version > known.version and known.closed_at is None else (known, seen)
    row = Placement._make(b if a is None else a for a, b in zip(first, second, strict=True))
    earliest = {
        name: min((each for each in (getattr(known, name), getattr(seen, name)) if each is not None), default=None)
        for name in EARLIEST_WINS
    }
    return row._replace(
        version=max(known.version, seen.version),
        state=max(known, seen, key=lambda each: (_progress(each.state), -(each.final_version or 0))).state,
        was_held=known.was_held or seen.was_held,
        **earliest,  # type: ignore[arg-type]
    )


def _progress(state: str) -> int:
    return PROGRESS.index(state) if state in PROGRESS else len(PROGRESS)
