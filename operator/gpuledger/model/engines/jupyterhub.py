"""JupyterHub's KubeSpawner. A run is one person's server, and each start of it is a task."""

from gpuledger.model.engines.clock import Clock
from gpuledger.model.task import PodText, Task

USER = "hub.jupyter.org/username"
_SERVER = "hub.jupyter.org/servername"
KEPT = (USER, _SERVER)

_SPAWN_FAILS = "the spawn fails and the pod is deleted"
_SPAWN = Clock("JupyterHub's start_timeout", _SPAWN_FAILS, 60)
_SPAWN_BY_CHART = Clock("JupyterHub's start_timeout (singleuser.startTimeout in its chart)", _SPAWN_FAILS, 300)


def read(pod: PodText) -> Task | None:
    if not (name := user(pod)):
        return None
    server = pod.annotation(_SERVER) or pod.label(_SERVER)
    return Task(engine="jupyterhub", username=name, workflow=server, run_id=pod.name)


def user(pod: PodText) -> str | None:
    """The label is escaped or hashed, so the annotation comes first."""
    return pod.annotation(USER) or pod.label(USER)


def clocks(pod: PodText, task: Task) -> list[Clock]:
    if task.engine != "jupyterhub":
        return []
    chart = pod.label("helm.sh/chart") or pod.label("chart") or ""
    return [_SPAWN_BY_CHART if chart.startswith("jupyterhub-") else _SPAWN]
