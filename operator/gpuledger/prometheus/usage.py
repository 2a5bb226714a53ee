"""What tasks really used, from dcgm-exporter's and cAdvisor's series. No sample is None, never 0."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from statistics import fmean
from typing import NamedTuple, Protocol

from gpuledger.prometheus.client import PARALLEL_QUERIES, Prometheus, Sample
from gpuledger.prometheus.cpu import cpu_terms, mean_cores
from gpuledger.prometheus.ownership import Subject, own_samples
from gpuledger.prometheus.series import (
    CPU_SECONDS,
    GPU_METRICS,
    HOST_LABELS,
    PERCENT_METRICS,
    PODS_A_QUERY,
    REPLICA_LABEL,
    RSS,
    SPELLINGS,
    TAG,
    UID_LABEL,
    Card,
    Metric,
    PodKey,
    any_of,
    card_of,
    host_of,
    is_false_zero,
    is_of_a_gpu,
    matching_pods,
    pod_of,
    tagged,
)

LIVE_SECONDS = 300
_METRICS = GPU_METRICS | {RSS: Metric("rss", "max_over_time")}
_COUNT = "count of "
_HOST = "host"
_MEANS = ("busy", "active")
_OF_COPIES = (UID_LABEL, "dra_claim_name")
"""The exporter reports a card for more than one pod only in series with one of these, or with REPLICA_LABEL."""


class Task(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def namespace(self) -> str | None: ...
    @property
    def pod_name(self) -> str | None: ...
    @property
    def node_name(self) -> str | None: ...
    @property
    def gpus(self) -> int | None: ...
    @property
    def shares_cards(self) -> bool | None: ...
    @property
    def started_at(self) -> datetime | None: ...


class Usage(NamedTuple):
    gpu_utilisation_percent: float | None = None
    peak_gpu_memory_bytes: int | None = None
    """On its fullest GPU."""
    mean_cpu_cores: float | None = None
    peak_rss_bytes: int | None = None


def subject_of(task: Task) -> Subject:
    pod = (task.namespace or "", task.pod_name or "")
    return Subject(task.id, pod, task.node_name, task.gpus or 0, bool(task.shares_cards))


def measure(
    prometheus: Prometheus, subject: Subject, since: float, until: float, namesakes: Iterable[Subject] = ()
) -> Usage:
    """Names are reused, so the times must be the pod's own."""
    return _measure(prometheus, [subject], since, until, _by_name(namesakes)).get(subject.uid, Usage())


def usage_so_far(prometheus: Prometheus, running: Iterable[Task], now: float) -> dict[str, Usage]:
    """Since each task's start, by id. Raises PrometheusError."""
    starts = _starts(running)
    if starts:
        prometheus.check_it_answers(now)
    named = _by_name(starts)
    with ThreadPoolExecutor(PARALLEL_QUERIES) as pool:
        measured = pool.map(lambda each: measure(prometheus, each, starts[each], now, named[each.pod]), starts)
        return {subject.uid: usage for subject, usage in zip(starts, measured, strict=True)}


