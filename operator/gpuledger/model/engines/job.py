"""A plain Job or CronJob."""

from gpuledger.model.engines.clock import Clock
from gpuledger.model.task import PodText, Task, base_name
from gpuledger.model.values import Json, seconds, whole

NAME = "batch.kubernetes.io/job-name"
UID = "batch.kubernetes.io/controller-uid"
INDEX = "batch.kubernetes.io/job-completion-index"
_FAILURES = "batch.kubernetes.io/job-index-failure-count"
KEPT = (INDEX, _FAILURES)

_DEADLINE = Clock("The Job's activeDeadlineSeconds", "the Job fails and the pod is deleted")


def read(pod: PodText) -> Task | None:
    if not (name := pod.label(NAME)):
        return None
    return Task(
        engine="job",
        workflow=base_name(name),
        run_id=name,
        attempt=whole(pod.annotation(_FAILURES)),
        map_index=whole(pod.annotation(INDEX)),
    )


def job_name(pod: Json) -> str | None:
    return next((each["name"] for each in pod["metadata"].get("ownerReferences") or () if each["kind"] == "Job"), None)


def clocks(pod: Json, job: Json | None, created_at: float) -> list[Clock]:
    """`job` is the pod's owner, if it has one and we may read it."""
    if not job:
        return [_DEADLINE] if job_name(pod) else []
    return [_DEADLINE._replace(deadline=deadline)] if (deadline := deadline_of(job, created_at)) else []


def deadline_of(job: Json, unless_started: float | None = None) -> float | None:
    allowed = job["spec"].get("activeDeadlineSeconds")
    started_at = seconds((job.get("status") or {}).get("startTime")) or unless_started
    return started_at + min(allowed, 2**32) if allowed and started_at is not None else None
