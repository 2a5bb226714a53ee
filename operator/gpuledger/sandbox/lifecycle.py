"""The status changes that a kubelet makes to a bound pod, one at a time.

    pod = lifecycle.pull(api, pod)              # optional
    pod = lifecycle.start(api, pod)
    pod = lifecycle.finish(api, pod, 137, "OOMKilled")
    lifecycle.confirm_deletion(api, pod)        # after someone has deleted it

Each step reads the pod afresh, so any copy of it will do, and returns the new one. `at` defaults to now.
"""

import time
import zlib
from datetime import datetime
from ipaddress import ip_address

from gpuledger.kube.api import STRATEGIC, ApiError, ignoring, pod_path
from gpuledger.model.values import Json, rfc3339
from gpuledger.sandbox.client import Client
from gpuledger.sandbox.processes import LOOPBACK

ENDED = ("Succeeded", "Failed")


def address_of(pod: Json) -> str:
    """The pod's IP. It is a loopback address, as anything that the sandbox runs for a pod runs on this machine."""
    return str(ip_address("127.1.0.0") + zlib.crc32(pod["metadata"]["uid"].encode()) % 2**23)


def keep_reason(api: Client, pod: Json) -> None:
    """Puts back the reason and message of this copy of the pod, as a kubelet does until the phase changes."""
    current = _current(api, pod)
    if current["status"]["phase"] == pod["status"]["phase"]:
        _patch_status(api, current, {key: pod["status"].get(key) for key in ("reason", "message")})


def pull(api: Client, pod: Json, reason: str = "ContainerCreating", *, at: datetime | None = None) -> Json:
    """The kubelet has taken the pod, and its containers wait. Another `reason` is `ImagePullBackOff`."""
    pod, now = _current(api, pod), _timestamp(at)
    waiting = {"waiting": {"reason": reason}}
    initialised = not pod["spec"].get("initContainers")
    status = {
        "phase": "Pending",
        "conditions": _conditions(pod, now, Initialized=initialised, ContainersReady=False, Ready=False),
        "initContainerStatuses": [_status(each, waiting) for each in pod["spec"].get("initContainers", [])],
        "containerStatuses": [
            _status(each, waiting if initialised else {"waiting": {"reason": "PodInitializing"}})
            for each in pod["spec"]["containers"]
        ],
        **({} if reason == "ContainerCreating" else _addresses(pod)),  # The network comes before any image.
    }
    return _write(api, pod, now, status)


def start(api: Client, pod: Json, *, at: datetime | None = None) -> Json:
    """Init containers have completed, and the others run."""
    pod, now = _current(api, pod), _timestamp(at)
    running = {"running": {"startedAt": now}}
    completed = {"terminated": {"exitCode": 0, "reason": "Completed", "startedAt": now, "finishedAt": now}}
    status = {
        "phase": "Running",
        "conditions": _conditions(pod, now, Initialized=True, ContainersReady=True, Ready=True),
        "initContainerStatuses": [
            _status(each, running if each.get("restartPolicy") == "Always" else completed)
            for each in pod["spec"].get("initContainers", [])
        ],
        "containerStatuses": [_status(each, running) for each in pod["spec"]["containers"]],
        **_addresses(pod),
    }
    return _write(api, pod, now, status)


def finish(
    api: Client, pod: Json, exit_code: int = 0, reason: str | None = None, *, at: datetime | None = None
) -> Json:
    """Every container ends, for a `reason` such as `OOMKilled`. One that was not started has no start time."""
    pod, now = _current(api, pod), _timestamp(at)
    ending = {"exitCode": exit_code, "reason": reason or ("Error" if exit_code else "Completed"), "finishedAt": now}

    def ended(containers: str, statuses: str) -> list[Json]:
        states = {each["name"]: each["state"] for each in pod["status"].get(statuses, [])}
        return [_status(each, _end(states.get(each["name"], {}), ending)) for each in pod["spec"].get(containers, [])]

    status = {
        "phase": "Failed" if exit_code else "Succeeded",
        "conditions": _conditions(pod, now, ContainersReady=False, Ready=False),
        "initContainerStatuses": ended("initContainers", "initContainerStatuses"),
        "containerStatuses": ended("containers", "containerStatuses"),
    }
    return _write(api, pod, now, status)


def confirm_deletion(api: Client, pod: Json) -> None:
    """Ends a terminating pod's containers as SIGTERM would, then removes the pod, if it is still there."""
    with ignoring(404):
        pod = _current(api, pod)
        if pod["status"]["phase"] == "Running":
            finish(api, pod, 143)
        elif pod["status"]["phase"] not in ENDED:
            finish(api, pod, 137, "ContainerStatusUnknown")
        api.delete(_path(pod), {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}})


def _addresses(pod: Json) -> Json:
    address = address_of(pod)
    return {"hostIP": LOOPBACK, "hostIPs": [{"ip": LOOPBACK}], "podIP": address, "podIPs": [{"ip": address}]}


def _end(state: Json, ending: Json) -> Json:
    return state if "terminated" in state else {"terminated": {**state.get("running", {}), **ending}}


def _status(container: Json, state: Json) -> Json:
    running = "running" in state
    return {
        "name": container["name"],
        "image": container["image"],
        "imageID": "",
        "state": state,
        "ready": running,
        "started": running,
        "restartCount": 0,
    }


def _conditions(pod: Json, now: str, **wanted: bool) -> list[Json]:
    """Those that change. A kubelet also reports `PodScheduled`, which a pod created with `nodeName` lacks."""
    present = {each["type"]: each["status"] for each in pod["status"].get("conditions", [])}
    return [
        {"type": name, "status": str(value), "lastTransitionTime": now}
        for name, value in {"PodScheduled": True, **wanted}.items()
        if present.get(name) != str(value)
    ]


def _current(api: Client, pod: Json) -> Json:
    current = api.get(_path(pod))
    if current["metadata"]["uid"] != pod["metadata"]["uid"]:
        raise ApiError(404, f"{_path(pod)} is now another pod")
    if not current["spec"].get("nodeName"):
        raise ValueError(f"{_path(pod)} is not bound to a node, so no kubelet would see it")
    return current


def _write(api: Client, pod: Json, now: str, status: Json) -> Json:
    """A reason and its message last as long as the phase that they came with."""
    outdated = {} if status["phase"] == pod["status"]["phase"] else {"reason": None, "message": None}
    return _patch_status(api, pod, {"startTime": pod["status"].get("startTime", now), **outdated, **status})


def _patch_status(api: Client, pod: Json, status: Json) -> Json:
    return api.patch(f"{_path(pod)}/status", {"metadata": {"uid": pod["metadata"]["uid"]}, "status": status}, STRATEGIC)


def _path(pod: Json) -> str:
    return pod_path(pod["metadata"]["namespace"], pod["metadata"]["name"])


def _timestamp(at: datetime | None) -> str:
    return rfc3339(at.timestamp() if at else time.time())
