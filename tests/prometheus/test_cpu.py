"""A pod's mean CPU, from the ends of its containers' counters."""

import pytest

from gpuledger.prometheus.client import Sample
from gpuledger.prometheus.cpu import mean_cores
from gpuledger.prometheus.series import TAG


def counter(container, first, last, cores, id="a", resets=0):
    parts = {"first": first, "last": last, "low": cores * first, "high": cores * last, "resets": resets}
    return [Sample({TAG: f"cpu {part}", "container": container, "id": id}, value) for part, value in parts.items()]


CASES = {
    "no sample": ([], None),
    "one sample": (counter("main", 5, 5, 2), None),
    "a reset": (counter("main", 0, 99, 2, resets=1), None),
    "two scrape jobs": (counter("main", 0, 60, 2) + counter("main", 30, 90, 2), 2),
    "a restart": (counter("main", 0, 100, 3) + counter("main", 100, 400, 1, id="b"), 1.5),
    "scraped at other times": (counter("main", 0, 30, 2) + counter("proxy", 15, 45, 1), 3),
    "a container that ends early": (counter("main", 0, 6000, 2) + counter("loader", 0, 540, 4), 2.4),
}


@pytest.mark.parametrize(("samples", "cores"), CASES.values(), ids=CASES)
def test_the_mean_is_over_the_time_that_is_covered(samples, cores):
    assert mean_cores(samples) == (cores and pytest.approx(cores))
