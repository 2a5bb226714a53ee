"""Replays the busiest hours of the ITP trace on the real scheduler, with time compressed, with placement on and off."""

import os
import time
from pathlib import Path
from statistics import mean

from benchmarks.rig import fresh_cluster
from benchmarks.sharing import read_jobs
from gpuledger.kube.api import pod_path
from tests.support.builders import node, pod, quota

NODES, JOBS, SECONDS, LOAD = 24, 300, 100, 0.85
LONGEST = 0.3
"""Of `SECONDS`. A longer job is cut to this, or the slice would be mostly waiting for a few to end."""
TICK_SECONDS = 0.25


def packing(results):
    if not (folder := os.environ.get("TRACE")):
        print("Skipped: this part needs TRACE=DIR.")
        return
    jobs = busy_slice(read_jobs(sorted(Path(folder).glob("cluster*.csv"))))
    large = sum(gpus == 8 for _, _, gpus in jobs)
    print(f"{len(jobs)} jobs, {large} of them of 8 GPUs, on {NODES} nodes of 8 in {SECONDS} s, at a load of {LOAD}")
    packed = replay(jobs, "pack", "Fixed")
    for title, other in (
        ("by count", replay(jobs, "off", "Autoscaled")),
        ("with --placement off", replay(jobs, "off", "Fixed")),
    ):
        for name, unit, own, baseline in zip(FIGURES, ("s", "s", "GPUs"), packed, other, strict=True):
            results.ratio(f"{name}, to a release {title}", own, baseline or 1e-9, unit)


FIGURES = ("Mean wait of 8-GPU pods", "Mean wait of the others", "GPUs idle while pods wait")


def busy_slice(jobs):
    """The run of single-node jobs that asks for most GPUs, with 8-GPU jobs between a tenth and a third of them.

    Returns when each comes, how long it lasts and its GPUs. Durations are scaled together so as to give `LOAD`.
    """
    jobs = [job for job in jobs if job[2] <= 8]
    runs = (jobs[start : start + JOBS] for start in range(0, len(jobs) - JOBS, JOBS))
    mixed = (run for run in runs if JOBS / 10 <= sum(job[2] == 8 for job in run) <= JOBS / 3)
    run = max(mixed, key=lambda run: sum(job[2] for job in run) / (run[-1][0] - run[0][0] + 1))
    first, length, scale = run[0][0], run[-1][0] - run[0][0], 1.0
    for _ in range(50):
        lasting = [min(max(seconds * scale, 1), LONGEST * SECONDS) for _, seconds, _, _ in run]
        scale *= LOAD * 8 * NODES * SECONDS / sum(seconds * job[2] for seconds, job in zip(lasting, run, strict=True))
    return [((job[0] - first) * SECONDS / length, seconds, job[2]) for seconds, job in zip(lasting, run, strict=True)]


def replay(jobs, placement, nodes):
    """A pod waits until it is bound, and is deleted when its time is over."""
    with fresh_cluster() as cluster:
        cluster.create(*(node(f"n{index}") for index in range(NODES)), quota("all", 8 * NODES, nodes=nodes))
        cluster.start_operator(f"--placement={placement}", "--reserve-after=5s")
        created_at, bound_at, live, idle, began_at = {}, {}, set(), [], time.monotonic()
        while len(bound_at) < len(jobs):
            now = time.monotonic() - began_at
            for index in (index for index in range(len(created_at), len(jobs)) if jobs[index][0] <= now):
                cluster.create(pod(f"p{index}", jobs[index][2], container={"resources": _resources(jobs[index][2])}))
                created_at[index] = time.monotonic() - began_at
            bound = cluster.api.list(pod_path(cluster.namespace), fieldSelector="spec.nodeName!=")
            now = time.monotonic() - began_at
            for index in {int(each["metadata"]["name"][1:]) for each in bound} - bound_at.keys():
                bound_at[index] = now
                live.add(index)
            if any(now - created_at[index] > 1 for index in created_at.keys() - bound_at.keys()):
                idle.append(8 * NODES - sum(jobs[index][2] for index in live))
            for index in [index for index in live if now >= bound_at[index] + jobs[index][1]]:
                cluster.api.delete(pod_path(cluster.namespace, f"p{index}"), gracePeriodSeconds=0)
                live.remove(index)
            time.sleep(TICK_SECONDS)
    waits = {
        is_large: [bound_at[i] - created_at[i] for i, job in enumerate(jobs) if (job[2] == 8) == is_large]
        for is_large in (True, False)
    }
    return mean(waits[True]), mean(waits[False]), mean(idle or [0])


def _resources(gpus):
    return {"limits": {"nvidia.com/gpu": str(gpus)}, "requests": {"cpu": str(8 * gpus), "memory": f"{64 * gpus}Gi"}}
