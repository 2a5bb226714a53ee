"""A Batch job as ledger rows, one for each attempt. Commands, variables and other parameters stop here."""

import re
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from gpuledger.batch.families import is_finished
from gpuledger.batch.tasks import kept_parameters, read_task
from gpuledger.ledger.rows import PROGRESS, Placement
from gpuledger.model.values import Json, quantity

MEBIBYTE = 2**20
JOB_QUEUE = "aws-batch/job-queue"

_PLACED = {"STARTING": "starting", "RUNNING": "running"}
_CONTAINER_INSTANCE = re.compile(r"arn:[^:]+:ecs:[^:]*:[^:]*:container-instance/[\w/-]+", re.ASCII)
_LOST_HOST = re.compile(r"Host EC2 \(instance (i-[0-9a-f]+)\)")
_ERROR_NAME = re.compile(r"([A-Z][A-Za-z]+Error):")
_ORDINARY_END = "Essential container in task exited"


class Attempt(NamedTuple):
    row: Placement
    container_instance: str | None = None


def job_id_of(row_id: str) -> str:
    return row_id.rpartition("/")[0]


def read_attempts(job: Json, queue: str, *, recorded: Collection[str] = (), now: float) -> list[Attempt]:
    """`recorded` has the ids of open rows: a retry that was cancelled while it waited leaves no trace in Batch."""
    tries = _tries(job, recorded)
    created_at = _seconds(job.get("createdAt"))
    attempts = []
    for index, each in enumerate(tries):
        state = _state(job, each, last=index == len(tries) - 1)
        started_at, finished_at = _seconds(each.get("startedAt")), _seconds(each.get("stoppedAt"))
        ended = state not in PROGRESS
        reason, exit_code = _outcome(each) if ended else (None, None)
        lost_host = _LOST_HOST.match(each.get("statusReason") or "")
        row = Placement(
            id=f"{job['jobId']}/{index}",
            # Progress, not the time of the poll, so that an attempt that has not moved is not written again.
            version=2 * (len(PROGRESS) if ended else PROGRESS.index(state)) + bool(started_at),
            state=state,
            pod_name=job["jobId"],
            # The queue is no `namespace`: that would split a run whose steps use several queues.
            labels={JOB_QUEUE: queue, "aws-batch/job-name": job.get("jobName", "")},
            annotations=kept_parameters(job),
            node_name=lost_host[1] if lost_host else None,
            created_at=created_at,
            # Batch does not say when it chose the machine, so the whole wait counts as time in its queue.
            was_held=True,
            released_at=started_at,
            scheduled_at=started_at,
            started_at=started_at,
            finished_at=finished_at,
            closed_at=(finished_at or now) if ended else None,
            reason=reason,
            exit_code=exit_code,
            **read_task(job, index, queue)._asdict(),
        )
        attempts.append(Attempt(_with_request(row, job), _container_instance(each)))
        created_at = finished_at  # A retry waits from the end of the try before it.
    return attempts


def _tries(job: Json, recorded: Collection[str]) -> list[Json]:
    """Batch lists an attempt once it has stopped. The one under way shows only on the job itself."""
    tries: list[Json] = list(job.get("attempts") or ())
    outcome = {key: job.get(key) for key in ("statusReason", "stoppedAt")}
    current = {"container": job.get("container"), "taskProperties": _ecs_tasks(job), "startedAt": job.get("startedAt")}
    if is_finished(job):
        if not tries:
            return [current | outcome]
        if f"{job['jobId']}/{len(tries)}" in recorded:
            return [*tries, outcome]
        return [*tries[:-1], outcome | tries[-1]]
    if tries and not tries[-1].get("stoppedAt"):
        return [*tries[:-1], current | tries[-1]]
    # Between tries the job may still show the last one's start, task and machine.
    if job.get("status") not in _PLACED:
        return [*tries, {}]
    if not tries or (job.get("startedAt") or 0) >= tries[-1]["stoppedAt"]:
        return [*tries, current]
    if _task(current).get("taskArn") and _task(current)["taskArn"] == _task(tries[-1]).get("taskArn"):
        return tries
    return [*tries, current | {"startedAt": None}]


def _state(job: Json, attempt: Json, *, last: bool) -> str:
    if not last:
        return "failed"
    if job.get("status") == "SUCCEEDED":
        return "succeeded"
    if is_finished(job):
        # Cancelling does nothing to a job that has started.
        stopped_by_hand = job.get("isTerminated") or (job.get("isCancelled") and not attempt.get("startedAt"))
        return "deleted" if stopped_by_hand else "failed"
    if attempt.get("stoppedAt"):
        return "succeeded" if _outcome(attempt)[1] == 0 else "failed"
    return _PLACED.get(job.get("status", ""), "pending")


def _outcome(attempt: Json) -> tuple[str | None, int | None]:
    """In the kubelet's words where it has some, so that one query serves both platforms."""
    containers = _task(attempt).get("containers") or [attempt.get("container") or {}]
    container = next((each for each in containers if each.get("exitCode")), containers[0])
    exit_code, reason = container.get("exitCode"), attempt.get("statusReason") or None
    # After an error's name come addresses and paths, which may be signed.
    if error := _ERROR_NAME.match(container.get("reason") or "") or _ERROR_NAME.match(reason or ""):
        return "OOMKilled" if error[1] == "OutOfMemoryError" else error[1], exit_code
    if reason == _ORDINARY_END:
        return "Completed" if exit_code == 0 else "Error", exit_code
    return reason and reason.encode(errors="replace").decode(), exit_code


def _with_request(row: Placement, job: Json) -> Placement:
    containers = [container for task in _ecs_tasks(job) for container in task.get("containers") or ()]
    total: Counter[str] = Counter()
    for container in containers or [job.get("container") or {}]:
        older = {"VCPU": container.get("vcpus"), "MEMORY": container.get("memory")}
        asked = older | {each["type"]: each["value"] for each in container.get("resourceRequirements") or ()}
        total.update({kind: quantity(amount) for kind, amount in asked.items()})
    return row._replace(
        gpus=int(total["GPU"]),
        cpu_cores=float(total["VCPU"]) or None,
        memory_bytes=int(total["MEMORY"] * MEBIBYTE) or None,
    )


def _ecs_tasks(job: Json) -> list[Json]:
    return (job.get("ecsProperties") or {}).get("taskProperties") or []


def _task(attempt: Json) -> Json:
    """Where the ECS task shows: a multi-container job has it apart from `container`."""
    tasks: list[Json] = attempt.get("taskProperties") or [attempt.get("container") or {}]
    return tasks[0]


def _container_instance(attempt: Json) -> str | None:
    arn = _task(attempt).get("containerInstanceArn") or ""
    return arn if _CONTAINER_INSTANCE.fullmatch(arn) else None


def _seconds(milliseconds: int | None) -> float | None:
    return milliseconds / 1000 if milliseconds else None
