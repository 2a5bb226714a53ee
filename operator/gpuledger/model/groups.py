"""Which pods need their GPUs together. This is apart from the engine: Flyte, for one, launches PyTorchJobs."""

from typing import NamedTuple

from gpuledger.model import names
from gpuledger.model.engines import jobset, kubeflow, metaflow
from gpuledger.model.task import PodText
from gpuledger.model.values import whole


class Group(NamedTuple):
    name: str
    size: int


def read_group(pod: PodText) -> Group | None:
    if name := pod.label_or_annotation(names.GROUP):
        size = whole(pod.label_or_annotation(names.GROUP_SIZE))
    elif name := pod.label(jobset.NAME):
        name = f"jobset/{name}/{pod.label(jobset.ATTEMPT) or 0}"
        size = whole(pod.env(metaflow.WORLD_SIZE))
    elif name := pod.label(kubeflow.TRAINING_JOB):
        name = f"pytorchjob/{name}"
        size = whole((pod.env("PET_NNODES") or "").partition(":")[0])  # An elastic job can start at its minimum.
    else:
        return None
    return Group(name, size) if size and size > 1 else None
