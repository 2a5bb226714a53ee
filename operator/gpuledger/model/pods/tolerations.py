"""The tolerations that let a GPU pod onto GPU nodes."""

import re
from collections.abc import Collection, Iterable

from gpuledger.model.values import Json

NVIDIA_TAINT = "nvidia.com/gpu"
AMD_TAINT = "amd.com/gpu"
VENDOR_TAINTS = (AMD_TAINT, NVIDIA_TAINT)
NAMES_BY_TAINT = {
    NVIDIA_TAINT: r"^nvidia\.com/|\.nvidia\.com$",
    AMD_TAINT: r"^amd\.com/|\.amd\.com$",
    "aws.amazon.com/neuron": r"^aws\.amazon\.com/neuron",
}
"""The API server is given the same patterns, so they keep to what both Python and RE2 read alike."""


def vendor_taint(name: str) -> str | None:
    """Of a resource, a device class or a driver. A vendor's nodes carry one taint, for cards and their parts."""
    return next((taint for taint, pattern in NAMES_BY_TAINT.items() if re.search(pattern, name)), None)


def usual_taint(resource: str) -> str:
    return vendor_taint(resource) or resource


def tolerations_for(taints: Collection[str], more: Iterable[Json]) -> list[Json]:
    """Each once, and none for a pod without GPUs."""
    usual = ({"key": key, "operator": "Exists", "effect": "NoSchedule"} for key in sorted(taints))
    wanted = [*usual, *more] if taints else []
    return [toleration for index, toleration in enumerate(wanted) if toleration not in wanted[:index]]
