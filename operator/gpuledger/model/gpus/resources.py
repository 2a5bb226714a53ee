"""Which resources are GPUs, and how much of each resource a pod asks for."""

import math
import re
from collections.abc import Iterable
from decimal import Decimal
from functools import lru_cache

from gpuledger.model.gpus.amd import PARTITION_RESOURCE
from gpuledger.model.values import Json, quantity

_BUILT_IN = (
    rf"nvidia\.com/(gpu|mig-.+)(\.shared)?|amd\.com/gpu|{PARTITION_RESOURCE}"
    r"|deviceclass\.resource\.kubernetes\.io/((gpu|mig|vfio\.gpu)\.nvidia|gpu\.amd)\.com"
)
NEURON_CORE = "aws.amazon.com/neuroncore"
NEURON = ("aws.amazon.com/neuron", "aws.amazon.com/neurondevice", NEURON_CORE)
"""A node offers the same chips under each of these names."""
MOST_GPUS = 2**31 - 1  # A quantity such as `1e999` would fit neither a float nor a column.

Amounts = dict[str, Decimal]


class GpuResources:
    """Whole names only: HAMi's `nvidia.com/gpumem` and `nvidia.com/gpucores` are no counts of GPUs."""

    def __init__(self, extra: Iterable[str] = (), through_claims: frozenset[str] = frozenset()) -> None:
        self._extra, self._through_claims = tuple(extra), through_claims
        named = [name for name in NEURON if name in self._extra]
        self._neuron = tuple(dict.fromkeys((*named, *NEURON))) if named else ()
        names = dict.fromkeys((*self._extra, *self._neuron))
        # The same text is given to the API server, so it keeps to what both Python and RE2 read alike.
        self.pattern = "^({})$".format("|".join((_BUILT_IN, *(name.replace(".", r"\.") for name in names))))
        self._match = lru_cache(maxsize=1024)(re.compile(self.pattern).match)

    def including(self, names: Iterable[str]) -> "GpuResources":
        """These are the names of DeviceClasses' GPUs."""
        names = self._through_claims.union(names)
        new = sorted(name for name in names if not self._match(name))
        return GpuResources((*self._extra, *new), names) if names != self._through_claims else self

    def comes_through_a_claim(self, name: str) -> bool:
        """No node then lists it."""
        return name in self._through_claims or name.startswith("deviceclass.")

    def among(self, amounts: Amounts) -> dict[str, int]:
        gpus = ((name, amount) for name, amount in amounts.items() if amount > 0 and self._match(name))
        return {name: min(math.ceil(amount), MOST_GPUS) for name, amount in gpus}

    def units_in(self, offered: Amounts) -> int:
        """Of a node. Neuron chips count once, under a name that the site gave."""
        gpus = self.among(offered)
        again = [name for name in self._neuron if name in gpus][1:]
        return sum(count for name, count in gpus.items() if name not in again)


def amounts_of(quantities: Json | None) -> Amounts:
    return {name: quantity(text) for name, text in (quantities or {}).items()}


def container_request(container: Json) -> Amounts:
    resources = container.get("resources") or {}
    return amounts_of({**(resources.get("limits") or {}), **(resources.get("requests") or {})})


def pod_request(spec: Json) -> Amounts:
    """The scheduler's rule: the most that the pod needs at any one time."""
    # Each container touches only its own resources: a pod can have thousands of both, and admission reads it.
    running: Amounts = {}
    peak: Amounts = {}
    for container in spec.get("initContainers") or ():
        alongside = {name: amount + running.get(name, 0) for name, amount in container_request(container).items()}
        if container.get("restartPolicy") == "Always":
            running |= alongside
        _raise_to(peak, alongside)
    for container in spec.get("containers") or ():
        _add(running, container_request(container))
    _raise_to(running, peak)
    running |= amounts_of(spec["resources"].get("requests")) if spec.get("resources") else {}
    _add(running, amounts_of(spec.get("overhead")))
    return running


def _add(amounts: Amounts, more: Amounts) -> None:
    amounts |= {name: amount + amounts.get(name, 0) for name, amount in more.items()}


def _raise_to(amounts: Amounts, floor: Amounts) -> None:
    amounts |= {name: max(amount, amounts.get(name, amount)) for name, amount in floor.items()}
