"""KubeRay. A run is one Ray cluster."""

from gpuledger.model.task import PodText, Task, base_name


def read(pod: PodText) -> Task | None:
    if not (cluster := pod.label("ray.io/cluster")):
        return None
    return Task(engine="ray", workflow=base_name(cluster), run_id=cluster, step=pod.label("ray.io/group"))
