"""Evictions when the leader changes, dies or cannot see."""

from itertools import count

import pytest

from gpuledger.controller.evict.evictor import TIMELY_SECONDS
from gpuledger.sandbox import lifecycle
from tests.support.builders import group, node, pod, quota
from tests.support.ledger import wait_row
from tests.support.pools import (
    AT_ONCE,
    change,
    condition,
    evictions_on_record,
    leaving,
    let_victims_exit,
    outlast_a_round,
    run,
    share,
    told,
    with_intent,
)
from tests.support.proxy import Proxy, is_eviction
from tests.support.queue import gpuledger, leads, wait_queued, wait_status
from tests.support.waiting import consistently, eventually


@pytest.fixture(scope="module", autouse=True)
def _a_node_and_the_right_to_evict(module_may_evict, module_cluster):
    module_cluster.create(node("big", gpus=16))


@pytest.fixture
def proxy(plane):
    with Proxy(plane) as proxy:
        yield proxy


def kill_at(proxy, operator, path):
    """As it asks to evict a pod with this in its path. The request never arrives."""

    def answer(request, body):
        if is_eviction(request, body) and path in request.path:
            operator.kill()
            return 503
        return None

    proxy.answer = answer


def test_a_new_leader_finishes_a_broken_group_spares_an_intact_one_and_takes_no_more(proxy, cluster, database_url):
    first = cluster.start_operator(kubeconfig=proxy.kubeconfig(), database_url=database_url)
    share(cluster, 5, {"speech": 5}, reclaim=AT_ONCE)
    run(cluster, *(pod(f"old-{i}", labels=group("old", 2)) for i in range(2)))
    run(cluster, *(pod(f"young-{i}", labels=group("young", 3)) for i in range(3)))
    young = [f"young-{i}" for i in range(3)]
    proxy.mangle = lambda request, body: kill_at(proxy, first, "young") if is_eviction(request, body) else None
    cluster.create(pod("owed", 3, project="speech"))
    eventually(lambda: first.exit_code is not None)
    assert (len(leaving(cluster)), with_intent(cluster)) == (1, set(young))
    let_victims_exit(cluster)  # Nothing but the intent now tells that the group is broken.

    cluster.reset_operators()
    proxy.answer = proxy.mangle = lambda request, body: None
    second = cluster.start_operator(kubeconfig=proxy.kubeconfig(), database_url=database_url)
    eventually(lambda: evictions_on_record(cluster, database_url), [(name, "Reclaimed") for name in young])
    outlast_a_round(cluster)
    assert with_intent(cluster) == leaving(cluster) < set(young)
    let_victims_exit(cluster)
    cluster.wait_bound("owed")

    kill_at(proxy, second, "old")
    given_up = cluster.create(pod("given-up", project="speech"))
    eventually(lambda: second.exit_code is not None)
    assert with_intent(cluster) == {"old-0", "old-1"}
    cluster.remove(given_up)
    cluster.reset_operators()
    cluster.start_operator()
    eventually(lambda: with_intent(cluster), set())
    assert leaving(cluster) == set()


def test_a_leader_frozen_before_an_eviction_and_deposed_never_sends_it(proxy, cluster, database_url):
    frozen = cluster.start_operator(kubeconfig=proxy.kubeconfig())
    eventually(lambda: leads(frozen))
    # It only reports, so the eviction stays due, and nothing but the lost lease holds the woken replica back.
    successor = cluster.start_operator("--eviction=dry-run", database_url=database_url)
    share(cluster, 2, {"speech": 2}, reclaim=AT_ONCE)
    run(cluster, pod("spared"), pod("cancelled"))
    written = count(1)
    proxy.mangle = lambda request, body: frozen.freeze() if b"Reclaimed" in body and next(written) == 2 else None
    cluster.create(pod("owed", 2, project="speech"))
    eventually(lambda: with_intent(cluster), {"spared", "cancelled"})
    cancelled = cluster.pod("cancelled")
    cluster.kubectl("delete", "pod", "cancelled", "--wait=false")
    let_victims_exit(cluster)

    eventually(lambda: leads(successor))
    eventually(lambda: with_intent(cluster), set())
    eventually(lambda: f"would evict {cluster.namespace}/spared." in condition(cluster, "main", "WouldEvict"))
    assert "--eviction dry-run" in " ".join(gpuledger(cluster, "why", "owed", "-n", cluster.namespace).split())
    frozen.thaw()
    eventually(lambda: frozen.metric("gpuledger_watch_age_seconds", resource="pods") < TIMELY_SECONDS)
    consistently(lambda: leaving(cluster) | with_intent(cluster), set(), seconds=3)
    eventually(lambda: [name for name, _ in told(cluster, "WouldEvict")], ["spared"])
    wait_row(database_url, cancelled, state="deleted", reason="Error")
    assert evictions_on_record(cluster, database_url) == []


def test_nothing_is_evicted_for_what_a_silent_watch_last_showed(proxy, cluster):
    cluster.start_operator(kubeconfig=proxy.kubeconfig())
    share(cluster, 2, {"speech": 1}, reclaim={"after": "1h"})
    run(cluster, pod("finishes"))
    run(cluster, pod("borrower"))
    cluster.create(pod("owed", project="speech"))
    wait_queued(cluster, "owed")

    proxy.mute.add("pods")
    lifecycle.finish(cluster.api, cluster.pod("finishes"))
    change(cluster, "main", reclaim=AT_ONCE)
    wait_status(cluster, "main", observedGeneration=2, queuedPods=1)
    consistently(lambda: leaving(cluster) | with_intent(cluster), set(), seconds=4)
    proxy.mute.clear()
    eventually(cluster.held, set())
    outlast_a_round(cluster)
    assert leaving(cluster) == set()


def test_the_rate_limit_holds_across_a_change_of_leader(cluster):
    cluster.start_operator("--evictions-per-minute=2")
    cluster.create(quota("cap", 4, timeouts={"run": "1s"}))
    run(cluster, *(pod(name) for name in "abcd"))
    eventually(lambda: len(leaving(cluster)), 2)
    cluster.reset_operators()
    cluster.start_operator("--evictions-per-minute=3")
    eventually(lambda: len(leaving(cluster)), 3)
    consistently(lambda: len(leaving(cluster)), 3, seconds=3)
