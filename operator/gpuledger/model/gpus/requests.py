"""How many GPUs a pod counts for against a quota, and what parts of cards they are."""

from functools import lru_cache

from gpuledger.model.gpus import hami, kai
from gpuledger.model.gpus.amd import partition_share
from gpuledger.model.gpus.mig import mig_share
from gpuledger.model.gpus.parts import Part
from gpuledger.model.gpus.resources import NEURON_CORE, Amounts, GpuResources
from gpuledger.model.values import Json


def gpus_asked_for(
    spec: Json, annotations: Json, request: Amounts, resources: GpuResources
) -> tuple[int, tuple[Part, ...]]:
    """There are no parts for plain GPUs alone. `request` is the whole pod's."""
    if not (gpus := resources.among(request)):
        # KAI refuses a pod that has both, so beside real GPUs its annotations are no discount.
        fraction = kai.fraction_of(annotations)
        return (fraction.count, (fraction,)) if fraction else (0, ())
    by_hami = hami.ALLOCATED in annotations or hami.names_a_share(request)
    if not by_hami and all(map(_is_plain, gpus)):
        return sum(gpus.values()), ()
    parts: list[Part] = []
    for name, count in gpus.items():
        if by_hami and name in (hami.NVIDIA, hami.AMD):
            parts += hami.parts_of(spec, annotations, name)
        else:
            parts.append(Part(count, name, _share_in(name)))
    return sum(gpus.values()), tuple(parts)


@lru_cache(maxsize=256)
def _is_plain(resource: str) -> bool:
    return not (resource.endswith(".shared") or resource == NEURON_CORE or _share_in(resource))


def _share_in(resource: str) -> float | None:
    return mig_share(resource) or partition_share(resource)
