"""The tasks that run now, from the cluster alone, for when there is no ledger to ask."""

from collections.abc import Iterable
from typing import Any

from gpuledger.answers.history.tasks import TaskRow
from gpuledger.answers.live.cluster import LiveCluster
from gpuledger.ledger.encoding import moment
from gpuledger.ledger.rows import Source, placement_of
from gpuledger.model.pods.pod import Pod


def running_on(cluster: LiveCluster) -> list[TaskRow]:
    """Those with GPUs."""
    return rows_of(cluster, (pod for pod in cluster.pods.values() if pod.gpus and pod.life.state == "running"))


def rows_of(cluster: LiveCluster, pods: Iterable[Pod]) -> list[TaskRow]:
    """Oldest first. Spans and cost are None, and the cluster has no name."""
    return [_row(cluster, pod) for pod in sorted(pods, key=lambda pod: (pod.life.created_at or 0, pod.uid))]


def _row(cluster: LiveCluster, pod: Pod) -> TaskRow:
    state, whose = cluster.state, cluster.whose(pod)
    facts: dict[str, Any] = whose | placement_of(pod, whose["project"], state.now)._asdict() | Source("")._asdict()
    if node := state.nodes.get(pod.node_name or ""):
        facts |= node.machine._asdict()
    facts |= {name: moment(at) for name, at in facts.items() if name.endswith("_at") and at is not None}
    return TaskRow._make(facts.get(name) for name in TaskRow._fields)