def live_usage(prometheus: Prometheus, running: Iterable[Task], now: float) -> dict[str, Usage]:
    """Over the last five minutes, by task id. A task with no sample is left out. Raises PrometheusError."""
    starts, batches = _starts(running), defaultdict(list)
    for subject, started_at in starts.items():
        age = min(now - started_at, LIVE_SECONDS)
        # Rounded down, so that young pods share queries and none sees an earlier pod of its name.
        batches[age // 60 * 60 or age // 5 * 5].append(subject)
    named, found = _by_name(starts), dict[str, Usage]()
    for seconds, subjects in batches.items():
        for start in range(0, len(subjects), PODS_A_QUERY):
            found |= _measure(prometheus, subjects[start : start + PODS_A_QUERY], now - seconds, now, named)
    return found


def _starts(tasks: Iterable[Task]) -> dict[Subject, float]:
    return {subject_of(task): task.started_at.timestamp() for task in tasks if task.namespace and task.started_at}


def _by_name(subjects: Iterable[Subject]) -> defaultdict[PodKey, list[Subject]]:
    named = defaultdict(list)
    for subject in subjects:
        named[subject.pod].append(subject)
    return named


def _measure(
    prometheus: Prometheus,
    subjects: Sequence[Subject],
    since: float,
    until: float,
    named: defaultdict[PodKey, list[Subject]],
) -> dict[str, Usage]:
    if (seconds := int(until - since)) < 1:
        return {}
    samples, hosts = defaultdict(list), set()
    for sample in prometheus.query(" or ".join(_terms(prometheus, subjects, seconds)), until):
        if sample.labels[TAG] == _HOST:
            hosts.add(host_of(sample.labels) or "")
        else:
            samples[pod_of(sample.labels)].append(sample)
    own = {
        each: own_samples(each, samples[each.pod], [other for other in named[each.pod] if other != each], hosts)
        for each in subjects
    }
    shared = _shared_cards(prometheus, [each for found in own.values() for each in found], seconds, until)
    for subject, found in own.items():
        if subject.shares_cards or any(REPLICA_LABEL in of or (pod_of(of), card_of(of)) in shared for of, _ in found):
            own[subject] = [each for each in found if not is_of_a_gpu(each.labels)]
    return {subject.uid: _summary(found) for subject, found in own.items() if found}


def _terms(prometheus: Prometheus, subjects: Sequence[Subject], seconds: int) -> Iterator[str]:
    spellings = [matching_pods((each.pod for each in subjects), spelling) for spelling in SPELLINGS]
    # The empty container and POD are the pod's total and its sandbox.
    containers = f'{spellings[-1]},container!="",container!="POD"'
    for metric, labels in [*((metric, each) for metric in GPU_METRICS for each in spellings), (RSS, containers)]:
        window = f"{prometheus.selector(metric, labels)}[{seconds}s]"
        yield tagged(f"{_METRICS[metric].function}({window})", metric)
        if metric in PERCENT_METRICS:
            yield tagged(f"count_over_time({window})", _COUNT + metric)
    yield from cpu_terms(prometheus.selector(CPU_SECONDS, containers), seconds)
    if nodes := [each.node for each in subjects if each.node]:
        for label in HOST_LABELS:
            on_them = (prometheus.selector(metric, f"{label}=~{any_of(nodes)}") for metric in PERCENT_METRICS)
            yield tagged(f"count by ({label}) ({' or '.join(on_them)})", _HOST)


def _shared_cards(
    prometheus: Prometheus, samples: Iterable[Sample], seconds: int, until: float
) -> set[tuple[PodKey, Card]]:
    """Each pod with a card that was also reported for another pod, or for itself, at least half as often.

    That is how a shared claim looks, and KUBERNETES_VIRTUAL_GPUS, whose reading for a pod can be a false 0.
    """
    if not (uuids := [of["UUID"] for of, _ in samples if "UUID" in of and any(map(of.get, _OF_COPIES))]):
        return set()
    windows = {name: f"{prometheus.selector(name, f'UUID=~{any_of(uuids)}')}[{seconds}s]" for name in PERCENT_METRICS}
    counts: defaultdict[Card, Counter[PodKey]] = defaultdict(Counter)
    query = " or ".join(tagged(f"count_over_time({window})", name) for name, window in windows.items())
    for labels, count in prometheus.query(query, until):
        counts[card_of(labels)] |= Counter({pod_of(labels): int(count)})
    return {(pod, card) for card, of in counts.items() for pod in of if of.total() - of[pod] >= of[pod] / 2}


def _summary(samples: Sequence[Sample]) -> Usage:
    """A card or container counts once, though a second scrape job or a restarted exporter gives it more series."""
    by_labels = {frozenset(labels.items()): value for labels, value in samples}
    series: defaultdict[tuple[str, tuple[str, str]], list[tuple[float, float]]] = defaultdict(list)
    for labels, value in samples:
        if not (metric := _METRICS.get(labels[TAG])) or not metric.is_reading(value):
            continue
        if metric.measure == "rss":
            source = (labels["container"], "")
        else:
            source = card_of(labels)
            if is_false_zero(metric.measure, source):
                continue
        count = by_labels.get(frozenset((labels | {TAG: _COUNT + labels[TAG]}).items()), 1)
        series[metric.measure, source].append((value * metric.scale, count))
    found: defaultdict[str, dict[tuple[str, str], float]] = defaultdict(dict)
    for (name, source), parts in series.items():
        values, counts = zip(*parts, strict=True)
        found[name][source] = fmean(values, counts) if name in _MEANS else max(values)
    gpus = found["active"] | found["busy"]
    return Usage(
        gpu_utilisation_percent=min(fmean(gpus.values()), 100) if gpus else None,
        peak_gpu_memory_bytes=round(max(found["memory"].values())) if found["memory"] else None,
        mean_cpu_cores=mean_cores(samples),
        peak_rss_bytes=round(sum(found["rss"].values())) if found["rss"] else None,
    )
