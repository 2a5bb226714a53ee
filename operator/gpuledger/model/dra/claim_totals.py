"""Adds up a pod's claims, and counts them into the pod."""

from collections.abc import Iterable, Sequence

from gpuledger.model.dra.claims import Ask
from gpuledger.model.dra.pod_claims import Claimed
from gpuledger.model.gpus.parts import Part
from gpuledger.model.gpus.resources import MOST_GPUS
from gpuledger.model.nodes.node import Taint
from gpuledger.model.pods.constraints import read_toleration
from gpuledger.model.pods.pod import Pod
from gpuledger.model.pods.tolerations import tolerations_for, vendor_taint
from gpuledger.model.values import Json


def total_of(
    own: Sequence[Ask], followed: Sequence[Ask] = (), more_tolerations: Sequence[Json] | None = None
) -> Claimed:
    """`followed` are those that another pod carries. Pass tolerations only for a pod that is yet to be released."""
    for_gpus = [ask for ask in (*own, *followed) if ask.gpus]
    cards = [ask.cards for ask in own if ask.gpus]
    tolerations: Sequence[Json] = ()
    if for_gpus and more_tolerations is not None:
        taints = set(filter(None, (vendor_taint(driver) for ask in for_gpus for driver in ask.drivers)))
        tolerations = tolerations_for(taints, more_tolerations) or more_tolerations
    return Claimed(
        gpus=min(sum(ask.gpus for ask in own), MOST_GPUS),
        cards=None if None in cards else sum(filter(None, cards)),
        parts=_parts_of((ask.parts, ask.gpus, ask.cards) for ask in own),
        is_for_gpus=bool(for_gpus),
        is_fixed=not followed and all(ask.is_fixed for ask in own),
        follows=bool(followed),
        models=tuple(sorted({model for ask in for_gpus for model in ask.models})),
        tolerations=tuple(tolerations),
    )


def counted_in(pod: Pod, claimed: Claimed) -> Pod:
    """`pod` is as it was read, with only what its containers request."""
    gpus = min(pod.gpus + claimed.gpus, MOST_GPUS)
    cards = claimed.requested_cards
    if claimed.is_for_gpus:
        cards = None if claimed.cards is None else claimed.cards + (pod.gpus if cards is None else cards)
    requested = (claimed.requested_parts or pod.gpu_parts, pod.gpus, claimed.requested_cards)
    own = pod.footprint.constraints
    footprint = pod.footprint._replace(
        constraints=own and own._replace(tolerations=(*own.tolerations, *map(read_toleration, claimed.tolerations))),
        has_whole_gpus=pod.footprint.has_whole_gpus and not claimed.is_for_gpus,
    )
    return pod._replace(
        claimed=claimed,
        gpus=gpus,
        gpu_cards=cards,
        gpu_parts=_parts_of((requested, (claimed.parts, claimed.gpus, claimed.cards))),
        gpu_models=tuple(sorted({*pod.gpu_models, *claimed.models})) if gpus or claimed.is_for_gpus else (),
        # Pods that only share GPUs need none booked for each other.
        member_of=pod.member_of if pod.gpus or claimed.has_its_own or not claimed.is_for_gpus else None,
        footprint=footprint,
    )


def _parts_of(holdings: Iterable[tuple[tuple[Part, ...], int, float | None]]) -> tuple[Part, ...]:
    """Each is its parts, GPUs and cards. A pod with any parts is charged by parts alone, so then all become parts."""
    held = [each for each in holdings if each[1]]
    if not any(parts for parts, _, _ in held):
        return ()
    return tuple(part for parts, gpus, cards in held for part in parts or [Part(gpus, share=(cards or gpus) / gpus)])


def tolerations_at_release(pod: Pod) -> list[Json] | None:
    """Its whole list, if it lacks any that a GPU pod gets. Admission could not tell that its claims are for GPUs."""
    if not (pod.claims and pod.claimed):
        return None
    own = list(map(read_toleration, pod.claims.tolerations))
    missing = [
        wanted
        for wanted in pod.claimed.tolerations
        if not any(each.covers(Taint(wanted["key"], wanted.get("value", ""), wanted["effect"])) for each in own)
    ]
    return [*pod.claims.tolerations, *missing] if missing else None
