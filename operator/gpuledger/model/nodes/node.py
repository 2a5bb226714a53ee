"""A Node as the queue and the ledger see it."""

from typing import NamedTuple

from gpuledger.model.gpus import hami
from gpuledger.model.gpus.models import model_of_node, model_of_product
from gpuledger.model.gpus.resources import GpuResources, amounts_of
from gpuledger.model.nodes import clouds
from gpuledger.model.nodes.cards import read_cards
from gpuledger.model.values import Json, compact, seconds, version_of


class Machine(NamedTuple):
    instance_id: str | None = None
    instance_type: str | None = None
    zone: str | None = None
    region: str | None = None
    gpu_model: str | None = None
    capacity_type: str | None = None
    node_labels: dict[str, str] | None = None
    node_gpus: int | None = None
    """In the units that pods ask for, which on a sliced node are more than its cards."""
    node_cpu_cores: float | None = None
    node_memory_bytes: int | None = None
    node_gpu_cards: float | None = None
    cards_per_gpu: float | None = None
    """The part of a physical card that one plain or shared GPU is."""
    unit_cards: dict[str, float | None] | None = None
    card_memory_mib: dict[str, float] | None = None
    """With `unit_cards`, what the size of a pod's parts is worked out from. See `Cards`."""
    shares_cards: bool | None = None
    """Several pods can be on one card, or one MIG slice, at once. Its use is then no one pod's."""


class Taint(NamedTuple):
    key: str
    value: str
    effect: str


class Node(NamedTuple):
    uid: str
    name: str
    version: int
    created_at: float | None
    machine: Machine
    usable_gpus: int = 0
    """Allocatable GPUs while the node is Ready and schedulable, else 0."""
    unreachable: bool = False
    taints: tuple[Taint, ...] = ()
    """Those that keep pods off it."""
    schedulable: bool = False


def read_node(body: Json, resources: GpuResources) -> Node:
    metadata, spec, status = body["metadata"], body.get("spec") or {}, body.get("status") or {}
    ready = next((each["status"] for each in status.get("conditions") or () if each["type"] == "Ready"), None)
    usable = ready == "True" and not spec.get("unschedulable")
    taints = [
        Taint(each["key"], each.get("value") or "", each.get("effect") or "") for each in spec.get("taints") or ()
    ]
    tainted = any(taint.key == "node.kubernetes.io/unreachable" for taint in taints)
    return Node(
        uid=metadata.get("uid", ""),
        name=metadata["name"],
        version=version_of(body),
        created_at=seconds(metadata.get("creationTimestamp")),
        machine=_read_machine(metadata, spec.get("providerID") or "", status, resources),
        usable_gpus=resources.units_in(amounts_of(status.get("allocatable"))) if usable else 0,
        unreachable=ready == "Unknown" or tainted,
        taints=tuple(taint for taint in taints if taint.effect != "PreferNoSchedule"),
        schedulable=usable,
    )


def _read_machine(metadata: Json, provider_id: str, status: Json, resources: GpuResources) -> Machine:
    labels, annotations = compact(metadata.get("labels") or {}), metadata.get("annotations") or {}
    capacity = amounts_of(status.get("capacity") or status.get("allocatable"))
    gpus = resources.among(capacity)
    instance_type = clouds.instance_type(labels)
    model = model_of_node(labels, instance_type) or _model_under_hami(annotations)
    cards = read_cards(gpus, capacity, labels, annotations, model)
    return Machine(
        instance_id=clouds.instance_id(provider_id),
        instance_type=instance_type,
        zone=clouds.zone(labels, provider_id),
        region=clouds.region(labels),
        gpu_model=model,
        capacity_type=clouds.capacity_type(labels),
        node_labels=labels,
        node_gpus=resources.units_in(capacity) if capacity else None,
        node_cpu_cores=float(capacity["cpu"]) if "cpu" in capacity else None,
        node_memory_bytes=int(capacity["memory"]) if "memory" in capacity else None,
        node_gpu_cards=cards.total if capacity else None,
        cards_per_gpu=cards.per_gpu,
        unit_cards=cards.per_unit or None,
        card_memory_mib=cards.memory_mib or None,
        shares_cards=cards.are_shared if cards.total else None,
    )


def _model_under_hami(annotations: Json) -> str | None:
    cards = hami.registered_cards(annotations, hami.NVIDIA) or hami.registered_cards(annotations, hami.AMD)
    return model_of_product(cards[0].product) if cards and cards[0].product else None
