"""Airflow. The executor writes true values as annotations; KubernetesPodOperator writes only shortened labels."""

from gpuledger.model.task import PodText, Task
from gpuledger.model.values import whole

KEPT = ("dag_id", "run_id", "task_id", "try_number", "map_index")


def read(pod: PodText) -> Task | None:
    if not (pod.label("dag_id") and pod.label("task_id")):
        return None
    dag, run, task, attempt, index = (pod.annotation(key) or pod.label(key) for key in KEPT)
    return Task(engine="airflow", workflow=dag, run_id=run, step=task, attempt=whole(attempt), map_index=whole(index))
