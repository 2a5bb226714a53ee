"""KubeRay. A run is one Ray cluster."""

from gpuledger.model.engines.clock import Clock
from gpuledger.model.task import PodText, Task, base_name

_JOB = Clock("The RayJob's activeDeadlineSeconds or preRunningDeadlineSeconds", "the job fails")


def read(pod: PodText) -> Task | None:
    if not (cluster := pod.label("ray.io/cluster")):
        return None
    return Task(engine="ray", workflow=base_name(cluster), run_id=cluster, step=pod.label("ray.io/group"))


def clocks(_pod: PodText, task: Task) -> list[Clock]:
    return [_JOB] if task.engine == "ray" else []
