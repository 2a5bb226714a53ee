"""Watches that go silent, and a cluster that goes back in time."""

import pytest

from gpuledger.controller.watch.position import STALE_SECONDS
from gpuledger.controller.watch.quota_check import TRUSTED_SECONDS
from gpuledger.kube.api import QUOTAS
from gpuledger.sandbox import lifecycle
from tests.support.auditor import Auditor
from tests.support.builders import node, pod, quota
from tests.support.ledger import gaps, states, wait_row
from tests.support.proxy import Proxy
from tests.support.queue import leads, wait_queued, wait_status
from tests.support.waiting import consistently, eventually


@pytest.fixture
def proxy(plane):
    with Proxy(plane) as proxy:
        yield proxy


def test_a_quota_that_the_watch_has_not_brought_still_holds_the_pods_that_come_after_it(proxy, cluster):
    operator = cluster.start_operator(kubeconfig=proxy.kubeconfig())
    eventually(lambda: leads(operator))
    proxy.mute.add("gpuquotas")
    with Auditor(cluster.api, cluster.namespace) as auditor:
        cluster.create(quota("cap", 1), *(pod(name) for name in "abcd"))
        eventually(lambda: "has not brought GpuQuota cap" in operator.log())
        assert cluster.held() == set("abcd")
        proxy.mute.clear()
        wait_status(cluster, "cap", usedGpus=1, queuedPods=3)
        eventually(cluster.held, set("bcd"))
        auditor.catch_up()
    assert auditor.peak["total"] == 1


def test_a_lowered_limit_that_the_watch_has_not_brought_holds_old_pods_within_seconds(proxy, cluster):
    cluster.start_operator(kubeconfig=proxy.kubeconfig())
    cluster.create(node("n"), quota("cap", 1), pod("a"), pod("b"))
    cluster.wait_bound("a")
    wait_queued(cluster, "b")
    proxy.mute.add("gpuquotas")
    cluster.api.patch(f"{QUOTAS}/cap", {"spec": {"limit": 0}})
    consistently(cluster.held, {"b"}, seconds=TRUSTED_SECONDS)
    cluster.run_to_end("a")
    consistently(cluster.held, {"b"}, seconds=2)
    proxy.mute.clear()
    wait_queued(cluster, "b", "limit of 0")


def test_a_replica_with_a_stale_view_releases_nothing_and_leaves_the_lease_to_another(proxy, cluster):
    blind = cluster.start_operator(kubeconfig=proxy.kubeconfig())
    eventually(lambda: leads(blind))
    standby = cluster.start_operator()
    proxy.mute |= {"nodes"}
    eventually(lambda: blind.metric("gpuledger_watch_age_seconds", resource="nodes") > STALE_SECONDS)
    assert blind.metric("gpuledger_watch_age_seconds", resource="namespaces") < STALE_SECONDS
    cluster.create(pod("a"))
    eventually(cluster.held, set())
    assert [each.metric("gpuledger_releases_total") for each in (blind, standby)] == [0, 1]


def test_a_silent_watch_of_each_resource_is_replaced(proxy, cluster):
    cluster.start_operator(kubeconfig=proxy.kubeconfig())
    cluster.create(quota("share", "100%", match={"project": "vision"}), quota("none", 0, match={"project": "other"}))
    cluster.create(pod("a", project="other"))
    wait_queued(cluster, "a")
    for resource in ("nodes", "namespaces", "gpuquotas"):
        eventually(lambda resource=resource: proxy.silence_watches(resource))
    cluster.create(node("n"))
    cluster.kubectl("label", "namespace", cluster.namespace, "gpuledger.io/project=vision")
    cluster.api.patch(f"{QUOTAS}/share", {"spec": {"limit": "50%"}})
    wait_status(cluster, "share", limitGpus=4, usedGpus=1)


def test_after_etcd_is_restored_under_it_the_operator_counts_and_records_what_is_really_there(cluster, database_url):
    operator = cluster.start_operator(database_url=database_url)
    cluster.create(node("n"), quota("cap", 1), pod("a"), pod("b"))
    first = lifecycle.start(cluster.api, cluster.wait_bound("a"))
    wait_queued(cluster, "b")
    backup = cluster.plane.back_up_etcd()

    cluster.api.patch(f"{QUOTAS}/cap", {"spec": {"limit": 3}})
    undone = cluster.create(pod("undone"))
    for change in range(200):  # So that the restored cluster stays behind the operator for the rest of the test.
        cluster.api.patch(f"/api/v1/namespaces/{cluster.namespace}", {"metadata": {"annotations": {"n": str(change)}}})
    lifecycle.start(cluster.api, cluster.wait_bound("undone"))
    wait_row(database_url, undone, state="running")
    cluster.plane.restore_etcd(backup)

    eventually(lambda: "restored to an earlier state" in operator.log())
    cluster.create(pod("c"))
    wait_status(cluster, "cap", limitGpus=1, usedGpus=1, queuedPods=2)
    assert cluster.held() == {"b", "c"}
    lifecycle.finish(cluster.api, first)
    eventually(cluster.held, {"c"})
    eventually(
        lambda: states(database_url, cluster.namespace),
        {"a": "succeeded", "b": "starting", "c": "queued", "undone": "lost"},
    )
    assert gaps(database_url)
    assert operator.status("/healthz") == 200
