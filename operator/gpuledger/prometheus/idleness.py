"""Whether a pod has left its GPUs idle. A yes can end someone's run, so whatever the samples leave open is a no."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from gpuledger.model.quotas.quota import IdleRule
from gpuledger.prometheus.series import (
    CLUSTER_LABELS,
    REPLICA_LABEL,
    UID_LABEL,
    Metric,
    PodKey,
    card_of,
    host_of,
    is_false_zero,
    pod_of,
)


class Holder(NamedTuple):
    """A running pod, and a rule to judge it by."""

    uid: str
    pod: PodKey
    node: str
    gpus: int
    started_at: float
    rule: IdleRule


class Reading(NamedTuple):
    """One metric of one card: its latest value, or its highest over a window."""

    labels: Mapping[str, str]
    metric: Metric
    value: float
    coverage: float = 1
    """The share of the window's slices that have a sample."""
    fresh: bool = True
    """Whether the last slice has one."""

    @property
    def counts(self) -> bool:
        return self.metric.is_reading(self.value) and not is_false_zero(self.metric.measure, card_of(self.labels))

    @property
    def percent(self) -> float:
        return self.value * self.metric.scale


def doubt_about(latest: Sequence[Reading]) -> str | None:
    """Why the latest readings of all GPUs allow no verdict on any pod."""
    if len(_clusters(latest)) > 1:
        return "Prometheus has the GPUs of several clusters. Pick this one with --prometheus-matcher."
    if not (counted := [reading for reading in latest if reading.counts]):
        return "Prometheus has no reading of any GPU. Check dcgm-exporter, and --prometheus-matcher if it is set."
    if not any(reading.value for reading in counted):
        return "Every GPU reads 0, as it would if dcgm-exporter had failed."
    return None


def attributable(latest: Sequence[Reading]) -> list[Reading]:
    """Those of the pods whose cards are reported for them alone.

    With KUBERNETES_VIRTUAL_GPUS, the exporter reports a card once for itself and once for each pod. The pod's reading
    is then 0 whenever the exporter cannot tell which processes are the pod's.
    """
    pods_on = defaultdict(set)
    for labels, *_ in latest:
        pods_on[host_of(labels), card_of(labels)].add(pod_of(labels))
    in_doubt = {pod for pods in pods_on.values() if len(pods) > 1 for pod in pods}
    in_doubt |= {pod_of(reading.labels) for reading in latest if REPLICA_LABEL in reading.labels}
    return [reading for reading in latest if pod_of(reading.labels) not in in_doubt]


def names_nodes(latest: Iterable[Reading], nodes: Collection[str]) -> bool:
    return any(host_of(reading.labels) in nodes for reading in latest)


def is_on_its_node(holder: Holder, readings: Iterable[Reading]) -> bool:
    return all(host_of(reading.labels) in (None, holder.node) for reading in readings)


def is_idle(holder: Holder, readings: Sequence[Reading], now: float, all_zero_at: float = 0) -> bool:
    """`readings` are all that bear the pod's name. `all_zero_at` is when every GPU of the cluster last read 0."""
    # Any earlier sample of this name may be another pod's.
    if now - holder.rule.seconds < max(holder.started_at, all_zero_at):
        return False
    if len(_clusters(readings)) > 1 or any(each.labels.get(UID_LABEL, holder.uid) != holder.uid for each in readings):
        return False
    counted = [reading for reading in readings if reading.counts]
    if any(reading.percent >= holder.rule.below_percent for reading in counted):
        return False
    cards = {card_of(reading.labels) for reading in readings}
    whole = {card_of(reading.labels) for reading in counted if reading.fresh and reading.coverage >= 1}
    # With more cards than it holds, some are a namesake's.
    return cards == whole and len(cards) == holder.gpus > 0


def _clusters(readings: Iterable[Reading]) -> set[tuple[str | None, ...]]:
    return {tuple(map(reading.labels.get, CLUSTER_LABELS)) for reading in readings}
