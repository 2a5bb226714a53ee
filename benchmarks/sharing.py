"""Replays Microsoft's ITP trace: what sharing gains, and how the simulator's time grows.

The trace is from "ElasticFlow: An Elastic Serverless Training Platform for Distributed Deep Learning" (ASPLOS 2023),
and is no part of this project. TRACE names a folder with its files, cluster01.csv to cluster10.csv.
"""

import csv
import math
import os
import time
from collections import defaultdict
from pathlib import Path

from gpuledger.model.quotas.quota import Limit, Match, Quota, Reclaim
from gpuledger.planning.figures import figures_of
from gpuledger.planning.fleet import read_fleet
from gpuledger.planning.outcomes import simulated
from gpuledger.planning.replay import Policy
from gpuledger.planning.suggestions import Adviser, Options
from gpuledger.planning.traces import read_trace, trace_sheet

HOUR = 3600
MONTH = 30 * 86400
# Worked out for this trace by a model that shares no code with gpuledger.
REFERENCE_HOURS = {"caps, mean": "17.60", "caps, p95": "98.1", "one limit, mean": "0.07", "one limit, p95": "0.0"}
NODE_GPUS = 8
SIZES = ("all jobs", "under 8 GPUs", "8 GPUs", "groups")
# The same model's mean waits in hours, with the shares lent on nodes of 8, by the size of the job.
REFERENCE_ON_NODES = {"packed": (0.040, 0.023, 0.189, 0.085), "spread": (0.505, 0.242, 2.617, 2.246)}


def sharing(results):
    if not (files := trace_files()):
        return
    jobs = read_jobs(files)
    shares = shares_of(jobs)
    print(f"{len(jobs):,} jobs of Microsoft's ITP trace. Shares: {', '.join(map(str, shares.values()))}")
    workload = read_trace(trace_sheet(as_trace(jobs)))
    _on_one_node(results, workload, shares)
    workload = workload._replace(nodes=read_fleet(f"{sum(shares.values()) // NODE_GPUS}x{NODE_GPUS}"))
    _on_nodes(results, workload, shares)
    _second_month(results, workload, shares)
    del workload
    _growth(results, jobs, shares)


def trace_files():
    if not (folder := os.environ.get("TRACE")):
        print("Skipped: this part needs TRACE=DIR, with the files that docs/reference/replay.md names.")
        return []
    if not (files := sorted(Path(folder).glob("cluster*.csv"))):
        raise FileNotFoundError(f"{folder} has no file such as cluster01.csv")
    return files


def read_jobs(files):
    jobs = []
    for file in files:
        with file.open(newline="") as lines:
            for row in csv.DictReader(lines):
                jobs.append((int(row["submission_time"]), int(row["duration"]), int(row["num_gpu"]), file.stem))
    return sorted(jobs, key=lambda job: job[0])


def shares_of(jobs):
    """Each cluster is a team. Its share is 1.4 times its mean demand, rounded up to 8, and at least its largest job."""
    gpu_seconds, largest = defaultdict(int), defaultdict(int)
    for _, seconds, gpus, team in jobs:
        gpu_seconds[team] += gpus * seconds
        largest[team] = max(largest[team], gpus)
    length = jobs[-1][0] - jobs[0][0]
    return {team: max(8 * math.ceil(1.4 * gpu_seconds[team] / length / 8), largest[team]) for team in sorted(largest)}


def as_trace(jobs, times=1):
    """Repeated end to end, so that the load stays the same."""
    length = jobs[-1][0] + 1
    rows = (f"{at + n * length},{seconds},{gpus},{team}\n" for n in range(times) for at, seconds, gpus, team in jobs)
    return f"submitted_at,duration_seconds,gpus,project\n{''.join(rows)}".encode()


def caps(shares):
    return Policy([Quota(team, Limit(share), Match(team)) for team, share in shares.items()])


def one_limit(shares):
    return Policy([Quota("all", Limit(sum(shares.values())))])


def lending(shares, reclaim=None):
    whole = Limit(sum(shares.values()))
    members = [Quota(team, whole, Match(team), pool="main", guaranteed=Limit(share)) for team, share in shares.items()]
    return Policy([Quota("main", whole, reclaim=reclaim), *members])


