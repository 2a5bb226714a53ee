"""How a run is ended so that nothing comes back, and what its engine's objects tell of how far it has got."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from gpuledger.model.engines import flyte, read_task
from gpuledger.model.pods.pod import Pod
from gpuledger.model.task import PodText
from gpuledger.model.values import Json, seconds

_FIRST_POD_SECONDS = 30
_KUBEFLOW = ("MPIJob", "PyTorchJob", "TFJob", "XGBoostJob", "PaddleJob", "JAXJob")
_WORKFLOW = "Workflow.argoproj.io"
_END_WITH_THEIR_OBJECT = frozenset(
    {
        *("Pod", "Job.batch", "JobSet.jobset.x-k8s.io", "Job.batch.volcano.sh", "TrainJob.trainer.kubeflow.org"),
        *(f"{kind}.kubeflow.org" for kind in _KUBEFLOW),
        *("RayJob.ray.io", "RayCluster.ray.io", "DaskJob.kubernetes.dask.org", "DaskCluster.kubernetes.dask.org"),
        *("SparkApplication.sparkoperator.k8s.io", "SparkApplication.spark.apache.org"),
    }
)
SCHEDULES = frozenset(
    {"CronJob.batch", "CronWorkflow.argoproj.io", "RayCronJob.ray.io"}
    | {"ScheduledWorkflow.kubeflow.org", "ScheduledSparkApplication.sparkoperator.k8s.io"}
)
"""They own runs, and are no part of one."""

_DRIVEN_FROM_OUTSIDE = {
    "metaflow": "Press Ctrl-C where `python FLOW.py run` is running, or on Airflow mark the DAG run as failed",
    "airflow": "Mark the DAG run as failed in Airflow",
    "prefect": "Run `prefect flow-run cancel {run}`",
    "dagster": "Terminate the run in Dagster",
    "jupyterhub": "Stop the server in the hub's control panel",
    "flyte": "Run `flyte abort run {run}`",
    "spark": "Stop the application where its driver is running",
}
_OVER = ("Complete", "Completed", "Succeeded", "Failed")


class Owner(NamedTuple):
    """A pod, or a controller above one."""

    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str

    @property
    def full_kind(self) -> str:
        group = self.api_version.rpartition("/")[0]
        return f"{self.kind}.{group}" if group else self.kind

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


class Ending(NamedTuple):
    verb: Literal["delete", "terminate"]
    owner: Owner

    def __str__(self) -> str:
        return f"{self.verb} {self.owner}"


class NotFromHere(NamedTuple):
    advice: str


def controller_of(body: Json) -> Owner | None:
    metadata = body["metadata"]
    owners = metadata.get("ownerReferences") or ()
    # Argo is not the controller of what its resource steps create, as for Metaflow's @parallel.
    owner = next((each for each in owners if each.get("controller") or each["kind"] == "Workflow"), None)
    return owner and Owner(owner["apiVersion"], owner["kind"], metadata["namespace"], owner["name"], owner["uid"])


def is_only_a_host(owning_pod: Json, pod: Json) -> bool:
    """A notebook that has started Spark executors owns them, and is no part of their run."""
    run_id = read_task(PodText(pod)).run_id
    return not run_id or run_id != read_task(PodText(owning_pod)).run_id


def endings_of(pod: Pod, chain: Sequence[Owner]) -> Sequence[Ending | flyte.Execution] | NotFromHere:
    """`chain` is the pod itself, and then each controller above it."""
    top = chain[-1]
    if execution := flyte.execution_of(pod.labels):
        return [execution]
    if top.full_kind == _WORKFLOW:
        # Terminating it leaves what a resource step has created.
        return [Ending("terminate", top), *(Ending("delete", each) for each in chain[1:-1][-1:])]
    has_its_driver = pod.task.engine == "spark" and (len(chain) > 1 or pod.task.step == "driver")
    if (advice := _DRIVEN_FROM_OUTSIDE.get(pod.task.engine or "")) and not has_its_driver:
        return NotFromHere(f"Only its engine can end it. {advice.format(run=pod.task.run_id)}.")
    if top.full_kind in _END_WITH_THEIR_OBJECT:
        return [Ending("delete", top)]
    command = f"kubectl delete {top.full_kind.lower()} {top.name} -n {top.namespace}"
    return NotFromHere(f"It is part of {top}, which may be more than this run. To end all of that: `{command}`.")


def is_over(body: Json) -> bool:
    """Of a pod or of a controller, which then makes no more pods."""
    status = body.get("status") or {}
    conditions, state = status.get("conditions") or (), status.get("state")
    return bool(
        any(status.get(key) for key in ("completionTime", "finishedAt", "stoppedAt", "endTime", "terminationTime"))
        or (state if isinstance(state, dict) else status).get("phase") in _OVER  # Volcano's is in `state`.
        or any(each.get("type") in _OVER and each.get("status") == "True" for each in conditions)
    )


def has_run_a_task(body: Json) -> bool:
    """By a controller's own account, which outlasts its pods."""
    status = body.get("status") or {}
    nodes = status["nodes"].values() if isinstance(status.get("nodes"), dict) else ()
    return bool(
        status.get("succeeded")
        or not str(status.get("progress", "0/")).startswith("0/")
        or any(node.get("type") == "Pod" and node.get("phase") in ("Running", "Succeeded") for node in nodes)
    )


def may_have_had_other_pods(body: Json, oldest_pod_at: float) -> bool:
    """An evicted pod need leave no trace in its controller, but its replacement is younger than that."""
    status = body.get("status") or {}
    began_at = seconds(body["metadata"].get("creationTimestamp")) or 0
    return bool(status.get("failed")) or oldest_pod_at - began_at > _FIRST_POD_SECONDS
