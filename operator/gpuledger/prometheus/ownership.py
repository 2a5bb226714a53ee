"""Which of the series that bear a pod's name are its own. Names come again, in time and in other clusters."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from gpuledger.prometheus.client import Sample
from gpuledger.prometheus.series import CLUSTER_LABELS, HOST_LABELS, UID_LABEL, PodKey, card_of, host_of, is_of_a_gpu

# The cgroupfs driver writes the UID with hyphens, and systemd's with underscores.
_UID_IN_CGROUP = re.compile(r"pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12})")
_NODE_LABELS = (*HOST_LABELS, "node", "kubernetes_node", "instance")


class Subject(NamedTuple):
    """A pod to be measured."""

    uid: str
    pod: PodKey
    node: str | None = None
    gpus: int = 1
    shares_cards: bool = False


def own_samples(
    subject: Subject, samples: Sequence[Sample], namesakes: Collection[Subject], named_nodes: Collection[str]
) -> list[Sample]:
    """None of those that may be another's. `named_nodes` are the nodes whose exporter goes by the node's name."""
    clusters = {uid: _cluster_of(each.labels) for each in samples if (uid := _uid_of(each.labels))}
    home = clusters.get(subject.uid, {})
    is_contested = bool(namesakes or (clusters and subject.uid not in clusters))
    node_tells = all(other.node != subject.node for other in namesakes)

    def proof_of(labels: Mapping[str, str]) -> int:
        """0 rules it out. A UID outranks a node, that a cluster, and that the mere lack of a rival."""
        if uid := _uid_of(labels):
            return 4 * (uid == subject.uid)
        agreements = [home[label] == value for label, value in _cluster_of(labels).items() if label in home]
        if not all(agreements) or (subject.node in named_nodes and host_of(labels) not in (None, subject.node)):
            return 0
        if node_tells and subject.node and subject.node in map(labels.get, _NODE_LABELS):
            return 3
        return 2 if agreements else int(not is_contested)

    def best_of(some: list[Sample]) -> list[Sample]:
        proofs = [proof_of(each.labels) for each in some]
        strongest = max([1, *proofs])
        best = [each for each, proof in zip(some, proofs, strict=True) if proof == strongest]
        of_clusters = {frozenset(_cluster_of(each.labels).items()) for each in best} - {frozenset()}
        return best if len(of_clusters) < 2 else []

    of_gpus = best_of([each for each in samples if is_of_a_gpu(each.labels)])
    if len({card_of(each.labels) for each in of_gpus}) > subject.gpus:
        of_gpus = []
    return of_gpus + best_of([each for each in samples if not is_of_a_gpu(each.labels)])


def _uid_of(labels: Mapping[str, str]) -> str | None:
    in_cgroup = _UID_IN_CGROUP.search(labels.get("id", ""))
    return in_cgroup[1].replace("_", "-") if in_cgroup else labels.get(UID_LABEL)


def _cluster_of(labels: Mapping[str, str]) -> dict[str, str]:
    return {label: labels[label] for label in CLUSTER_LABELS if label in labels}
