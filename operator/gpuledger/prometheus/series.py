"""How dcgm-exporter and cAdvisor name their series, and how a query picks out those of some pods."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gpuledger.prometheus.matchers import quoted

PODS_A_QUERY = 200
TAG = "gpuledger_metric"
"""Functions drop a series' name, so each part of a query is given this label to tell it by."""
MOST_PERCENT = 101

PodKey = tuple[str, str]
"""Namespace and name."""
Spelling = tuple[str, str]
"""The labels that hold a pod's namespace and name."""


class Metric(NamedTuple):
    measure: str
    function: str
    scale: float = 1

    @property
    def is_percent(self) -> bool:
        return self.measure in ("busy", "active")

    def is_reading(self, value: float) -> bool:
        """DCGM spells "no value" as a huge number."""
        return 0 <= value * self.scale <= (MOST_PERCENT if self.is_percent else 2**50)


class Card(NamedTuple):
    id: str
    mig_slice: str = ""


# dcgm-exporter 4.9 renamed its metrics and changed their units. A cluster may have both kinds.
GPU_METRICS = {
    "DCGM_FI_DEV_GPU_UTIL": Metric("busy", "avg_over_time"),
    "DCGM_FI_DEV_GPU_UTIL_RATIO": Metric("busy", "avg_over_time", 100),
    "DCGM_FI_PROF_GR_ENGINE_ACTIVE": Metric("active", "avg_over_time", 100),
    "DCGM_FI_PROF_GR_ENGINE_UTIL_RATIO": Metric("active", "avg_over_time", 100),
    "DCGM_FI_DEV_FB_USED": Metric("memory", "max_over_time", 2**20),
    "DCGM_FI_DEV_FB_USED_BYTES": Metric("memory", "max_over_time"),
}
PERCENT_METRICS = {name: metric for name, metric in GPU_METRICS.items() if metric.is_percent}
CPU_SECONDS, RSS = CONTAINER_METRICS = "container_cpu_usage_seconds_total", "container_memory_rss"
# Where one of the first two is present, `pod` is the exporter's own pod.
SPELLINGS = (("exported_namespace", "exported_pod"), ("pod_namespace", "pod_name"), ("namespace", "pod"))
CARD_LABELS = ("UUID", "gpu", "GPU_I_ID")
CLUSTER_LABELS = ("cluster", "cluster_name", "cluster_id", "k8s_cluster", "k8s_cluster_name", "kubernetes_cluster")
HOST_LABELS = ("hostname", "Hostname")
"""The second up to dcgm-exporter 4.8.2. By its settings, it names the exporter's node or the exporter's own pod."""
UID_LABEL = "pod_uid"
REPLICA_LABEL = "vgpu"
"""Only the series of a shared card have it."""


def spelling_of(labels: Mapping[str, str]) -> Spelling:
    return next((pair for pair in SPELLINGS if pair[1] in labels), SPELLINGS[-1])


def pod_of(labels: Mapping[str, str]) -> PodKey:
    namespace, name = spelling_of(labels)
    return labels.get(namespace, ""), labels.get(name, "")


def card_of(labels: Mapping[str, str]) -> Card:
    return Card(labels.get("UUID") or labels.get("gpu", ""), labels.get("GPU_I_ID", ""))


def is_of_a_gpu(labels: Mapping[str, str]) -> bool:
    return "DCGM_" in labels[TAG]


def host_of(labels: Mapping[str, str]) -> str | None:
    return next(filter(None, map(labels.get, HOST_LABELS)), None)


def is_false_zero(measure: str, card: Card) -> bool:
    """A MIG slice's busy time reads 0 whatever it does."""
    return measure == "busy" and bool(card.mig_slice)


def matching_pods(pods: Iterable[PodKey], spelling: Spelling) -> str:
    """It also matches one pod's name in another's namespace."""
    namespaces, names = (any_of(values) for values in zip(*pods, strict=True))
    return f"{spelling[0]}=~{namespaces},{spelling[1]}=~{names}"


def tagged(expression: str, tag: str) -> str:
    return f'label_replace({expression}, "{TAG}", "{tag}", "", "")'


def any_of(values: Iterable[str]) -> str:
    """A quoted pattern. Prometheus answers one of plain alternatives from its index."""
    return quoted("|".join(re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", value) for value in sorted(set(values))))
