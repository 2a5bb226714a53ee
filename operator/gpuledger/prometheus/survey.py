"""Finds the idle pods among thousands, in few queries.

One query reads the latest value of every GPU. Only the pods that look idle in it are asked about over their whole
window, many at a time. Prometheus boils each window down to a peak and a count, so no raw samples travel.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain

from gpuledger.prometheus import idleness
from gpuledger.prometheus.client import Prometheus, PrometheusError
from gpuledger.prometheus.idleness import Holder, Reading
from gpuledger.prometheus.series import (
    CARD_LABELS,
    CLUSTER_LABELS,
    HOST_LABELS,
    MOST_PERCENT,
    PERCENT_METRICS,
    PODS_A_QUERY,
    REPLICA_LABEL,
    SPELLINGS,
    TAG,
    UID_LABEL,
    PodKey,
    Spelling,
    matching_pods,
    pod_of,
    spelling_of,
    tagged,
)

SLICES = 4
LONGEST_SLICE_SECONDS = 120
"""Twice Prometheus' default scrape interval."""
SWEEP_SECONDS = 3600
"""The most of the whole cluster's history that one query reads."""

_IDENTITY = (*CARD_LABELS, *CLUSTER_LABELS, UID_LABEL)


class Survey:
    def __init__(self, prometheus: Prometheus) -> None:
        self._prometheus = prometheus
        self._swept_until: dict[float, float] = {}
        self._all_zero_at: dict[float, float] = {}
        """Both are by the length of the window."""

    def idle_among(self, holders: Sequence[Holder], nodes: Collection[str], now: float) -> list[Holder]:
        """Raises PrometheusError if a query fails, is answered in part, or shows that no reading can be trusted."""
        latest = self._latest(now)
        if holders and (doubt := idleness.doubt_about(latest)):
            raise PrometheusError(doubt)
        by_pod, nodes_are_named = _by_pod(idleness.attributable(latest)), idleness.names_nodes(latest, nodes)
        suspects: defaultdict[float, list[Holder]] = defaultdict(list)
        for holder in holders:
            own = by_pod[holder.pod]
            if idleness.is_idle(holder, own, now) and (not nodes_are_named or idleness.is_on_its_node(holder, own)):
                suspects[holder.rule.seconds].append(holder)
        return [holder for seconds, some in suspects.items() for holder in self._confirmed(some, by_pod, seconds, now)]

    def _confirmed(
        self, suspects: Sequence[Holder], latest: Mapping[PodKey, list[Reading]], seconds: float, now: float
    ) -> Iterator[Holder]:
        all_zero_at = self._last_all_zero(seconds, now)
        for start in range(0, len(suspects), PODS_A_QUERY):
            batch = suspects[start : start + PODS_A_QUERY]
            windows = _by_pod(self._windows([each for holder in batch for each in latest[holder.pod]], seconds, now))
            yield from (holder for holder in batch if idleness.is_idle(holder, windows[holder.pod], now, all_zero_at))

    def _latest(self, now: float) -> list[Reading]:
        by = ",".join((*_IDENTITY, *HOST_LABELS, REPLICA_LABEL, *chain(*SPELLINGS)))
        terms = (tagged(f"max by ({by}) ({self._prometheus.selector(name)})", name) for name in PERCENT_METRICS)
        samples = (
            each for each in self._prometheus.query(" or ".join(terms), now) if each.labels.get(TAG) in PERCENT_METRICS
        )
        return [Reading(labels, PERCENT_METRICS[labels[TAG]], value) for labels, value in samples]

    def _windows(self, latest: Sequence[Reading], seconds: float, now: float) -> list[Reading]:
        """For the pods and metrics of these readings."""
        kinds: defaultdict[tuple[str, Spelling], set[PodKey]] = defaultdict(set)
        for reading in latest:
            kinds[reading.labels[TAG], spelling_of(reading.labels)].add(pod_of(reading.labels))
        terms = [term for kind, pods in kinds.items() for term in self._terms(*kind, pods, seconds)]
        found: defaultdict[tuple[str, frozenset[tuple[str, str]]], dict[str, float]] = defaultdict(dict)
        for labels, value in self._prometheus.query(" or ".join(terms), now):
            name, _, part = labels.pop(TAG, "").partition(" ")
            found[name, frozenset(labels.items())][part] = value
        return [
            Reading(dict(labels), PERCENT_METRICS[name], of.get("peak", math.nan), of.get("coverage", 0), "fresh" in of)
            for (name, labels), of in found.items()
            if name in PERCENT_METRICS
        ]

    def _terms(self, name: str, spelling: Spelling, pods: Iterable[PodKey], seconds: float) -> Iterator[str]:
        series = self._prometheus.selector(name, matching_pods(pods, spelling))
        # A card's series are joined, since a restarted exporter begins new ones.
        by, step = f"by ({','.join((*spelling, *_IDENTITY))})", _slice_of(seconds)
        # A sum is NaN if a sample is, so such a slice counts as empty.
        sampled = f"count {by} (sum_over_time({series}[{_ms(step)}]) >= 0)"
        # Each step looks one slice back, and none may look past the window's start.
        steps = f"[{_ms(seconds - step)}:{_ms(step)}]"
        coverage = f"count_over_time(({sampled}){steps}) / scalar(count_over_time(vector(1){steps}))"
        yield tagged(f"max {by} (max_over_time({series}[{_ms(seconds)}]))", f"{name} peak")
        yield tagged(coverage, f"{name} coverage")
        yield tagged(sampled, f"{name} fresh")

    def _last_all_zero(self, seconds: float, now: float) -> float:
        """When a slice last had nothing but 0 on every GPU. This reads all of them, so each stretch is read once."""
        step = _slice_of(seconds)
        peaks = []
        for name, metric in PERCENT_METRICS.items():
            each_card = f"max_over_time({self._prometheus.selector(name)}[{_ms(step)}])"
            peaks.append(tagged(f"max({each_card} <= {MOST_PERCENT / metric.scale})", name))
        all_zero = f"vector(time()) and max({' or '.join(peaks)}) == 0"
        since = max(self._swept_until.get(seconds, 0), now - seconds)
        while since < now:
            until = min(since + SWEEP_SECONDS, now)
            steps = f"[{_ms(until - since + step)}:{_ms(step)}]"
            for sample in self._prometheus.query(f"max_over_time(({all_zero}){steps})", until):
                self._all_zero_at[seconds] = sample.value
            since = self._swept_until[seconds] = until
        return self._all_zero_at.get(seconds, 0)


def _slice_of(seconds: float) -> float:
    return min(seconds / SLICES, LONGEST_SLICE_SECONDS)


def _ms(seconds: float) -> str:
    return f"{round(seconds * 1000)}ms"


def _by_pod(readings: Iterable[Reading]) -> defaultdict[PodKey, list[Reading]]:
    by_pod = defaultdict(list)
    for reading in readings:
        by_pod[pod_of(reading.labels)].append(reading)
    return by_pod
