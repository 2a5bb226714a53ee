"""What a node's labels and provider id say about the machine under it."""

import re
from collections.abc import Mapping

from gpuledger.model.gpus.models import INSTANCE_TYPE_LABELS
from gpuledger.model.values import whole

Labels = Mapping[str, str]

_DISTRIBUTIONS = ("k3s", "rke2")
_PROVIDER_ZONE = re.compile(r"(?:aws|gce)://[^/]*/([^/]+)/.")
_INSTANCE_IDS = tuple(
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"aws://.*/(i-[^/]+)",
        r"gce://[^/]+/[^/]+/([^/]+)",
        r"azure://.*/virtualMachineScaleSets/([^/]+)/virtualMachines/([^/]+)",
        r"azure://.*/Microsoft\.Compute/virtualMachines/([^/]+)",
        r"(?:oci://)?(ocid1\.instance\..+)",
    )
)

_ANY = "*"
_SPOT_IF_TRUE = {"true": "spot"}
_AKS = {"spot": "spot", "regular": "on-demand"}
_BY_HAND = {"spot": "spot", "ec2spot": "spot", "on-demand": "on-demand", "ondemand": "on-demand", "normal": "on-demand"}
_MANAGED_CAPACITY_LABELS = {
    "karpenter.sh/capacity-type": {"on-demand": "on-demand", "spot": "spot", "reserved": "reserved"},
    "eks.amazonaws.com/capacityType": {"on_demand": "on-demand", "spot": "spot", "capacity_block": "reserved"},
    "cloud.google.com/gke-spot": _SPOT_IF_TRUE,
    "cloud.google.com/gke-preemptible": _SPOT_IF_TRUE,
    "cloud.google.com/reservation-name": {_ANY: "reserved"},
    "cloud.google.com/gke-provisioning": {"spot": "spot", "preemptible": "spot", "standard": "on-demand"},
    "kubernetes.azure.com/priority": _AKS,
    "kubernetes.azure.com/scalesetpriority": _AKS,
}
_CAPACITY_LABELS = _MANAGED_CAPACITY_LABELS | {
    "oci.oraclecloud.com/oke-is-preemptible": _SPOT_IF_TRUE,
    "node-role.kubernetes.io/spot-worker": _SPOT_IF_TRUE,
    "node-lifecycle": _BY_HAND,
    "node.kubernetes.io/lifecycle": _BY_HAND,
    "lifecycle": _BY_HAND,
}

_GPU_COUNT_LABELS = (
    "karpenter.k8s.aws/instance-gpu-count",
    "eks.amazonaws.com/instance-gpu-count",
    "karpenter.azure.com/sku-gpu-count",
)
# The machines on AWS and Azure whose cards MIG can cut up. GKE says so in a label.
_CARDS_OF_INSTANCE_TYPES = {
    1: r"p5\.4xlarge|g7e\.[248]xlarge|standard_nc(24ads_a100_v4|40ads_h100_v5)",
    2: r"g7e\.12xlarge|standard_nc(48ads_a100_v4|80adis_h100_v5)",
    4: r"g7e\.24xlarge|p6e-gb200\.36xlarge|standard_nc96ads_a100_v4",
    8: r"p4de?\.24xlarge|(p5|p5en?|p6-b[23]00|g7e)\.48xlarge|standard_nd96(asr_v4|amsr_a100_v4|isr_h[12]00_v5)",
}


def instance_type(labels: Labels) -> str | None:
    found = filter(None, map(labels.get, INSTANCE_TYPE_LABELS))
    return next((name for name in found if name not in _DISTRIBUTIONS), None)


def gpu_cards(labels: Labels) -> int | None:
    """How many cards the cloud put in the machine."""
    kind = (instance_type(labels) or "").lower()
    by_type = (cards for cards, pattern in _CARDS_OF_INSTANCE_TYPES.items() if re.fullmatch(pattern, kind))
    return next(filter(None, (whole(labels.get(key)) for key in _GPU_COUNT_LABELS)), None) or next(by_type, None)


def zone(labels: Labels, provider_id: str) -> str | None:
    for name in _topology(labels, "zone"):
        if not (name.isdigit() and provider_id.startswith("azure://")):  # There, a bare number is a fault domain.
            return name
    in_provider_id = _PROVIDER_ZONE.match(provider_id)
    return in_provider_id[1] if in_provider_id else None


def region(labels: Labels) -> str | None:
    return next(iter(_topology(labels, "region")), None)


def instance_id(provider_id: str) -> str | None:
    found = next(filter(None, (pattern.fullmatch(provider_id) for pattern in _INSTANCE_IDS)), None)
    return "_".join(found.groups()) if found else None


def capacity_type(labels: Labels) -> str | None:
    for key, meanings in _CAPACITY_LABELS.items():
        if (value := labels.get(key)) and (meaning := meanings.get(value.lower()) or meanings.get(_ANY)):
            return meaning
    # GKE and AKS mark every spot node themselves, so there, and only there, silence means on-demand.
    marks_spot = labels.get("cloud.google.com/gke-nodepool") or labels.get("kubernetes.azure.com/cluster")
    unknown_kind = any(labels.get(key, "").lower() not in ("", "false") for key in _MANAGED_CAPACITY_LABELS)
    return "on-demand" if marks_spot and not unknown_kind else None


def _topology(labels: Labels, level: str) -> list[str]:
    keys = (f"topology.kubernetes.io/{level}", f"failure-domain.beta.kubernetes.io/{level}")
    return [labels[key] for key in keys if labels.get(key)]
