"""One reader for each engine. A reader returns None for a pod that is not its own."""

from gpuledger.model.engines import (
    airflow,
    argo,
    dagster,
    flyte,
    job,
    jobset,
    kubeflow,
    metaflow,
    prefect,
    ray,
)
from gpuledger.model.task import PodText, Task

# Engines run on top of each other, so the one nearest to the user comes first.
READERS = (
    metaflow.read,
    flyte.read_v1,
    flyte.read_v2,
    kubeflow.read_pipeline,
    airflow.read,
    prefect.read,
    dagster.read,
    argo.read,
    ray.read,
    kubeflow.read_training_job,
    jobset.read,
    job.read,
)

# Single keys, never a prefix: tokens and inputs sit beside these.
KEPT_ANNOTATIONS = frozenset((*metaflow.KEPT, *airflow.KEPT, *argo.KEPT, *job.KEPT))

_NO_ENGINE = Task()


def read_task(pod: PodText) -> Task:
    if pod.labels:
        for read in READERS:
            if task := read(pod):
                return task
    return _NO_ENGINE
