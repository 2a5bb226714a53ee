"""The physical cards of a node, and what part of one each GPU that it offers is."""

import math
from typing import NamedTuple

from gpuledger.model.gpus import amd, hami
from gpuledger.model.gpus.mig import Profile, profile_in
from gpuledger.model.gpus.resources import NEURON, Amounts
from gpuledger.model.nodes import clouds
from gpuledger.model.nodes.clouds import Labels
from gpuledger.model.values import Json, whole

_MIB = 2**20


class Cards(NamedTuple):
    total: float
    per_gpu: float | None
    per_unit: dict[str, float | None]
    """By resource. None where HAMi lets each pod choose."""
    memory_mib: dict[str, float]
    """Of one card: under the key "", and by its id for a card that differs."""
    are_shared: bool
    """Several pods can be on one card, or on one MIG slice, at once."""


def read_cards(
    offered: dict[str, int], capacity: Amounts, labels: Labels, annotations: Json, model: str | None
) -> Cards:
    per_unit: dict[str, float | None] = {}
    slices: dict[str, Profile] = {}
    neuron = {name: offered[name] for name in NEURON if name in offered}
    total: float = min(neuron.values(), default=0)
    memory = _labelled_memory(labels)
    for name, count in offered.items():
        replicas = _replicas(name, offered, labels)
        if name in neuron:
            per_unit[name] = min(neuron.values()) / count
        elif profile := _mig_profile(name, offered, labels):
            slices[name] = profile
        elif replicas == 1 and (cards := _cards_under_hami(name, count, capacity, labels, annotations)):
            per_unit[name] = None
            total += cards
            memory = _registered_memory(hami.registered_cards(annotations, name)) or memory
        else:
            per_unit[name] = share = 1 / replicas if replicas > 1 else _undeclared_share(name, count, labels, model)
            total += count * share
    # A MIG slice, an AMD partition and a Neuron core are each a device of their own.
    are_shared = any(_replicas(name, offered, labels) > 1 for name in offered) or any(
        share is None or (share < 1 and name.startswith("nvidia.com/")) for name, share in per_unit.items()
    )
    if slices:
        mig_cards, shares = _sliced(slices, offered, labels, model, total)
        per_unit |= shares
        total += mig_cards
    # The shortest name is the plain one. Under HAMi, a pod that names no share gets the whole card.
    plain = min((name for name in offered if not profile_in(name)), key=len, default=None)
    return Cards(round(total, 9), (per_unit[plain] or 1) if plain else None, per_unit, memory, are_shared)


def _replicas(name: str, offered: dict[str, int], labels: Labels) -> int:
    """Of time-slicing or MPS."""
    if f"{name}.shared" in offered:  # The shared ones were renamed, so these are the others.
        return 1
    keys = (f"{name.removesuffix('.shared')}.replicas", "cloud.google.com/gke-max-shared-clients-per-gpu")
    return max(1, *(whole(labels.get(key)) or 1 for key in keys))


def _mig_profile(name: str, offered: dict[str, int], labels: Labels) -> Profile | None:
    if name.removesuffix(".shared") != hami.NVIDIA:
        return profile_in(name)
    if any(map(profile_in, offered)):  # Where slices have their own names, a plain GPU is a whole card.
        return None
    product = labels.get("nvidia.com/gpu.product") or ""
    applied = labels.get("nvidia.com/mig.config") if labels.get("nvidia.com/mig.config.state") == "success" else None
    names = (product or applied, labels.get("cloud.google.com/gke-gpu-partition-size"))
    return next(filter(None, (profile_in(each or "") for each in names)), None)


def _sliced(
    slices: dict[str, Profile], offered: dict[str, int], labels: Labels, model: str | None, whole_cards: float
) -> tuple[int, dict[str, float]]:
    """How many cards MIG has cut up, and the part that a unit of each resource is."""
    replicas = {name: _replicas(name, offered, labels) for name in slices}
    instances = {name: math.ceil(offered[name] / replicas[name]) for name in slices}
    fitting = {name: profile.most_on_a_card(model, instances[name]) for name, profile in slices.items()}
    # Where slices go by the plain name, this label counts slices. Otherwise it counts every card.
    labelled = whole(labels.get("nvidia.com/gpu.count")) if all(map(profile_in, slices)) else None
    cards = max(
        math.ceil(round(sum(instances[name] * profile.share(model) for name, profile in slices.items()), 9)),
        *(math.ceil(instances[name] / fitting[name]) for name in slices),
        (labelled or 0) - math.ceil(whole_cards),
    )
    first = next(iter(slices))
    if len(offered) == 1 and instances[first] == cards * fitting[first]:
        # Two 3g slices leave a seventh that nobody can have, so they are halves.
        return cards, {first: 1 / fitting[first] / replicas[first]}
    return cards, {name: profile.share(model) / replicas[name] for name, profile in slices.items()}


def _cards_under_hami(name: str, count: int, capacity: Amounts, labels: Labels, annotations: Json) -> int | None:
    if registered := hami.registered_cards(annotations, name):
        return len(registered)
    cards = whole(labels.get(f"{name}.count"))
    if not (cards and 0 < cards < count):
        return None
    # Time-slicing that GPU feature discovery was not told of looks the same, with `replicas` at 1.
    is_hami = hami.names_a_share(capacity) or count == cards * hami.USUAL_UNITS or f"{name}.replicas" not in labels
    return cards if is_hami else None


def _undeclared_share(name: str, count: int, labels: Labels, model: str | None) -> float:
    """Of a GPU with no label for MIG or replicas, such as AKS and Bottlerocket can leave it."""
    if name.startswith("amd.com/"):
        mode = next(filter(None, map(labels.get, amd.PARTITION_LABELS)), "")
        return amd.partition_share(name, model) or amd.partition_share(mode, model) or 1
    cards = whole(labels.get(f"{name.removesuffix('.shared')}.count")) or clouds.gpu_cards(labels)
    return cards / count if cards and 0 < cards < count and count % cards == 0 else 1


def _labelled_memory(labels: Labels) -> dict[str, float]:
    text = labels.get("nvidia.com/gpu.memory") or ""
    memory = int(text) if text.isascii() and text.isdigit() and len(text) < 20 else 0
    # Some releases of GPU feature discovery wrote bytes.
    return {"": memory / _MIB if memory >= _MIB else memory} if memory else {}


def _registered_memory(cards: tuple[hami.Card, ...]) -> dict[str, float]:
    sizes = {card.id: float(card.memory_mib) for card in cards if card.memory_mib}
    usual = next(iter(sizes.values()), None)
    return {**{id: size for id, size in sizes.items() if size != usual}, "": usual} if usual else {}
