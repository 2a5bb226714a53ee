"""This checkout beside the last release, in one run: the operator's handoff and memory, and a replay's time."""

import resource
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from benchmarks.backlogs import SAMPLES, over_many_quotas
from benchmarks.handoff import TURNS, handoffs
from benchmarks.results import in_turns, median_ms, p95_ms
from benchmarks.rig import peak_mib
from benchmarks.sharing import as_trace, read_jobs, shares_of, trace_files
from tests.support.builders import quota
from tests.upgrade.releases import CHECKOUT, RELEASES, Release, unpack

LAST = list(RELEASES)[-1]
NOISE = 1.1


def last_operator(results):
    with _both() as releases, over_many_quotas(releases[0]) as ours, over_many_quotas(releases[1]) as theirs:
        seconds = [], []
        for _ in range(TURNS):
            for (cluster, *_), samples in zip((ours, theirs), seconds, strict=True):
                samples += handoffs(cluster, lambda count: count < SAMPLES // TURNS)
        peaks = (peak_mib(operator.pid) for _, operator, _ in (ours, theirs))
        results.ratio(f"Peak memory, to {LAST}", *peaks, "MiB", at_most=NOISE)
        results.ratio(f"Handoff, to {LAST}, median", *map(median_ms, seconds), "ms", at_most=NOISE)
        results.ratio(f"Handoff, to {LAST}, p95", *map(p95_ms, seconds), "ms")


def last_simulator(results):
    if not (files := trace_files()):
        return
    shares = shares_of(jobs := read_jobs(files))
    gpus = sum(shares.values())
    caps = [quota(team, share, match={"project": team}) for team, share in shares.items()]
    members = [quota(team, gpus, match={"project": team}, pool="main", guaranteed=n) for team, n in shares.items()]
    with _both() as releases:
        trace, proposed = releases[1].root / "trace.csv", releases[1].root / "quotas.yaml"
        trace.write_bytes(as_trace(jobs))
        for name, quotas in {"caps": caps, "lending": [quota("main", gpus), *members]}.items():
            proposed.write_text(yaml.safe_dump_all(quotas))
            runs = (partial(_cpu_seconds, each, "simulate", "-f", proposed, "--trace", trace) for each in releases)
            results.ratio(f"`simulate` under {name}, to {LAST}", *in_turns(*runs, rounds=1), "s", at_most=3)


@contextmanager
def _both():
    with TemporaryDirectory() as folder:
        yield Release(CHECKOUT), unpack(LAST, Path(folder))


def _cpu_seconds(release, *arguments):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    release.command(*arguments, env={})
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
