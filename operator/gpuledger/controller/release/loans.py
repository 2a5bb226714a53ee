"""Tells a pod that is released on a loan what an eviction would mean for it."""

from contextlib import suppress

from gpuledger.answers.live.losses import loss_of
from gpuledger.controller.publish.events import Events
from gpuledger.kube.api import Api, ApiError, job_path
from gpuledger.model.engines import job
from gpuledger.model.pods.pod import Pod
from gpuledger.queue import Queue


async def announce_loan(api: Api, queue: Queue, events: Events, pod: Pod) -> None:
    if not (warning := queue.explain().loan_warning(pod.uid)):
        return
    loss, owner = loss_of(queue, queue.entries[pod.uid], pod), None
    if name := pod.labels.get(job.NAME):
        with suppress(ApiError):
            owner = await api.get(job_path(pod.namespace, name))
    events.note(pod, "Borrowed", f"{warning} {loss.told(owner)}", warning=False)
