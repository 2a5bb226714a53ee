"""One file for each engine: how to read its pods, and its time-outs.

A reader returns None for a pod that is not its own.
"""

from collections.abc import Mapping

from gpuledger.model.engines import (
    airflow,
    argo,
    dagster,
    dask,
    flyte,
    job,
    jobset,
    jupyterhub,
    kubeflow,
    metaflow,
    prefect,
    ray,
    spark,
)
from gpuledger.model.engines.clock import Timeout
from gpuledger.model.task import PodText, Task
from gpuledger.model.values import Json, seconds

# Engines run on top of each other, so the one nearest to the user comes first.
READERS = (
    metaflow.read,
    flyte.read_v1,
    flyte.read_v2,
    kubeflow.read_pipeline,
    airflow.read,
    prefect.read,
    dagster.read,
    dagster.read_pipes,
    argo.read,
    ray.read,
    kubeflow.read_training_job,
    spark.read,
    dask.read,
    jobset.read,
    job.read,
    jupyterhub.read,  # Last, since what people start from a notebook may carry its labels.
)

# Single keys, never a prefix: tokens and inputs sit beside these.
KEPT_ANNOTATIONS = frozenset((*metaflow.KEPT, *flyte.KEPT, *airflow.KEPT, *argo.KEPT, *job.KEPT, *jupyterhub.KEPT))

CLOCKS = (
    metaflow.clocks,
    airflow.clocks,
    dagster.clocks,
    flyte.clocks,
    ray.clocks,
    argo.clocks,
    spark.clocks,
    dask.clocks,
    jupyterhub.clocks,
)
NUMBER_RUNS_BY_WORKFLOW = ("metaflow", "airflow")
"""Two of their workflows can each have a run of one id. The view `gpuledger.runs` names them too."""

_NO_ENGINE = Task()


def read_task(pod: PodText) -> Task:
    if pod.labels:
        for read in READERS:
            if task := read(pod):
                return task
    return _NO_ENGINE


def timeouts(pod: Json, owning_job: Json | None) -> list[Timeout]:
    """Those that run while the pod is held, soonest first."""
    text = PodText(pod)
    task = read_task(text)
    created_at = seconds(pod["metadata"].get("creationTimestamp")) or 0
    running = [clock for clocks in CLOCKS for clock in clocks(text, task)] + job.clocks(pod, owning_job, created_at)
    found = [clock.timeout(created_at) for clock in running]
    return sorted(found, key=lambda each: each.expires_at.timestamp() if each.expires_at else float("inf"))


def first_attempt(engine: str | None, workflow: str | None) -> int:
    """The number that the engine gives a first try. Flyte v2, which names no workflow, counts unlike v1."""
    return 1 if engine == "airflow" or (engine == "flyte" and workflow is None) else 0


def shows_only_unschedulable(labels: Mapping[str, str]) -> bool:
    """Argo shows a pending pod's message only from a condition whose reason is `Unschedulable`."""
    return argo.WORKFLOW in labels


def shows_only_events(labels: Mapping[str, str]) -> bool:
    """Airflow's task log and JupyterHub's spawn page list a pod's Events, and nothing of its status."""
    return "dag_id" in labels or jupyterhub.USER in labels
