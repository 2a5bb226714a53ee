"""Simulated nodes: Node objects shaped like those of EKS, with no machine behind them."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass

from gpuledger.model.values import Json

GPU_TAINT = {"key": "nvidia.com/gpu", "value": "true", "effect": "NoSchedule"}


@dataclass(frozen=True)
class InstanceType:
    cpus: int
    memory_gib: int
    gpus: int = 0
    gpu_product: str | None = None


INSTANCE_TYPES = {
    "m5.2xlarge": InstanceType(8, 32),
    "c6i.8xlarge": InstanceType(32, 64),
    "g4dn.xlarge": InstanceType(4, 16, 1, "Tesla-T4"),
    "g4dn.12xlarge": InstanceType(48, 192, 4, "Tesla-T4"),
    "g5.xlarge": InstanceType(4, 16, 1, "NVIDIA-A10G"),
    "g5.12xlarge": InstanceType(48, 192, 4, "NVIDIA-A10G"),
    "g6.xlarge": InstanceType(4, 16, 1, "NVIDIA-L4"),
    "p4d.24xlarge": InstanceType(96, 1152, 8, "NVIDIA-A100-SXM4-40GB"),
    "p5.48xlarge": InstanceType(192, 2048, 8, "NVIDIA-H100-80GB-HBM3"),
}


def node(
    name: str,
    instance_type: str = "p4d.24xlarge",
    *,
    spot: bool = False,
    zone: str = "us-east-1a",
    taints: Sequence[Json] = (),
    provider_id: str | None = None,
) -> Json:
    """A Ready node, to be created as it is. Each call gives a new instance id."""
    shape = INSTANCE_TYPES[instance_type]
    labels = {
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        "node.kubernetes.io/instance-type": instance_type,
        "topology.kubernetes.io/region": zone[:-1],
        "topology.kubernetes.io/zone": zone,
        "eks.amazonaws.com/capacityType": "SPOT" if spot else "ON_DEMAND",
        **({"nvidia.com/gpu.product": shape.gpu_product} if shape.gpu_product else {}),
    }
    resources = {
        "cpu": str(shape.cpus),
        "memory": f"{shape.memory_gib}Gi",
        "ephemeral-storage": "500Gi",
        "pods": "250",
        **({"nvidia.com/gpu": str(shape.gpus)} if shape.gpus else {}),
    }
    if provider_id is None:
        provider_id = f"aws:///{zone}/i-0{secrets.token_hex(8)}"
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "spec": {"providerID": provider_id, "taints": list(taints)},
        "status": {
            "capacity": resources,
            "allocatable": dict(resources),
            "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
            "nodeInfo": {"kubeletVersion": "simulated"},
        },
    }


def fleet() -> list[Json]:
    """The nodes of `gpuledger sandbox`. As in most clusters, those with GPUs are tainted."""
    return [
        node("cpu-1", "m5.2xlarge"),
        node("cpu-2", "c6i.8xlarge", spot=True, zone="us-east-1b"),
        node("t4-1", "g4dn.xlarge", spot=True, zone="us-east-1b", taints=[GPU_TAINT]),
        node("a10g-1", "g5.12xlarge", spot=True, zone="us-east-1c", taints=[GPU_TAINT]),
        node("a100-1", "p4d.24xlarge", taints=[GPU_TAINT]),
        node("h100-1", "p5.48xlarge", zone="us-east-1b", taints=[GPU_TAINT]),
    ]
