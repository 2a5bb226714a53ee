"""Single facts from a pod's status, which several readers need."""

from gpuledger.model import names
from gpuledger.model.gpus import kai
from gpuledger.model.gpus.resources import GpuResources, container_request
from gpuledger.model.values import Json, seconds

ENDED_PHASES = {"Succeeded": "succeeded", "Failed": "failed"}
ORDINARY_WAITS = ("ContainerCreating", "PodInitializing")


def has_ended(body: Json) -> bool:
    return (body.get("status") or {}).get("phase") in ENDED_PHASES


def was_rejected(status: Json) -> bool:
    """A kubelet that will not admit a pod fails it, and erases its conditions."""
    if status.get("phase") != "Failed" or status.get("reason") in (None, "", names.QUEUED):
        return False
    return (status.get("message") or "").startswith("Pod was rejected") or not (
        status.get("conditions") or status.get("containerStatuses")
    )


def conditions_of(body: Json) -> dict[str, Json]:
    return {condition["type"]: condition for condition in (body.get("status") or {}).get("conditions") or ()}


def main_status(body: Json, resources: GpuResources) -> Json:
    statuses = {each["name"]: each for each in (body.get("status") or {}).get("containerStatuses") or ()}
    if not statuses:
        return {}
    containers = body["spec"]["containers"]
    with_gpu = (each["name"] for each in containers if resources.among(container_request(each)))
    with_fraction = (body["metadata"].get("annotations") or {}).get(kai.CONTAINER)
    with_claim = (each["name"] for each in containers if (each.get("resources") or {}).get("claims"))
    otherwise = with_fraction if with_fraction in statuses else next(with_claim, containers[0]["name"])
    name = "main" if any(each["name"] == "main" for each in containers) else next(with_gpu, otherwise)
    return statuses.get(name) or {}


def keeps_crashing(container: Json) -> bool:
    """Between two back-offs, a crash loop shows as a plain exit."""
    waiting = (container.get("state") or {}).get("waiting") or {}
    exited = termination(container).get("exitCode") and container.get("restartCount")
    return bool(waiting.get("reason") == "CrashLoopBackOff" or exited)


def termination(container: Json) -> Json:
    return (container.get("state") or {}).get("terminated") or {}


def deletion_asked_at(metadata: Json) -> float | None:
    deadline = seconds(metadata.get("deletionTimestamp"))
    return deadline and deadline - (metadata.get("deletionGracePeriodSeconds") or 0)
