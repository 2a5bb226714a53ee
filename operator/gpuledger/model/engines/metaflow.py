"""Metaflow, in its own Jobs and JobSets, on Argo and on Airflow."""

import re
from collections.abc import Iterable

from gpuledger.model.engines import airflow, jobset
from gpuledger.model.engines.clock import Clock
from gpuledger.model.task import PodText, Task
from gpuledger.model.values import whole

KEPT = tuple(
    f"metaflow/{key}"
    for key in (
        "attempt",
        "branch_name",
        "control-task-id",
        "flow_name",
        "owner",
        "project_flow_name",
        "project_name",
        "run_id",
        "step_name",
        "task_id",
        "user",
    )
)
WORLD_SIZE = "MF_WORLD_SIZE"

_SPLIT_INDEX = re.compile(r"--split-index[\s=]+['\"]?([0-9]+)\b")

_STARTUP_ON_AIRFLOW = Clock("METAFLOW_AIRFLOW_KUBERNETES_STARTUP_TIMEOUT_SECONDS", airflow.TRY_FAILS, 3600)
_STEP_ON_AIRFLOW = Clock("Metaflow's @timeout", airflow.TRY_FAILS, 5 * 86400)


def read(pod: PodText) -> Task | None:
    if pod.label("app.kubernetes.io/part-of") != "metaflow" or pod.label("app.kubernetes.io/name") == "metaflow-sensor":
        return None
    if not (flow := pod.annotation("metaflow/flow_name")):
        return None
    task_id, map_index = _parallel_member(pod) if pod.env(WORLD_SIZE) else _single_task(pod)
    return Task(
        engine="metaflow",
        project=pod.annotation("metaflow/project_name"),
        domain=pod.annotation("metaflow/branch_name"),
        # On Argo, `user` is the orchestrator and `owner` the person who deployed the flow.
        username=pod.annotation("metaflow/owner") or pod.annotation("metaflow/user"),
        workflow=flow,
        run_id=pod.annotation("metaflow/run_id") or pod.env("METAFLOW_RUN_ID"),
        step=pod.annotation("metaflow/step_name") or pod.env("METAFLOW_STEP_NAME"),
        task_id=task_id,
        attempt=whole(pod.annotation("metaflow/attempt") or pod.env("METAFLOW_ATTEMPT_NUMBER")),
        map_index=map_index,
    )


def split_index(command: Iterable[str]) -> int | None:
    split = _SPLIT_INDEX.search(" ".join(command))
    return whole(split[1]) if split else None


def _single_task(pod: PodText) -> tuple[str | None, int | None]:
    task_id = pod.annotation("metaflow/task_id") or pod.env("METAFLOW_AIRFLOW_TASK_ID")
    return task_id, split_index(pod.arguments())


def _parallel_member(pod: PodText) -> tuple[str | None, int | None]:
    """A `@parallel` command works its index out in the shell, so the JobSet's labels are read instead."""
    control = pod.annotation("metaflow/control-task-id")
    role = pod.label(jobset.ROLE)
    index = whole(pod.label("jobset.sigs.k8s.io/job-index"))
    if role == "control":
        return control, 0
    if role == "worker" and index is not None:
        return control and f"{control}-worker-{index}", index + 1
    return None, None


def clocks(pod: PodText, task: Task) -> list[Clock]:
    on_airflow = task.engine == "metaflow" and pod.label(airflow.POD_OPERATOR)
    return [_STARTUP_ON_AIRFLOW, _STEP_ON_AIRFLOW] if on_airflow else []
