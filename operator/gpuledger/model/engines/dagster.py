"""Dagster. A step's attempt shows only in the name of its Job."""

import re

from gpuledger.model.engines import job
from gpuledger.model.task import PodText, Task
from gpuledger.model.values import whole

_STEP_JOB = re.compile(r"dagster-step-[0-9a-f]{32}(?:-([0-9]+))?")


def read(pod: PodText) -> Task | None:
    if not (run := pod.label("dagster/run-id")):
        return None
    step_job = _STEP_JOB.fullmatch(pod.label(job.NAME) or "")
    return Task(
        engine="dagster",
        workflow=pod.label("dagster/job"),
        run_id=run,
        step=pod.env("DAGSTER_RUN_STEP_KEY") or pod.label("dagster/op"),
        attempt=whole(step_job[1] or "0") if step_job else None,
    )
