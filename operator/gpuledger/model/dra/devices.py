"""DRA's ResourceSlices and DeviceClasses as records, and what a node's devices add up to."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from gpuledger.model.dra.selectors import Selector, read_selector
from gpuledger.model.gpus.mig import mig_share
from gpuledger.model.gpus.models import model_of_product
from gpuledger.model.nodes.node import Node
from gpuledger.model.values import Json, compact, quantity, shared, version_of

_TRAITS = ("type", "productName", "model", "architecture", "brand", "family", "profile", "partitionProfile")
"""The attributes that many devices share. A selector on any other is taken to match."""
_CARD_IDS = ("pciBusID", "parentUUID", "parentPciAddr", "pciAddr", "uuid")
"""NVIDIA offers one card whole, for passthrough and in slices, and only the first of these is the same in all."""


class Device(NamedTuple):
    node_name: str | None
    traits: dict[str, str]
    card: str
    """The same for all the devices that are cut from one card."""
    share: float = 1
    """Of that card."""
    overlaps: bool = False
    """It is one of many ways to cut the card, which cannot all be in use."""
    capacity: tuple[tuple[str, float], ...] = ()
    """What several claims can each take a part of."""
    tainted: bool = False

    @property
    def model(self) -> str | None:
        return _model_in(self.traits)


class Slice(NamedTuple):
    version: int
    pool: tuple[str, str]
    """Driver and name."""
    generation: int
    devices: dict[str, Device]


class DeviceClass(NamedTuple):
    selector: Selector = ()
    extended_resource: str | None = None


def read_device_class(body: Json) -> DeviceClass:
    spec = body.get("spec") or {}
    return DeviceClass(read_selector(spec.get("selectors")), spec.get("extendedResourceName"))


def read_slice(body: Json) -> Slice:
    spec = body["spec"]
    listed = [(each, _text_attributes(each)) for each in spec.get("devices") or ()]
    # AMD's partitions do not say how large they are, but all those of a card are alike.
    partitions = Counter(_card_in(attributes) for each, attributes in listed if _is_fixed_partition(each, attributes))
    devices = {shared(each["name"]): _read_device(each, attributes, spec, partitions) for each, attributes in listed}
    pool = (shared(spec["driver"]), spec["pool"]["name"])
    return Slice(version_of(body), pool, spec["pool"].get("generation") or 0, devices)


def with_devices(node: Node, gpus: Sequence[Device], version: int) -> Node:
    """`version` is that of their last change. A device plugin beside the driver offers the same cards, and wins."""
    node = node._replace(version=max(node.version, version))
    if not gpus or node.machine.node_gpus:
        return node
    cards = defaultdict(list)
    for device in gpus:
        cards[device.card].append(device)
    # A card that is bound for passthrough has the name from the PCI database, which is the harder one to read.
    models = (each.model for each in sorted(gpus, key=lambda each: each.traits.get("type") == "vfio"))
    machine = node.machine._replace(
        gpu_model=next(filter(None, models), node.machine.gpu_model),
        node_gpus=sum(map(_units, cards.values())),
        node_gpu_cards=len(cards),
        shares_cards=any(each.capacity for each in gpus),
    )
    usable = sum(_units([each for each in card if not each.tainted]) for card in cards.values())
    return node._replace(machine=machine, usable_gpus=usable if node.schedulable else 0)


def _units(card: Sequence[Device]) -> int:
    """How many GPUs a card counts as: one, unless it has been cut into fixed parts or a number of shares."""
    counts = [int(dict(each.capacity).get("shares", 1)) for each in card]
    return max(counts) if any(each.share == 1 or each.overlaps for each in card) else sum(counts)


def _read_device(device: Json, attributes: dict[str, str], spec: Json, partitions: Counter[str | None]) -> Device:
    traits = {"driver": spec["driver"], **{key: attributes[key] for key in _TRAITS if key in attributes}}
    share = mig_share(traits.get("profile", ""), _model_in(traits)) if traits.get("type") == "mig" else None
    card = _card_in(attributes)
    if card and _is_fixed_partition(device, attributes):
        share = 1 / partitions[card]
    shareable = device.get("capacity") if device.get("allowMultipleAllocations") else None
    return Device(
        node_name=spec.get("nodeName") or device.get("nodeName"),
        traits=compact(traits),
        card=card or f"{spec['pool']['name']}/{device['name']}",
        share=share or 1,
        overlaps=bool(device.get("consumesCounters")),
        capacity=capacities({name: each.get("value") for name, each in (shareable or {}).items()}),
        tainted=any(taint.get("effect") in ("NoSchedule", "NoExecute") for taint in device.get("taints") or ()),
    )


def capacities(quantities: Json) -> tuple[tuple[str, float], ...]:
    return tuple((shared(name.rpartition("/")[2]), float(quantity(text))) for name, text in quantities.items())


def _card_in(attributes: dict[str, str]) -> str | None:
    return next(filter(None, map(attributes.get, _CARD_IDS)), None)


def _is_fixed_partition(device: Json, attributes: dict[str, str]) -> bool:
    """One that AMD's driver cuts on demand is the whole card instead, of which each claim takes a part."""
    return attributes.get("type") == "amdgpu-partition" and not device.get("consumesCounters")


def _text_attributes(device: Json) -> dict[str, str]:
    """By their names without a domain, since a driver may or may not spell out its own."""
    attributes = (device.get("attributes") or {}).items()
    return {key.rpartition("/")[2]: value["string"] for key, value in attributes if value.get("string")}


def _model_in(traits: dict[str, str]) -> str | None:
    product = traits.get("productName") or traits.get("model")
    return model_of_product(product) if product else None
