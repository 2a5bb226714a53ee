"""What ECS and EC2 say about a machine."""

import re
from datetime import datetime
from typing import NamedTuple

from gpuledger.batch.jobs import MEBIBYTE
from gpuledger.model.gpus.models import model_of_instance_type, model_of_product
from gpuledger.model.nodes.node import Machine
from gpuledger.model.values import Json, seconds

CONTAINER_INSTANCE = "aws-batch/container-instance"

_LIFECYCLES = {
    "spot": "spot",
    "capacity-block": "reserved",
    "interruptible-capacity-reservation": "reserved",
    "scheduled": "reserved",
}
_ENVIRONMENT_TYPES = {"SPOT": "spot", "EC2": "on-demand"}
_CPU_UNITS = 1024
_TRANSITION_TIME = re.compile(r"\((\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) (?:GMT|UTC)\)")


class Host(NamedTuple):
    instance_id: str
    machine: Machine
    created_at: float | None = None


def type_name(registration: Json, instance: Json) -> str | None:
    return instance.get("InstanceType") or _attribute(registration, "ecs.instance-type")


def read_host(
    instance_id: str, region: str, *, registration: Json, instance: Json, kind: Json, environment: Json
) -> Host:
    """Each source may be empty: ECS's container instance, EC2's instance and its type, the compute environment."""
    name = type_name(registration, instance)
    labels = {
        CONTAINER_INSTANCE: registration.get("containerInstanceArn"),
        "aws-batch/compute-environment": environment.get("computeEnvironmentName"),
    }
    size = _size_of_type(kind) if kind else _registered_size(registration)
    machine = size._replace(
        instance_id=instance_id,
        instance_type=name,
        zone=instance.get("Placement", {}).get("AvailabilityZone") or _attribute(registration, "ecs.availability-zone"),
        region=region,
        gpu_model=model_of_instance_type(name or "") or size.gpu_model,
        capacity_type=_capacity_type(instance, environment),
        node_labels={key: value for key, value in labels.items() if value},
    )
    born: datetime | None = instance.get("LaunchTime") or registration.get("registeredAt")
    return Host(instance_id, machine, born.timestamp() if born else None)


def is_up(instance: Json) -> bool:
    return instance.get("State", {}).get("Name") in ("pending", "running")


def stopped_at(instance: Json) -> float | None:
    """EC2 has no field for it, only text such as `User initiated (2026-03-02 10:15:00 GMT)`."""
    found = _TRANSITION_TIME.search(instance.get("StateTransitionReason") or "")
    return seconds(f"{found[1]}Z") if found else None


def _capacity_type(instance: Json, environment: Json) -> str | None:
    if not instance:
        return _ENVIRONMENT_TYPES.get(environment.get("computeResources", {}).get("type"))
    if lifecycle := instance.get("InstanceLifecycle"):
        return _LIFECYCLES.get(lifecycle)
    return "reserved" if instance.get("CapacityReservationId") else "on-demand"


def _size_of_type(kind: Json) -> Machine:
    devices = kind.get("GpuInfo", {}).get("Gpus") or []
    gpus = sum(each.get("LogicalGpuCount") or each.get("Count") or 0 for each in devices)
    share = (devices[0].get("GpuPartitionSize") or 1) if gpus else None
    return Machine(
        gpu_model=model_of_product(devices[0]["Name"]) if devices and devices[0].get("Name") else None,
        node_gpus=gpus,
        node_gpu_cards=gpus * (share or 0),
        cards_per_gpu=share,
        node_cpu_cores=kind.get("VCpuInfo", {}).get("DefaultVCpus"),
        node_memory_bytes=kind.get("MemoryInfo", {}).get("SizeInMiB", 0) * MEBIBYTE or None,
    )


def _registered_size(registration: Json) -> Machine:
    resources = {each.get("name"): each for each in registration.get("registeredResources") or ()}
    if not resources:
        return Machine()
    gpus = len(resources.get("GPU", {}).get("stringSetValue") or ())
    return Machine(
        node_gpus=gpus,
        node_gpu_cards=gpus,
        cards_per_gpu=1 if gpus else None,
        node_cpu_cores=resources.get("CPU", {}).get("integerValue", 0) / _CPU_UNITS or None,
        node_memory_bytes=resources.get("MEMORY", {}).get("integerValue", 0) * MEBIBYTE or None,
    )


def _attribute(registration: Json, name: str) -> str | None:
    return next((each.get("value") for each in registration.get("attributes") or () if each.get("name") == name), None)
