"""Spark's drivers and executors, from spark-submit, a session in client mode or an operator."""

from gpuledger.model.engines.clock import Clock
from gpuledger.model.task import PodText, Task

_ACCOUNTS_OF_IMAGES = frozenset({"root", "spark", "jovyan", "hadoop", "nobody", "?"})

_SURPLUS = Clock("Spark's dynamic allocation", "the pod is deleted once Spark no longer wants it")


def read(pod: PodText) -> Task | None:
    if not ((application := pod.label("spark-app-selector")) and (role := pod.label("spark-role"))):
        return None
    executor = pod.label("spark-exec-id") or ""
    return Task(
        engine="spark",
        username=_user(pod),
        workflow=pod.label("spark-app-name") or pod.label("sparkoperator.k8s.io/app-name"),
        run_id=application,
        step=role,
        task_id=executor if executor.isdigit() else None,  # The pods of a StatefulSet share a placeholder.
    )


def _user(pod: PodText) -> str | None:
    """The account that started Spark. In a container that is the image's, which tells less than the pod's creator."""
    account = pod.env("SPARK_USER")
    is_nobodys = account and (account in _ACCOUNTS_OF_IMAGES or account.isdigit())
    return None if is_nobodys and pod.creator() else account


def clocks(_pod: PodText, task: Task) -> list[Clock]:
    return [_SURPLUS] if task.engine == "spark" and task.step == "executor" else []
