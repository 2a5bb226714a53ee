"""What the commands and the site say of each waiting pod's start."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from sqlalchemy import Connection

from gpuledger.answers.history.recent_tasks import recent_tasks
from gpuledger.answers.live.cluster import LiveCluster
from gpuledger.answers.live.estimates.experience import Experience
from gpuledger.answers.live.estimates.future import Task
from gpuledger.answers.live.estimates.other_models import starts_now_with
from gpuledger.answers.live.estimates.starts import StartEstimate, estimate_starts
from gpuledger.answers.live.queue import Waiter
from gpuledger.kube.api import Api, ApiError, job_path
from gpuledger.model.engines import job
from gpuledger.model.pods.pod import Pod

_JOBS_READ = 64
_PODS_NAMED = 100


class Forecast(NamedTuple):
    start_estimate: StartEstimate | None = None
    no_estimate_because: str | None = None
    starts_now_with: list[str] | None = None

    @property
    def in_brief(self) -> str | None:
        otherwise = f"now with {' or '.join(self.starts_now_with)}" if self.starts_now_with else None
        return (
            "; ".join(filter(None, (self.start_estimate.in_brief if self.start_estimate else None, otherwise))) or None
        )

    def __str__(self) -> str:
        sentences = [
            self.start_estimate and f"Estimated start (UTC): {self.start_estimate}.",
            self.no_estimate_because and f"No start estimate: {self.no_estimate_because}.",
            self.starts_now_with and f"It would start now, if it accepted {' or '.join(self.starts_now_with)}.",
        ]
        return " ".join(each for each in sentences if each)


def read_experience(connection: Connection, cluster: LiveCluster) -> Experience:
    state = cluster.state
    keys = {rule.key for quota in state.quotas.values() for rule in quota.match.selector}
    return Experience(recent_tasks(connection, state.now, list(islice(cluster.pods, _PODS_NAMED)), keys), state.now)


async def with_job_deadlines(api: Api, cluster: LiveCluster) -> LiveCluster:
    """Of the Jobs of the largest holders, as far as the caller may read them."""
    holders = sorted((pod for entry, pod in cluster.entries() if entry.uses_gpus), key=lambda pod: -pod.gpus)
    paths = dict.fromkeys(job_path(pod.namespace, name) for pod in holders if (name := pod.labels.get(job.NAME)))
    deadlines = {}

    async def read(path: str) -> None:
        with suppress(ApiError):
            if deadline := job.deadline_of(body := await api.get(path)):
                deadlines[body["metadata"]["uid"]] = deadline

    await asyncio.gather(*map(read, islice(paths, _JOBS_READ)))
    return cluster._replace(job_deadlines=deadlines)


def forecasts(
    cluster: LiveCluster, line: Sequence[Waiter], experience: Experience | str, only: str | None = None
) -> dict[str, Forecast]:
    """By pod UID. In place of the experience, it takes why there is none."""

    def task_of(pod: Pod) -> Task:
        deadline = cluster.job_deadlines.get(pod.labels.get(job.UID, ""))
        return Task(pod.task.workflow, pod.task.step, pod.deadline_seconds, deadline)

    state = cluster.state
    waiting = [entry for entry in state.entries.values() if entry.lane and only in (None, entry.request.id)]
    if not waiting:
        return {}
    starts: Mapping[str, StartEstimate | str]
    if isinstance(experience, str):
        starts = {entry.request.id: experience for entry in waiting}
    else:
        tasks = {uid: task_of(pod) for uid, pod in cluster.pods.items()}
        order = (each.pod_uid for each in line)
        starts = estimate_starts(state, order, tasks, experience, only, evicts=cluster.evicts)
    found = {uid: Forecast(None, each) if isinstance(each, str) else Forecast(each) for uid, each in starts.items()}
    for uid, models in starts_now_with(state, waiting).items():
        found[uid] = found.get(uid, Forecast())._replace(starts_now_with=models)
    return found
