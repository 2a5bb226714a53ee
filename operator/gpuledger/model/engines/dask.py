"""Dask's Kubernetes operator and Dask Gateway. A run is one Dask cluster."""

from gpuledger.model.engines import jupyterhub
from gpuledger.model.engines.clock import Clock
from gpuledger.model.task import PodText, Task, base_name

_IDLE = Clock("The Dask cluster's idle_timeout", "the cluster is deleted, unless it has tasks")


def read(pod: PodText) -> Task | None:
    if cluster := pod.label("dask.org/cluster-name"):
        step = pod.label("dask.org/workergroup-name") or pod.label("dask.org/component")
        workflow = base_name(cluster)
    elif cluster := pod.label("gateway.dask.org/cluster"):
        step, workflow = pod.label("app.kubernetes.io/component"), None  # The cluster's name is random.
    else:
        return None
    return Task(
        engine="dask",
        username=jupyterhub.user(pod),  # Dask names nobody, but a hub may pass its user on.
        workflow=workflow or None,
        run_id=cluster,
        step=step,
        task_id=pod.env("DASK_WORKER_NAME"),
    )


def clocks(_pod: PodText, task: Task) -> list[Clock]:
    return [_IDLE] if task.engine == "dask" else []
