"""A pod's mean CPU over the time that samples cover. `rate` would count the rest of its window as no use."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpuledger.prometheus.client import Sample
from gpuledger.prometheus.series import TAG, tagged

STEPS = 300
SHORTEST_STEP_MS = 250
SCRAPES_APART_SECONDS = 60
"""By this much the series of two containers that ran for the same time can differ."""
_PREFIX = "cpu "


class _Stretch(NamedTuple):
    since: float
    until: float
    cpu_seconds: float


def cpu_terms(counter: str, seconds: int) -> Iterator[str]:
    """All read the counter at the same steps, so the lowest and highest values are those of the first and last time."""
    steps = f"[{seconds}s:{max(seconds * 1000 // STEPS, SHORTEST_STEP_MS)}ms]"
    parts = {
        "low": f"min_over_time({counter}{steps})",
        "high": f"max_over_time({counter}{steps})",
        "first": f"min_over_time(timestamp({counter}){steps})",
        "last": f"max_over_time(timestamp({counter}){steps})",
        "resets": f"resets({counter}{steps})",
    }
    return (tagged(term, _PREFIX + name) for name, term in parts.items())


def mean_cores(samples: Iterable[Sample]) -> float | None:
    """A restart begins a series with a new `id`. A second scrape job only repeats one."""
    counters: defaultdict[tuple[str, str], defaultdict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for labels, value in samples:
        if labels[TAG].startswith(_PREFIX):
            counters[labels["container"], labels.get("id", "")][labels[TAG].removeprefix(_PREFIX)].append(value)
    containers = defaultdict(list)
    for (container, _), of in counters.items():
        if any(of["resets"]) or not (of["low"] and of["high"] and of["first"]):
            return None
        stretch = _Stretch(min(of["first"]), max(of["last"]), max(of["high"]) - min(of["low"]))
        if stretch.since < stretch.until:
            containers[container].append(stretch)
    if not (stretches := list(map(_joined, containers.values()))):
        return None
    whole = _joined(stretches)
    # A container that ran for only a part of the pod's time counts for that part.
    return sum(
        cpu_seconds / (until - since) * min(1, (until - since + SCRAPES_APART_SECONDS) / (whole.until - whole.since))
        for since, until, cpu_seconds in stretches
    )


def _joined(stretches: list[_Stretch]) -> _Stretch:
    starts, ends, amounts = zip(*stretches, strict=True)
    return _Stretch(min(starts), max(ends), sum(amounts))
