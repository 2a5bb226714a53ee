"""What the queue takes from the ledger, and what the ledger is told of the queue."""

import time

import pytest

from gpuledger.kube.api import QUOTAS
from gpuledger.model.quotas.quota import Budget
from tests.support.builders import node, pod, quota
from tests.support.ledger import query, wait_row
from tests.support.pools import change, run
from tests.support.queue import wait_queued, wait_status
from tests.support.waiting import eventually


@pytest.fixture(scope="module", autouse=True)
def url(module_cluster, module_database_url):
    module_cluster.create(node("big", gpus=64))
    module_cluster.start_operator("--reserve-after=0s", database_url=module_database_url)
    return module_database_url


def used(cluster, name):
    return cluster.quota(name).get("status", {}).get("budgetUsedGpuHours") or 0


def test_a_budget_counts_its_whole_period_however_late_it_comes(cluster, url):
    mine = {"namespaces": [cluster.namespace], "selector": {"matchLabels": {"tier": "x"}}}
    run(cluster, pod("past", 8, labels={"tier": "x"}), pod("unmatched", 8), pod("running", 2, labels={"tier": "x"}))
    for name in ("past", "unmatched"):
        cluster.run_to_end(name)
        cluster.remove(ended := cluster.pod(name))
        wait_row(url, ended, state="succeeded")
    # As if they had begun last month.
    began_at, _ = Budget(1).period_around(time.time())
    earlier = "UPDATE gpuledger.task_rows SET scheduled_at = to_timestamp(%s) WHERE namespace = %s AND gpus = 8"
    query(url, earlier, began_at - 86_400, cluster.namespace)
    expected = pytest.approx(8 * (time.time() - began_at) / 3600, abs=0.2)

    cluster.create(quota("team", 64, match=mine))
    change(cluster, "team", budget={"gpuHours": 0.001})
    eventually(lambda: used(cluster, "team") == expected)
    cluster.api.delete(f"{QUOTAS}/team")
    cluster.create(quota("team", 64, match=mine, budget={"gpuHours": 0.001}))
    eventually(lambda: used(cluster, "team") == expected)
    cluster.create(pod("next", labels={"tier": "x"}))
    wait_queued(cluster, "next", "the budget of 0.001 GPU-hours")


def test_a_row_follows_the_reason_of_a_wait_though_the_pod_is_not_written_to(cluster, url):
    cluster.create(quota("cap", 2, match={"namespaces": [cluster.namespace]}))
    run(cluster, pod("a"), pod("b"))
    cluster.create(pod("large", 2), pod("small", annotations={"gpuledger.io/run": "7"}))
    small = wait_queued(cluster, "small")
    wait_row(url, small, wait_reason="full")
    cluster.run_to_end("a")
    wait_status(cluster, "cap", usedGpus=1, queuedPods=2)
    wait_row(url, small, wait_reason="reserved", annotations={"gpuledger.io/run": "7"})
    assert cluster.pod("small")["metadata"]["resourceVersion"] == small["metadata"]["resourceVersion"]
    cluster.remove(small)
    wait_row(url, small, state="deleted", wait_reason="reserved")
