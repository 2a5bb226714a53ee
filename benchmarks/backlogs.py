"""Handoffs and memory with thousands of pods waiting, under each shape of quota."""

import os
import signal
import time
from contextlib import contextmanager
from statistics import median

from benchmarks.handoff import handoffs, handoffs_in_turns
from benchmarks.load import Workload
from benchmarks.results import median_ms, p95_ms
from benchmarks.rig import LIMIT, bare_copy, fill_queue, fresh_cluster, pages, peak_mib, wait_until_marks_rest
from benchmarks.size import sized
from benchmarks.states import MEMBERS, POOL_USERS, pool_quotas
from gpuledger.kube.api import QUOTAS
from tests.support.builders import node, quota
from tests.support.queue import leads
from tests.support.waiting import eventually
from tests.upgrade.releases import CHECKOUT, Release

SAMPLES = sized(200)
FEW, MANY = sized(1000), sized(10_000)
QUOTA_COUNT = sized(200)
MEMORY_MIB = 160
CURRENT = Release(CHECKOUT)


def depth(results):
    def cpu_ms_at_few():
        with _backlog(FEW, [quota("cap", LIMIT)]) as (_, _, cpu_ms):
            return cpu_ms

    with _backlog(FEW, [quota("cap", LIMIT)]) as (cluster, operator, first):
        _measure(results, f"{FEW:,} waiting", cluster, operator)
    # A small one is over in seconds, and says as much about that moment as about the operator. So two go on each side.
    few = [first, cpu_ms_at_few()]
    with _backlog(MANY, [quota("cap", LIMIT)]) as (cluster, operator, large):
        _measure(results, f"{MANY:,} waiting", cluster, operator)
        operator.terminate()
        cluster.reset_operators()
        _restart_and_take_over(results, cluster)
    few += [cpu_ms_at_few(), cpu_ms_at_few()]
    results.ratio(f"Operator CPU a pod, at {MANY:,} to at {FEW:,}", large, median(few), "ms", at_most=1.2)


def quotas(results):
    with over_many_quotas() as (cluster, operator, _):
        _measure(results, f"{MANY:,} over {QUOTA_COUNT} quotas", cluster, operator)


def over_many_quotas(release=CURRENT):
    each = [quota(f"team-{i}", LIMIT, match={"project": f"team-{i}"}) for i in range(QUOTA_COUNT)]
    return _backlog(MANY, each, holders=QUOTA_COUNT * LIMIT, release=release, projects=QUOTA_COUNT)


def users(results):
    with _backlog(MANY, [quota("cap", LIMIT, perUserLimit=1)], users=200, gated=True) as (cluster, operator, _):
        _measure(results, f"{MANY:,} of 200 users with limits", cluster, operator)


def pool(results):
    gpus, name = MEMBERS * LIMIT, f"{MANY:,} in a pool"
    shape = {"holders": gpus, "projects": MEMBERS, "users": POOL_USERS, "gated": True}
    with _backlog(MANY, pool_quotas(gpus), **shape) as (cluster, operator, _):
        wait_until_marks_rest(cluster)
        assert any(each["status"].get("borrowedGpus") for each in cluster.api.list(QUOTAS)), "nobody borrows"
        rewritten = _measure(results, name, cluster, operator)
        results.amount(f"Waiting pods rewritten as the order changed, {name}", rewritten, "pods", at_most=0)


def fleets(results):
    limits, seconds = [quota("cap", LIMIT)], {10: [], 1000: []}
    with _backlog(0, limits, nodes=10) as (small, _, _), _backlog(0, limits, nodes=1000) as (large, _, _):
        for _ in range(5):
            for cluster, samples in zip((small, large), seconds.values(), strict=True):
                samples += handoffs(cluster, lambda count: count < SAMPLES // 10)
    results.ratio(
        "Handoff on 1,000 nodes, to 10, median", *map(median_ms, reversed(seconds.values())), "ms", at_most=1.5
    )


@contextmanager
def _backlog(waiting, limits, holders=LIMIT, nodes=0, release=CURRENT, **shape):
    # Each sample uses up a pod, so the stated number is still waiting at the operator's last one.
    workload = Workload("team", waiting + SAMPLES + holders, **shape)
    with fresh_cluster(release.manifests) as cluster:
        cluster.nodes = [node(f"n{i}", gpus=200) for i in range(nodes or holders // 200 + 1)]
        cluster.create(*cluster.nodes, *limits)
        yield cluster, *fill_queue(cluster, workload, holders, env=release.env)


def _measure(results, name, cluster, operator):
    """Returns how many waiting pods were rewritten during its handoffs."""
    with bare_copy(cluster, cluster.nodes, marked=2 * SAMPLES) as bare:
        ours, floor, two_calls, rewritten = handoffs_in_turns(cluster, bare, SAMPLES)
    results.amount(f"Peak memory, {name}", peak_mib(operator.pid), "MiB", at_most=MEMORY_MIB)
    results.ratio(f"Handoff, {name}, median", median_ms(ours), median_ms(floor), "ms", at_most=1.5)
    results.ratio(f"Handoff, {name}, p95", p95_ms(ours), p95_ms(floor), "ms", at_most=3)
    results.ratio(f"Handoff, {name}, median to two calls", median_ms(ours), median_ms(two_calls), "ms", at_most=2)
    return rewritten


def _restart_and_take_over(results, cluster):
    started_at = time.perf_counter()
    for _ in pages(cluster):
        pass
    listed_at = time.perf_counter()
    leader = cluster.start_operator(database_url=cluster.url, wait=False)
    leader.wait_ready()
    listing, restart = listed_at - started_at, time.perf_counter() - listed_at
    results.ratio("Ready after a restart, to listing and parsing", restart, listing, "s", at_most=5)

    eventually(lambda: leads(leader))
    standby = cluster.start_operator(database_url=cluster.url)
    eventually(lambda: standby.metric("gpuledger_ledger_rows_pending"), 0, interval=0.5)
    (seconds,) = handoffs(cluster, lambda count: not count, begin=lambda: os.kill(leader.pid, signal.SIGTERM))
    eventually(lambda: standby.metric("gpuledger_releases_total"), 1, timeout=10)  # Not the old leader's last act.
    results.ratio("Takeover, from SIGTERM to a release, to listing and parsing", seconds, listing, "s")
    results.amount("Takeover, from SIGTERM to a release", seconds, "s", at_most=3)
    results.amount("Peak memory of a replica that listed them all", peak_mib(standby.pid), "MiB", at_most=MEMORY_MIB)
