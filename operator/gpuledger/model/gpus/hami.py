"""HAMi, which offers each card as several plain GPUs, and gives each container some of a card's memory and cores."""

import math
import re
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import orjson

from gpuledger.model.gpus.parts import Part
from gpuledger.model.gpus.resources import MOST_GPUS, Amounts, container_request
from gpuledger.model.values import Json, whole

NVIDIA, AMD = "nvidia.com/gpu", "amd.com/gpu"
SHARES = frozenset({"nvidia.com/gpumem", "nvidia.com/gpumem-percentage", "nvidia.com/gpucores"})
"""HAMi's webhook adds one GPU to a container that names only these."""
SHARES_PATTERN = r"^nvidia\.com/gpu(mem|mem-percentage|cores)$"
ALLOCATED = "hami.io/vgpu-devices-allocated"
USUAL_UNITS = 10
"""For each card."""

_ALL_SHARES = SHARES | {"amd.com/gpumem", "amd.com/gpucores"}
_REGISTERS = {
    NVIDIA: ("hami.io/node-nvidia-register", "4pd.io/node-nvidia-register"),
    AMD: ("hami.io/node-amd-register",),
}
# A card's id, the index of a MIG instance on it, its type, megabytes, and percent of the cores.
_GIVEN = re.compile(r"([^,\[]{1,100})(?:\[[^,]*)?,[^,]*,([0-9]{1,10}),([0-9]{1,10})")
_TYPICAL_MIB = 40_960
"""Only to tell which of two containers asks for more, before the card is known."""


class Card(NamedTuple):
    id: str
    memory_mib: int | None
    """As HAMi hands it out, which is more than the card has where memory is oversubscribed."""
    product: str


def names_a_share(request: Amounts) -> bool:
    return not _ALL_SHARES.isdisjoint(request)


def parts_of(spec: Json, annotations: Json, resource: str) -> list[Part]:
    """Those of the sidecars, and of the app containers or the largest init container."""
    inits, apps = (
        [each for each in spec.get(key) or () if container_request(each).get(resource, 0) > 0]
        for key in ("initContainers", "containers")
    )
    given = _allocations(annotations.get(ALLOCATED) or "") if resource == NVIDIA else []
    # Older releases leave init containers out. Where they are in, they come first.
    missing = len(inits) + len(apps) - len(given)
    given = [[]] * missing + given if missing in (0, len(inits)) else [[]] * (len(inits) + len(apps))
    asked = (_asked(container_request(each), resource) for each in (*inits, *apps))
    parts = list(map(_as_given, asked, given))
    sidecars, stages = list[Part](), [[part for each in parts[len(inits) :] for part in each]]
    for container, own in zip(inits, parts, strict=False):
        if container.get("restartPolicy") == "Always":
            sidecars += own
        else:
            stages.append(own)
    return sidecars + max(stages, key=_rough_size)


def registered_cards(annotations: Json, resource: str) -> tuple[Card, ...]:
    """The cards that HAMi's device plugin has written on a node."""
    return _cards(next(filter(None, map(annotations.get, _REGISTERS.get(resource, ()))), ""))


def _asked(request: Amounts, resource: str) -> Part:
    def amount(suffix: str) -> float:
        return float(min(max(request.get(resource + suffix, 0), 0), MOST_GPUS))

    count, memory, cores = math.ceil(amount("")), amount("mem"), amount("cores")
    if resource == AMD:
        return Part(count, share=min(cores or 100, 100) / 100, memory_mib=memory or None)
    percent = max(cores, 0 if memory else amount("mem-percentage"))  # Megabytes win over a percentage.
    if not (memory or percent):
        return Part(count, resource)
    return Part(count, share=min(percent, 100) / 100 or None, memory_mib=memory or None)


def _as_given(asked: Part, cards: list[Part]) -> list[Part]:
    """What was given holds the site's defaults, and a MIG instance's real size. It never lowers what was asked for."""
    if len(cards) != asked.count:
        return [asked]
    return [
        replace(
            card,
            resource=asked.resource,
            share=max(card.share or 0, asked.share or 0) or None,
            memory_mib=max(card.memory_mib or 0, asked.memory_mib or 0) or None,
        )
        for card in cards
    ]


def _allocations(text: str) -> list[list[Part]]:
    """For each container that was given something."""
    containers = ([_GIVEN.fullmatch(card) for card in container.split(":")] for container in text.split(";"))
    return [[_given(card) for card in cards if card] for cards in containers if any(cards)]


def _given(found: re.Match[str]) -> Part:
    return Part(1, share=min(int(found[3]), 100) / 100, memory_mib=float(found[2]), card=found[1])


def _rough_size(parts: list[Part]) -> float:
    return sum(part.count * (max(part.share or 0, (part.memory_mib or 0) / _TYPICAL_MIB) or 1) for part in parts)


@lru_cache(maxsize=256)
def _cards(text: str) -> tuple[Card, ...]:
    """Newer releases write JSON, and older ones `ID,UNITS,MEGABYTES,CORES,TYPE,...:` for each card."""
    try:
        if text.startswith("["):
            rows = [(each["id"], each.get("devmem"), each.get("type", "")) for each in orjson.loads(text)]
        else:
            rows = [tuple(each.split(",")[:5:2]) for each in text.split(":") if each]
        # Older releases put `NVIDIA-` before the product's own name.
        return tuple(
            Card(str(id), max(whole(str(memory)) or 0, 0) or None, re.sub("^NVIDIA-(?=NVIDIA)", "", product))
            for id, memory, product in rows
        )
    except (ValueError, TypeError, KeyError):
        return ()
