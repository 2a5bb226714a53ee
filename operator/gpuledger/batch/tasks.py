"""Whose task a Batch job is. Only the values named here are read: others hold tokens."""

from gpuledger.model import names
from gpuledger.model.engines.metaflow import split_index
from gpuledger.model.task import Task
from gpuledger.model.values import Json, whole

KEPT_PARAMETERS = tuple(
    f"metaflow.{key}" for key in ("user", "owner", "flow_name", "step_name", "run_id", "task_id", "retry_count")
)


def kept_parameters(job: Json) -> dict[str, str]:
    parameters = job.get("parameters") or {}
    return {key: parameters[key] for key in KEPT_PARAMETERS if parameters.get(key)}


def read_task(job: Json, attempt: int, queue: str) -> Task:
    """`attempt` is the index among Batch's own tries of this job."""
    _, _, child = job["jobId"].replace("#", ":").partition(":")
    task = _metaflow(job, attempt) or Task(attempt=attempt)
    tags = job.get("tags") or {}
    return task._replace(
        project=tags.get(names.PROJECT) or queue,
        username=tags.get(names.USER) or task.username,
        map_index=whole(child) if child else task.map_index,
    )


def _metaflow(job: Json, attempt: int) -> Task | None:
    said = {key.removeprefix("metaflow."): value for key, value in kept_parameters(job).items()}
    if "flow_name" not in said:
        return None
    container = job.get("container") or {}
    task = Task(engine="metaflow", workflow=said["flow_name"], step=said.get("step_name"))
    if said.get("user") == "SFN":
        # Step Functions has no task ids, and leaves retries to Batch.
        variables = {each.get("name"): each.get("value") for each in container.get("environment") or ()}
        return task._replace(
            username=said.get("owner"),
            run_id=f"sfn-{said['run_id']}" if "run_id" in said else None,
            task_id=job["jobId"],
            attempt=attempt,
            map_index=whole(variables.get("METAFLOW_SPLIT_INDEX")),
        )
    return task._replace(
        username=said.get("user"),
        run_id=said.get("run_id"),
        task_id=_task_id(said.get("task_id"), job["jobId"]),
        attempt=whole(said.get("retry_count")),
        map_index=split_index(container.get("command") or ()),
    )


def _task_id(submitted: str | None, job_id: str) -> str | None:
    """The nodes of a `@parallel` step share the control task's parameters, and work out their own ids."""
    node = whole(job_id.partition("#")[2])
    return f"{submitted.replace('control-', '')}-node-{node}" if submitted and node else submitted
