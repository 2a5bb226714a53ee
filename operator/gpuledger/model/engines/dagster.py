"""Dagster. A step's attempt shows only in the name of its Job, and a Pipes pod has no label that names its run."""

import base64
import re
import zlib

import orjson

from gpuledger.model.engines import job
from gpuledger.model.engines.clock import Clock
from gpuledger.model.task import PodText, Task
from gpuledger.model.values import Json, whole

_STEP_JOB = re.compile(r"dagster-step-[0-9a-f]{32}(?:-([0-9]+))?")
_PIPES_POD = re.compile(r"dagster-([0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4})-(.*)-[0-9]{10}")
_CONTEXT = "DAGSTER_PIPES_CONTEXT"
_MAX_CONTEXT_BYTES = 256 * 1024
"""It is unpacked at each change to the pod, and a small variable can unpack to a gigabyte."""

_PIPES = Clock("Dagster Pipes' pod_wait_timeout", "the op fails", 86400)
_JOB_OP = Clock("The timeout of Dagster's k8s_job_op", "the op fails")
_RUN = Clock("Dagster's run_monitoring.start_timeout_seconds", "the run fails, if monitoring is on", 180)


def read(pod: PodText) -> Task | None:
    if not (run := pod.label("dagster/run-id")):
        return None
    if pod.env(_CONTEXT):
        piped = _piped(pod)
        return piped._replace(
            workflow=pod.label("dagster/job") or piped.workflow, run_id=run, step=pod.label("dagster/op") or piped.step
        )
    step_job = _STEP_JOB.fullmatch(pod.label(job.NAME) or "")
    return Task(
        engine="dagster",
        workflow=pod.label("dagster/job"),
        run_id=run,
        step=pod.env("DAGSTER_RUN_STEP_KEY") or pod.label("dagster/op"),
        attempt=whole(step_job[1] or "0") if step_job else None,
    )


def read_pipes(pod: PodText) -> Task | None:
    """A caller of Pipes can replace its labels, but not its name. Most pods have neither, so no variable is read."""
    is_dagsters = pod.label("app.kubernetes.io/part-of") == "dagster" or (pod.name or "").startswith("dagster-")
    return _piped(pod) if is_dagsters and pod.env(_CONTEXT) else None


def _piped(pod: PodText) -> Task:
    """The context also holds the user's `extras`, which may be secrets. Only these three values leave it."""
    context = _unpacked(pod.env(_CONTEXT) or "")
    run, job_name, retry = context.get("run_id"), context.get("job_name"), context.get("retry_number")
    named = _PIPES_POD.fullmatch(pod.name or "")
    start_of_run, op = named.groups() if named else (None, None)
    return Task(
        engine="dagster",
        workflow=job_name if job_name and isinstance(job_name, str) else None,
        run_id=run if run and isinstance(run, str) else start_of_run,
        step=op or None,
        attempt=whole(str(retry)) if isinstance(retry, int) else None,
    )


def _unpacked(variable: str) -> Json:
    """Empty where the context is too long, or is kept elsewhere, as in S3."""
    try:
        parameters = orjson.loads(zlib.decompressobj().decompress(base64.b64decode(variable), _MAX_CONTEXT_BYTES))
        context = parameters["data"]
    except (ValueError, zlib.error, KeyError, TypeError):
        return {}
    return context if isinstance(context, dict) else {}


def clocks(pod: PodText, task: Task) -> list[Clock]:
    if pod.env(_CONTEXT):
        return [_PIPES]
    if task.engine == "dagster" and task.step is None:  # Only the run's own pod is watched.
        return [_RUN]
    if task.engine == "dagster" and task.attempt is None:  # An op's Job that the executor did not make.
        return [_JOB_OP]
    return []
