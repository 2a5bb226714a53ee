"""Which pods need their GPUs together. This is apart from the engine: Flyte, for one, launches PyTorchJobs."""

import re
from typing import Literal, NamedTuple

from gpuledger.model import names
from gpuledger.model.engines import jobset, kubeflow, metaflow
from gpuledger.model.task import PodText
from gpuledger.model.values import Json, whole

JOBSETS = "jobset.x-k8s.io/v1alpha2/jobsets"
LEADER_WORKER_SETS = "leaderworkerset.x-k8s.io/v1/leaderworkersets"
PYTORCH_JOBS = "kubeflow.org/v1/pytorchjobs"
VOLCANO_GROUPS = "scheduling.volcano.sh/v1beta1/podgroups"
KAI_GROUPS = "scheduling.run.ai/v2alpha2/podgroups"
COSCHEDULING_GROUPS = "scheduling.x-k8s.io/v1alpha1/podgroups"
ANY_VERSION = "*"
KUBERNETES_GROUPS = f"scheduling.k8s.io/{ANY_VERSION}/podgroups"
"""Each release of Kubernetes since 1.36 has served these under another version."""
WORKLOADS = "scheduling.k8s.io/v1alpha1/workloads"

_TRAINING_JOBS = {
    "mpi-operator": "kubeflow.org/v2beta1/mpijobs",
    "mpijob-controller": "kubeflow.org/v1/mpijobs",
    "pytorchjob-controller": PYTORCH_JOBS,
    "tfjob-controller": "kubeflow.org/v1/tfjobs",
    "xgboostjob-controller": "kubeflow.org/v1/xgboostjobs",
    "paddlejob-controller": "kubeflow.org/v1/paddlejobs",
    "jaxjob-controller": "kubeflow.org/v1/jaxjobs",
}
"""By the name that each operator signs its pods with."""
_GROUPING_SCHEDULERS = frozenset({"volcano", "kai-scheduler", "runai-scheduler"})
"""They put a pod in a PodGroup a moment after it is created, if its author has not."""
_LWS = "leaderworkerset.sigs.k8s.io/"
_LWS_NAME = _LWS + "name"
_NODES = "PET_NNODES"
_OBJECT_NAME = re.compile(r"[a-z0-9][a-z0-9.-]{0,252}")

Basis = Literal["gpu-pods", "all-pods", "at-least", "unknown"]
"""What a size is: the members with GPUs, all members, a lower bound, or nothing, as the pods may be independent."""


class Source(NamedTuple):
    """The object that tells a group's size."""

    resource: str
    """API group, version and plural."""
    name: str
    part: str | None = None
    """The pod's replicated job in a JobSet, its subgroup under KAI, or its pod group in a Workload."""


class Group(NamedTuple):
    name: str
    size: int
    gpus: int = 0
    """Of all members together, or 0 if that is not known."""
    basis: Basis = "gpu-pods"
    source: Source | None = None

    @property
    def counts_pods_without_gpus(self) -> bool:
        return self.basis in ("all-pods", "unknown")


def read_group(pod: PodText, gpus: int, spec: Json) -> Group | None:
    """All that the pod itself shows. `gpus` are its own."""
    if name := pod.label_or_annotation(names.GROUP):
        total = max(whole(pod.label_or_annotation(names.GROUP_GPUS)) or 0, 0)
        return _if_several(Group(name, _count(pod.label_or_annotation(names.GROUP_SIZE)), total))
    if _count(pod.label_or_annotation(names.GROUP_SIZE)) == 1:
        return None
    if name := pod.label(jobset.NAME):
        return _of_jobset(pod, name, gpus)
    if name := pod.label(kubeflow.TRAINING_JOB):
        return _of_training_job(pod, name)
    if name := pod.label(_LWS_NAME):
        replica, size = pod.label(_LWS + "group-index") or 0, _count(pod.annotation(_LWS + "size"))
        return _if_several(Group(f"lws/{name}/{replica}", size, 0, "all-pods", _source(LEADER_WORKER_SETS, name)))
    return _of_kubernetes(spec) or _of_scheduler(pod, spec.get("schedulerName"))


def _of_jobset(pod: PodText, name: str, gpus: int) -> Group | None:
    group = f"jobset/{name}/{pod.label(jobset.ATTEMPT) or 0}"
    if size := _count(pod.env(metaflow.WORLD_SIZE)):  # All tasks of a step are alike.
        return _if_several(Group(group, size, size * gpus))
    source = _source(JOBSETS, name, pod.label(jobset.ROLE))
    if size := _least_nodes(pod):
        return _if_several(Group(group, size, source=source))
    return Group(group, _count(pod.label(jobset.JOBS_IN_ROLE)) or 1, 0, "at-least", source)


def _of_training_job(pod: PodText, name: str) -> Group | None:
    size = _least_nodes(pod)
    resource = _TRAINING_JOBS.get(pod.label(kubeflow.OPERATOR) or "", PYTORCH_JOBS if size else None)
    kind = resource.rpartition("/")[2].removesuffix("s") if resource else "trainingjob"
    source = _source(resource, name) if resource else None
    if size:
        return _if_several(Group(f"{kind}/{name}", size, 0, "all-pods", source))
    return Group(f"{kind}/{name}", 1, 0, "at-least", source)


def _of_kubernetes(spec: Json) -> Group | None:
    if name := (spec.get("schedulingGroup") or {}).get("podGroupName"):
        group, source = f"podgroup/{name}", _source(KUBERNETES_GROUPS, name)
    elif reference := spec.get("workloadRef"):
        name, part, replica = map(reference.get, ("name", "podGroup", "podGroupReplicaKey"))
        group, source = "/".join(filter(None, ("workload", name, part, replica))), _source(WORKLOADS, name or "", part)
    else:
        return None
    return source and Group(group, 1, 0, "unknown", source)


def _of_scheduler(pod: PodText, scheduler: str | None) -> Group | None:
    if name := pod.label("scheduling.x-k8s.io/pod-group"):
        resource = COSCHEDULING_GROUPS
    elif name := pod.annotation("scheduling.k8s.io/group-name"):
        resource = VOLCANO_GROUPS
    elif name := pod.annotation("pod-group-name"):
        resource = KAI_GROUPS
    else:
        is_yet_to_come = scheduler in _GROUPING_SCHEDULERS and pod.owners
        return Group(f"owner/{pod.owners[0].get('name')}", 1, 0, "unknown") if is_yet_to_come else None
    source = _source(resource, name, pod.label("kai.scheduler/subgroup-name"))
    return source and Group(f"podgroup/{name}", 1, 0, "unknown", source)


def _source(resource: str, name: str, part: str | None = None) -> Source | None:
    """The name is the author's text, and goes into a URL."""
    return Source(resource, name, part) if _OBJECT_NAME.fullmatch(name) else None


def _least_nodes(pod: PodText) -> int:
    """An elastic job has `min:max`, and can start at its minimum."""
    return _count((pod.env(_NODES) or "").partition(":")[0])


def _count(text: str | None) -> int:
    return max(whole(text) or 0, 0) if text else 0


def _if_several(group: Group) -> Group | None:
    return group if group.size > 1 else None