def _figures(workload, policy):
    return simulated("", workload, policy).figures


def _on_one_node(results, workload, shares):
    capped, shared = (_figures(workload, policy) for policy in (caps(shares), one_limit(shares)))
    waits = [wait for each in (capped, shared) for wait in (each.total.mean_wait_seconds, each.total.p95_wait_seconds)]
    for (name, reference), seconds in zip(REFERENCE_HOURS.items(), waits, strict=True):
        results.amount(f"On one large node, the wait under {name}", seconds / HOUR, "h")
        rounded = round(seconds / HOUR, len(reference.partition(".")[2]))
        difference = abs(rounded - float(reference)) / (max(rounded, float(reference)) or 1)
        results.amount(f"  its difference from {reference} h, to that many decimals", 100 * difference, "%", at_most=2)


def _size_of(task):
    return SIZES[1 + (task.request.gpus >= NODE_GPUS) + (task.request.gpus > NODE_GPUS)]


def _by_size(results, name, workload, policy):
    outcome = simulated("", workload, policy)
    lines = {SIZES[0]: outcome.figures.total, **figures_of(outcome.attempts, _size_of).lines}
    for size, reference in zip(SIZES, REFERENCE_ON_NODES[name], strict=True):
        title = f"Mean wait of {size}, lent and {name}, against a separate model"
        results.ratio(title, lines[size].mean_wait_seconds / HOUR, reference, "h")
    return outcome.figures


def _on_nodes(results, workload, shares):
    _by_size(results, "spread", workload, lending(shares)._replace(spread=True))
    lent = _by_size(results, "packed", workload, lending(shares))
    capped, reclaimed = (_figures(workload, policy) for policy in (caps(shares), lending(shares, Reclaim(600))))
    results.amount("On nodes, the p95 wait under caps", capped.total.p95_wait_seconds / HOUR, "h")
    _compare(results, "lending", capped, lent, at_least=100, worse_at_most=0)
    _compare(results, "lending with reclaim after 10m", capped, reclaimed)
    results.amount("  its evictions", reclaimed.total.evictions, "jobs")
    results.amount("  its lost work", 100 * reclaimed.total.lost_gpu_hours / lent.total.gpu_hours, "% of GPU-hours")


def _compare(results, name, capped, other, *, at_least=None, worse_at_most=None):
    waits = (each.total.mean_wait_seconds / 60 for each in (capped, other))
    results.ratio(f"Mean wait under caps, against {name}", *waits, "min", at_least=at_least)
    results.amount("  its p95 wait", other.total.p95_wait_seconds, "s")
    worse = [
        team
        for team, line in other.lines.items()
        if line.mean_wait_seconds > capped.lines[team].mean_wait_seconds
        or line.p95_wait_seconds > capped.lines[team].p95_wait_seconds
        or line.never_started > capped.lines[team].never_started
    ]
    results.amount("  teams with a longer mean or p95 wait than under their cap", len(worse), "", at_most=worse_at_most)


def _second_month(results, workload, shares):
    first, second = (
        workload._replace(tasks=[task for task in workload.tasks if (task.arrives_at >= MONTH) == later])
        for later in (False, True)
    )
    suggestion = Adviser(first, Options("main")).for_gpus(sum(shares.values()))
    print(f"Guarantees suggested from the first month: {', '.join(map(str, suggestion.guarantees.values()))}")
    capped = _figures(second, caps(shares))
    _compare(results, "that suggestion, in month 2", capped, _figures(second, suggestion.policy))
    _compare(results, "lending by hindsight, in month 2", capped, _figures(second, lending(shares)))


def _growth(results, jobs, shares):
    """From the bytes of a trace to the figures and notes, as `gpuledger simulate` does it."""

    def seconds(times):
        data, started_at = as_trace(jobs, times), time.process_time()
        simulated("", read_trace(trace_sheet(data)), lending(shares))
        return time.process_time() - started_at

    before, long, after = map(seconds, (1, 10, 1))
    results.ratio("Ten times the jobs under lending, against once", long, (before + after) / 2, "s", at_most=12)
