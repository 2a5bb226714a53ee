"""The tasks that run now, from the cluster alone, for when there is no ledger to ask."""

from collections.abc import Iterable
from typing import Any

from gpuledger.answers.history.tasks import TaskRow
from gpuledger.answers.live.cluster import LiveCluster, Names
from gpuledger.ledger.encoding import moment
from gpuledger.ledger.rows import Source, placement_of
from gpuledger.model.pods.pod import Pod
from gpuledger.queue import Queue


def running_on(cluster: LiveCluster, names: Names) -> list[TaskRow]:
    """Those with GPUs, oldest first. Spans and cost are None, and the cluster has no name."""
    pods = (pod for pod in cluster.pods.values() if pod.gpus and pod.life.state == "running")
    return rows_of(cluster, pods, names)


def rows_of(cluster: LiveCluster, pods: Iterable[Pod], names: Names) -> list[TaskRow]:
    in_order = sorted(pods, key=lambda pod: (pod.life.created_at or 0, pod.uid))
    return [_row(cluster.state, pod, names) for pod in in_order]


def _row(state: Queue, pod: Pod, names: Names) -> TaskRow:
    facts: dict[str, Any] = (
        placement_of(pod, state.entries[pod.uid].project, state.now)._asdict() | Source("")._asdict()
    )
    if node := state.nodes.get(pod.node_name or ""):
        facts |= node.machine._asdict()
    facts |= {name: moment(at) for name, at in facts.items() if name.endswith("_at") and at is not None}
    facts["person"] = names.get(pod.task.username or "")
    return TaskRow._make(facts.get(name) for name in TaskRow._fields)
