"""Flyte. Its labels are lower-cased and cut, so the variables with the true names come first."""

from gpuledger.model.engines.clock import Clock
from gpuledger.model.task import PodText, Task
from gpuledger.model.values import whole

_TASK = Clock("Flyte's task timeout, node-execution-deadline or pod-pending-timeout", "the attempt fails")


def read_v1(pod: PodText) -> Task | None:
    if not (pod.label("execution-id") and pod.label("node-id")):
        return None
    project_domain_name = (pod.env("FLYTE_INTERNAL_EXECUTION_WORKFLOW") or "").split(":", 2)
    return Task(
        engine="flyte",
        project=pod.label("project"),
        domain=pod.label("domain"),
        username=pod.label("execution-identity"),
        workflow="".join(project_domain_name[2:]) or pod.label("workflow-name"),
        run_id=pod.label("execution-id"),
        step=_step(pod),
        task_id=pod.label("node-id"),
        attempt=whole(pod.env("FLYTE_ATTEMPT_NUMBER")),
        map_index=whole(pod.env("FLYTE_K8S_ARRAY_INDEX")),
    )


def read_v2(pod: PodText) -> Task | None:
    if not (run := pod.label("flyte.org/run")):
        return None
    return Task(
        engine="flyte",
        project=pod.label("flyte.org/project"),
        domain=pod.label("flyte.org/domain"),
        run_id=run,
        step=_step(pod),
        task_id=pod.label("flyte.org/action"),
        attempt=_attempt_from_one(pod),
    )


def _step(pod: PodText) -> str | None:
    return pod.env("FLYTE_INTERNAL_TASK_NAME") or pod.label("task-name")


def _attempt_from_one(pod: PodText) -> int | None:
    if label := pod.label("attempt"):
        return whole(label)
    from_zero = whole(pod.env("FLYTE_ATTEMPT_NUMBER"))
    return None if from_zero is None else from_zero + 1


def clocks(_pod: PodText, task: Task) -> list[Clock]:
    return [_TASK] if task.engine == "flyte" else []
