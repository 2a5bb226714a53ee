"""Events on a pod, which `kubectl describe pod` shows."""

from gpuledger.formats.wording import printable
from gpuledger.kube.api import NAMESPACES, Api, ignoring
from gpuledger.model.pods.actions import Action
from gpuledger.model.pods.pod import Pod
from gpuledger.model.values import Json, rfc3339

ANNOUNCED = {
    "bump": ("Bumped", "Moved to the front of its line"),
    "release": ("ReleasedByHand", "Released by hand"),
    "cancel": ("Cancelled", "Its run was cancelled"),
}


def pod_event(pod: Pod, reason: str, message: str, at: float, *, warning: bool = False) -> Json:
    return {
        "metadata": {"generateName": "gpuledger-"},
        "involvedObject": {
            "apiVersion": "v1",
            "kind": "Pod",
            "namespace": pod.namespace,
            "name": pod.name,
            "uid": pod.uid,
        },
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": message,
        "source": {"component": "gpuledger"},
        "firstTimestamp": rfc3339(at),
        "lastTimestamp": rfc3339(at),
        "count": 1,
    }


async def announce(api: Api, pod: Pod, action: Action) -> None:
    """The Event is named after the action, so there is one however many post it."""
    reason, deed = ANNOUNCED[action.kind]
    message = f"{deed} by {action.actor}" + (f": {action.reason}" if action.reason else ".")
    name = f"gpuledger-{pod.uid}-{action.kind}-{action.at:.6f}"
    event = pod_event(pod, reason, printable(message), action.at) | {"metadata": {"name": name}}
    with ignoring(409):
        await api.request("POST", f"{NAMESPACES}/{pod.namespace}/events", event)
