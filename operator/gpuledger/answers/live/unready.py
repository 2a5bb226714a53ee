"""Pods that hold GPUs and do no work with them: those on their way to a start, and those that are stuck."""

from typing import NamedTuple

from gpuledger.answers.causes import Cause, cause_of
from gpuledger.answers.live.cluster import LiveCluster
from gpuledger.model.pods.obstacles import Obstacle
from gpuledger.model.pods.pod import Pod
from gpuledger.queue import STUCK_SECONDS

_CRASHING = Obstacle("CrashLoopBackOff", "Its main container keeps failing, and is started again each time.")


class Unready(NamedTuple):
    namespace: str
    pod_name: str
    pod_uid: str
    project: str
    username: str | None
    person: str | None
    workflow: str | None
    run_id: str | None
    gpus: int
    quotas: list[str]
    held_seconds: float
    stuck: bool
    cause: str
    message: str | None

    @property
    def why(self) -> Cause:
        return cause_of(self.cause)


def unready(cluster: LiveCluster) -> list[Unready]:
    """The stuck ones first, and then by how long they have held their GPUs."""
    now = cluster.state.now
    found = (
        Unready(
            **cluster.whose(pod),
            quotas=sorted(set(entry.quotas)),
            held_seconds=held_seconds(pod, now),
            stuck=is_stuck(pod, now),
            cause=unready_cause(pod),
            message=obstacle.message if (obstacle := obstacle_of(pod)) else None,
        )
        for entry, pod in cluster.entries()
        if entry.uses_gpus and _is_unready(pod)
    )
    return sorted(found, key=lambda each: (not each.stuck, -each.held_seconds, each.pod_name))


def is_stuck(pod: Pod, now: float) -> bool:
    return _is_unready(pod) and (bool(obstacle_of(pod)) or held_seconds(pod, now) >= STUCK_SECONDS)


def unready_cause(pod: Pod) -> str:
    obstacle = obstacle_of(pod)
    return obstacle.reason if obstacle else "starting" if pod.node_name else "no-node"


def _is_unready(pod: Pod) -> bool:
    return pod.life.state in ("pending", "starting") or pod.keeps_crashing


def obstacle_of(pod: Pod) -> Obstacle | None:
    return _CRASHING if pod.keeps_crashing else pod.obstacle


def held_seconds(pod: Pod, now: float) -> float:
    return max(now - (pod.life.released_at or pod.life.created_at or now), 0) // 1
