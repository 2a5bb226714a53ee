"""The controller that would replace a pod."""

from typing import NamedTuple

from gpuledger.model.engines.clock import Clock
from gpuledger.model.task import PodText
from gpuledger.model.values import Json, shared

PROGRESS_DEADLINE = Clock(
    "the Deployment's progressDeadlineSeconds",
    "a rollout is reported as failed, and the pod waits on",
    600,
)

_BEHIND_A_REPLICA_SET = {"Deployment": "pod-template-hash", "Rollout": "rollouts-pod-template-hash"}


class Controller(NamedTuple):
    kind: str
    name: str
    revision: str | None = None
    """Of a Deployment, which has a ReplicaSet for each."""


def read_controller(pod: PodText) -> Controller | None:
    owner = next((each for each in pod.owners if each.get("controller")), None)
    return controller_behind(owner, pod) if owner else None


def controller_behind(owner: Json, pod: PodText) -> Controller:
    kind, name = owner.get("kind", ""), owner.get("name", "")
    for behind, label in _BEHIND_A_REPLICA_SET.items() if kind == "ReplicaSet" else ():
        if (revision := pod.label(label)) and name.endswith(f"-{revision}"):
            return Controller(behind, shared(name.removesuffix(f"-{revision}")), shared(revision))
    return Controller(shared(kind), shared(name))
