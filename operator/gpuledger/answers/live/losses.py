"""What a reclaim would cost a pod: how long it gets to stop, and whether its Job would run it again."""

from typing import NamedTuple

from gpuledger.formats.wording import counted, span
from gpuledger.model.pods.pod import Pod
from gpuledger.model.values import Json
from gpuledger.queue import Entry, Queue


class Loss(NamedTuple):
    grace_seconds: float
    pods: int
    """That would be evicted together."""

    def told(self, job: Json | None) -> str:
        """`job` is the pod's owner, if it has one and we may read it."""
        if self.grace_seconds:
            grace = f"It would get {span(self.grace_seconds)} to stop."
        else:
            grace = "It would get no time to stop, since its grace period is 0."
        if not job or _survives(job, self.pods):
            return grace
        return (
            f"{grace} Its Job would fail, and not run it again: the eviction counts as "
            f"{counted(self.pods, 'failure')}, which passes its backoffLimit. To have it run again, give the Job a "
            "podFailurePolicy that ignores the condition DisruptionTarget."
        )


def loss_of(queue: Queue, entry: Entry, pod: Pod) -> Loss:
    reclaim = queue.reclaiming.get(entry.team.quota) if entry.team else None
    request, grace = entry.request, pod.grace_seconds
    size = entry.lane.size if entry.lane else request.group_size
    return Loss(
        min(grace, reclaim.max_grace) if reclaim else grace, size or (request.group.size if request.group else 1)
    )


def _survives(job: Json, pods: int) -> bool:
    spec = job["spec"]
    for rule in (spec.get("podFailurePolicy") or {}).get("rules") or ():
        if any(each["type"] == "DisruptionTarget" for each in rule.get("onPodConditions") or ()):
            if rule["action"] != "Count":
                return bool(rule["action"] == "Ignore")
            break
    failures = (job.get("status") or {}).get("failed", 0) + min(pods, spec.get("parallelism", 1))
    return bool(spec.get("backoffLimitPerIndex") != 0 and failures <= spec["backoffLimit"])
