"""A Node as the queue and the ledger see it."""

import math
from typing import NamedTuple

from gpuledger.model.gpus import hami
from gpuledger.model.gpus.models import model_of_node, model_of_product
from gpuledger.model.gpus.resources import Amounts, GpuResources, amounts_of
from gpuledger.model.nodes import clouds
from gpuledger.model.nodes.cards import read_cards
from gpuledger.model.values import Json, compact, seconds, version_of

Quantities = tuple[tuple[str, int], ...]
"""By resource name, in the scheduler's units."""
PORT = "port "
"""Before a host port, as the name of a resource of which each node has one."""
_UNITS = {"cpu": 1000, "memory": 1, "pods": 1}
_KARPENTER = ("karpenter.sh/nodepool", "karpenter.sh/provisioner-name")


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


CORDONED = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")
NOT_READY = Taint("node.kubernetes.io/not-ready", "", "NoSchedule")
UNREACHABLE = "node.kubernetes.io/unreachable"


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
    offers: Quantities = ()
    """Its allocatable CPU, memory and pods."""
    offers_gpus: Quantities = ()
    """By name, whether it is usable or not. A node whose GPUs come through claims has none."""

    @property
    def is_karpenters(self) -> bool:
        return any(key in (self.machine.node_labels or ()) for key in _KARPENTER)

    def cordoned(self) -> "Node":
        return self._replace(usable_gpus=0, schedulable=False, taints=(*self.taints, CORDONED))


def quantities_in(amounts: Amounts) -> Quantities:
    """Other resources are left out, since a scheduler may be set to ignore them."""
    return tuple((name, math.ceil(amounts[name] * unit)) for name, unit in _UNITS.items() if amounts.get(name))


def read_node(body: Json, resources: GpuResources) -> Node:
    metadata, spec, status = body["metadata"], body.get("spec") or {}, body.get("status") or {}
    ready = next((each["status"] for each in status.get("conditions") or () if each["type"] == "Ready"), None)
    usable = ready == "True" and not spec.get("unschedulable")
    taints = [
        Taint(each["key"], each.get("value") or "", each.get("effect") or "") for each in spec.get("taints") or ()
    ]
    tainted = any(taint.key == UNREACHABLE for taint in taints)
    # Kubernetes adds these a moment later.
    taints += [CORDONED] * bool(spec.get("unschedulable")) + [NOT_READY] * (ready != "True")
    allocatable = amounts_of(status.get("allocatable"))
    return Node(
        uid=metadata.get("uid", ""),
        name=metadata["name"],
        version=version_of(body),
        created_at=seconds(metadata.get("creationTimestamp")),
        machine=_read_machine(metadata, spec.get("providerID") or "", status, resources),
        usable_gpus=resources.units_in(allocatable) if usable else 0,
        unreachable=ready == "Unknown" or tainted,
        taints=tuple(taint for taint in dict.fromkeys(taints) if taint.effect != "PreferNoSchedule"),
        schedulable=usable,
        offers=quantities_in(allocatable),
        offers_gpus=tuple(sorted(resources.among(allocatable).items())),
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
