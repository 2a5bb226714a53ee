"""Pools and orders under one operator, with the base install, which has no right to evict."""

import time

import pytest

from gpuledger.model.values import rfc3339
from gpuledger.sandbox import lifecycle
from tests.support.builders import node, pod, quota
from tests.support.pools import AT_ONCE, change, condition, leaving, run, share, told, with_intent
from tests.support.queue import gpuledger, wait_conditions, wait_queued, wait_status
from tests.support.waiting import consistently, eventually


@pytest.fixture(scope="module", autouse=True)
def operator(module_cluster):
    module_cluster.create(node("big", gpus=16))
    return module_cluster.start_operator()


def test_idle_gpus_are_lent_and_freed_ones_are_kept_for_a_guarantee(cluster):
    share(cluster, 4, {"vision": 1, "speech": 2})
    cluster.create(*(pod(f"v{i}", project="vision") for i in range(5)))
    wait_status(cluster, "vision", usedGpus=4, guaranteedGpus=1, borrowedGpus=3, queuedPods=1)
    wait_status(cluster, "main", usedGpus=4, guaranteedGpus=3, borrowedGpus=3)

    cluster.create(pod("owed", 2, project="speech"))
    wait_queued(cluster, "owed")
    cluster.run_to_end("v0")
    eventually(lambda: f"{cluster.namespace}/owed, within its team's" in condition(cluster, "main", "Reserving"))
    assert cluster.held() == {"v4", "owed"}
    cluster.run_to_end("v1")
    eventually(cluster.held, {"v4"})
    wait_status(cluster, "speech", usedGpus=2, guaranteedGpus=2, borrowedGpus=0)
    wait_status(cluster, "main", usedGpus=4, borrowedGpus=1, conditions=[])
    assert told(cluster, "Borrowed") == [], "nothing can be evicted from this pool, so nobody is warned"


def test_an_override_ends_by_itself(cluster):
    def for_seconds(seconds):
        return [{"limit": 2, "until": rfc3339(time.time() + seconds)}]

    cluster.create(quota("cap", 1, overrides=for_seconds(3600)))
    cluster.create(*(pod(name) for name in "abc"))
    wait_status(cluster, "cap", limitGpus=2, usedGpus=2)
    change(cluster, "cap", overrides=for_seconds(4))
    wait_status(cluster, "cap", limitGpus=1, usedGpus=2, observedGeneration=2)
    cluster.run_to_end("a")
    wait_status(cluster, "cap", usedGpus=1, queuedPods=1)
    wait_queued(cluster, "c", "limit of 1")


def test_mistakes_in_a_pool_show_as_conditions_until_they_are_mended(cluster):
    share(cluster, 4, {"vision": 4, "speech": 4})
    cluster.create(quota("typo", 4, match={"project": "vision"}, pool="mian"))
    wait_conditions(cluster, "typo", "PoolMissing")
    wait_conditions(cluster, "main", "GuaranteesExceedPool")
    wait_status(cluster, "vision", guaranteedGpus=2)

    change(cluster, "typo", pool="main")
    change(cluster, "speech", guaranteed=0)
    for name in ("typo", "vision"):
        wait_conditions(cluster, name, "MembersOverlap")
    wait_status(cluster, "main", guaranteedGpus=4, conditions=[])


def test_without_the_right_to_evict_a_quota_says_so_and_touches_no_pod(cluster, operator):
    share(cluster, 1, {"speech": 1}, reclaim=AT_ONCE, timeouts={"run": "1s"})
    wait_conditions(cluster, "main", "CannotEvict")
    run(cluster, pod("borrower"))
    cluster.create(pod("owed", project="speech"))
    wait_queued(cluster, "owed")
    consistently(lambda: leaving(cluster) | with_intent(cluster), set(), seconds=4)
    assert operator.metric("gpuledger_errors_total", part="evict") == 0


def test_a_holder_that_cannot_start_is_named_though_no_time_out_is_set(cluster):
    cluster.create(quota("cap", 2), pod("mistyped"), pod("pulling"))
    lifecycle.pull(cluster.api, cluster.wait_bound("pulling"))
    stuck = lifecycle.pull(cluster.api, cluster.wait_bound("mistyped"), "ImagePullBackOff")
    message = f"Pods that do not start hold 1 GPU: {cluster.namespace}/mistyped (ImagePullBackOff)."
    eventually(lambda: condition(cluster, "cap", "NotStarting"), message)
    lifecycle.start(cluster.api, stuck)
    wait_conditions(cluster, "cap")


def test_a_new_order_and_a_bump_change_who_is_next_and_rewrite_no_other_pod(cluster):
    share(cluster, 2, {"vision": 2})
    run(cluster, *(pod(name, project="vision", user="ann") for name in ("first", "second")))
    waiting = {"ann-1": "ann", "ann-2": "ann", "ann-3": "ann", "bob-1": "bob"}
    cluster.create(*(pod(name, project="vision", user=user) for name, user in waiting.items()))
    for name in waiting:
        wait_queued(cluster, name)

    def versions():
        return [cluster.pod(name)["metadata"]["resourceVersion"] for name in ("ann-1", "ann-2")]

    before = versions()
    change(cluster, "vision", order="FairShare")
    wait_status(cluster, "vision", observedGeneration=2)
    lifecycle.finish(cluster.api, cluster.pod("first"))
    eventually(cluster.held, {"ann-1", "ann-2", "ann-3"})
    gpuledger(cluster, "bump", "ann-3", "-n", cluster.namespace, "--reason", "A deadline.")
    lifecycle.finish(cluster.api, cluster.pod("second"))
    eventually(cluster.held, {"ann-1", "ann-2"})
    consistently(versions, before, seconds=2)
