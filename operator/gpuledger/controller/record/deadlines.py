"""Tells a pod that its Job's deadline ended from one that was cancelled. The pod itself shows no difference."""

import asyncio
from collections.abc import Callable

from gpuledger.controller.problems import reported
from gpuledger.kube.api import Api, ApiError, job_path
from gpuledger.ledger.deadlines import Abandoned, abandoned_jobs, mark_past_deadline
from gpuledger.ledger.writer import Writer
from gpuledger.model.engines.job import deadline_of

LOOK_EVERY_SECONDS = 3
LOOK_BACK_SECONDS = 600
JOBS_A_ROUND = 20


async def keep_deadlines_recorded(api: Api, writer: Writer, leads: Callable[[], bool]) -> None:
    asked: set[Abandoned] = set()
    while True:
        await asyncio.sleep(LOOK_EVERY_SECONDS)
        if not (leads() and writer.migrated.is_set()):
            continue
        with reported("ledger"):
            jobs = await writer.transact(abandoned_jobs, writer.clock.now() - LOOK_BACK_SECONDS)
            asked.intersection_update(jobs)
            due = _in_turns([job for job in jobs if job not in asked])[:JOBS_A_ROUND]
            if deadlines := [(job.uid, deadline) for job in due if (deadline := await _deadline(api, job))]:
                await writer.transact(mark_past_deadline, deadlines)
            asked.update(due)


def _in_turns(jobs: list[Abandoned]) -> list[Abandoned]:
    """A Job of each namespace at a time, so that a sweep that is cancelled in one does not hold up the others."""
    by_namespace: dict[str, list[Abandoned]] = {}
    for job in jobs:
        by_namespace.setdefault(job.namespace, []).append(job)
    return [job for _, job in sorted(each for some in by_namespace.values() for each in enumerate(some))]


async def _deadline(api: Api, job: Abandoned) -> float | None:
    """None also if the Job is gone, or we may not read it, as when only the image was upgraded."""
    try:
        body = await api.get(job_path(job.namespace, job.name))
    except ApiError as error:
        if error.refused and not error.turned_away:
            return None
        raise
    return deadline_of(body) if body["metadata"]["uid"] == job.uid else None
