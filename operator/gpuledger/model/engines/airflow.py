"""Airflow. The executor writes true values as annotations; KubernetesPodOperator writes only shortened labels."""

import hashlib
import re

from gpuledger.model.engines.clock import Clock
from gpuledger.model.task import PodText, Task
from gpuledger.model.values import whole

KEPT = ("dag_id", "run_id", "task_id", "try_number", "map_index")

POD_OPERATOR = "kubernetes_pod_operator"
TRY_FAILS = "the try fails and the pod is deleted"
_OPERATOR = Clock("Airflow's schedule_timeout_seconds (else startup_timeout_seconds)", TRY_FAILS, 120)
_TASK = Clock("Airflow's execution_timeout", TRY_FAILS)
_EXECUTOR = Clock("Airflow's [scheduler] task_queued_timeout", "the task is requeued twice, then fails", 600)


def read(pod: PodText) -> Task | None:
    if not (pod.label("dag_id") and pod.label("task_id")):
        return None
    dag, run, task, attempt, index = (pod.annotation(key) or pod.label(key) for key in KEPT)
    return Task(engine="airflow", workflow=dag, run_id=run, step=task, attempt=whole(attempt), map_index=whole(index))


def as_a_label(run_id: str) -> str:
    """What KubernetesPodOperator makes of a run's id: the characters that a label takes, and a hash if it lost any."""
    kept = re.sub(r"[^\w.-]", "", re.sub(r"^[\W_]+|[\W_]+$", "", run_id, flags=re.ASCII), flags=re.ASCII)
    if kept == run_id and len(kept) <= 63:
        return run_id
    digest = hashlib.md5(run_id.encode(errors="replace"), usedforsecurity=False).hexdigest()
    return f"{kept[:53]}-{digest[:9]}"


def clocks(pod: PodText, task: Task) -> list[Clock]:
    if pod.label(POD_OPERATOR):
        return [] if task.engine == "metaflow" else [_OPERATOR, _TASK]  # Metaflow sets both, under its own names.
    return [_EXECUTOR] if task.engine == "airflow" else []
