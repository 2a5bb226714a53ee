"""What keeps a pod from starting, as the scheduler or the kubelet tells it.

A kubelet's message can quote a command, a variable or a signed URL. So the sentences here are our own, and take from
that message only phrases that are known to be harmless.
"""

import re
from typing import NamedTuple

from gpuledger.model import names
from gpuledger.model.gpus.resources import GpuResources
from gpuledger.model.pods.status import ORDINARY_WAITS, conditions_of, main_status, termination, was_rejected
from gpuledger.model.values import Json, shared

_NAME = r"[\w./-]{1,253}"
_HARMLESS = re.compile(
    "|".join(
        (
            rf'(?:secret|configmap) "{_NAME}" not found',
            rf"couldn't find key {_NAME} in (?:Secret|ConfigMap) {_NAME}",
            rf"Node didn't have enough resource: {_NAME}, requested: \d+, used: \d+, capacity: \d+",
            r"requested number of devices unavailable|no healthy devices present",
            r"container has runAsNonRoot and image will run as root|executable file not found",
            r"pull access denied|401 Unauthorized|403 Forbidden|429 Too Many Requests|manifest unknown",
            r"no such host|no space left on device|no match for platform|(?<=: )not found",
        )
    ),
    re.ASCII,
)
_IMAGE = re.compile(r"[\w.-]+(:\d+)?(/[\w.-]+)*(:[\w.-]+)?(@sha256:[0-9a-f]+)?", re.ASCII)


class Obstacle(NamedTuple):
    reason: str
    message: str


def read_obstacle(body: Json, resources: GpuResources, *, gates: list[str]) -> Obstacle | None:
    """For a pod that has not started. `gates` are those of others that it waits for."""
    status = body.get("status") or {}
    if gates:
        return Obstacle(names.OTHER_GATE, shared(f"Waiting for the scheduling gate {', '.join(gates)}."))
    if not body["spec"].get("nodeName"):
        scheduled = conditions_of(body).get("PodScheduled") or {}
        if scheduled.get("reason") == "Unschedulable":
            return Obstacle("Unschedulable", shared(scheduled.get("message") or "No node can take it."))
        if scheduled.get("reason") == "SchedulerError":
            return Obstacle("SchedulerError", "The scheduler met an error. The pod's events say which.")
        return None
    if was_rejected(status):
        return _obstacle(status["reason"], "Its node rejected it", status)
    for container in status.get("initContainerStatuses") or ():
        if found := _stuck(container, "Init container") or _failed_init(container, body):
            return found
    return _stuck(main_status(body, resources), "Container")


def _stuck(container: Json, kind: str) -> Obstacle | None:
    waiting = (container.get("state") or {}).get("waiting") or {}
    reason = waiting.get("reason")
    if not reason or reason in ORDINARY_WAITS:
        return None
    if "Image" in reason:
        image = container.get("image") or ""
        trouble = f'cannot get the image "{image}"' if _IMAGE.fullmatch(image) else "cannot get its image"
    else:
        trouble = "keeps failing" if reason == "CrashLoopBackOff" else "cannot be started"
    return _obstacle(reason, f'{kind} "{container["name"]}" {trouble}', waiting)


def _failed_init(container: Json, body: Json) -> Obstacle | None:
    end = termination(container)
    was_stopped = body["metadata"].get("deletionTimestamp") or body["status"].get("reason")
    if not end.get("exitCode") or was_stopped:
        return None
    # Between two back-offs, a crash loop shows as a plain exit.
    if container.get("restartCount"):
        return _obstacle("CrashLoopBackOff", f'Init container "{container["name"]}" keeps failing', {})
    # When a pod is over, the kubelet also stops its sidecars, which are listed among the init containers.
    specs = body["spec"].get("initContainers") or ()
    if any(each["name"] == container["name"] and each.get("restartPolicy") == "Always" for each in specs):
        return None
    exited = f'Init container "{container["name"]}" exited with code {end["exitCode"]}'
    return _obstacle(end.get("reason") or "Error", exited, {})


def _obstacle(reason: str, sentence: str, told: Json) -> Obstacle:
    detail = _HARMLESS.search(told.get("message") or "")
    return Obstacle(shared(reason), shared(f"{sentence}: {detail[0]}." if detail else f"{sentence}."))
