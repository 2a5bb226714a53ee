"""Reclaim and time-outs, under one operator that has the right to evict."""

import json

import pytest

from gpuledger.model import names
from gpuledger.sandbox import lifecycle
from gpuledger.sandbox.client import object_path
from tests.support.builders import group, node, pod, quota
from tests.support.ledger import query, wait_row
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
from tests.support.queue import wait_queued, wait_status
from tests.support.third_party import ThirdParty
from tests.support.waiting import eventually

NEED = 'Its GPUs were lent, and team "speech" needs its guarantee in pool "main".'
GUARDED = {"guarded": "yes"}
RUN_AGAIN = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}


@pytest.fixture(scope="module")
def proxy(plane):
    with Proxy(plane) as proxy:
        yield proxy


@pytest.fixture(scope="module", autouse=True)
def operator(module_may_evict, proxy, module_cluster, module_database_url):
    module_cluster.create(node("big", gpus=64))
    return module_cluster.start_operator(database_url=module_database_url, kubeconfig=proxy.kubeconfig())


@pytest.fixture
def url(module_database_url):
    return module_database_url


def guard(cluster, *, keep, spare, **spec):
    """A disruption budget that keeps that many of the guarded pods, which leaves `spare` to evict."""
    spec |= {"selector": {"matchLabels": GUARDED}, "minAvailable": keep}
    metadata = {"name": "guard", "namespace": cluster.namespace}
    budget = cluster.create(
        {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": spec}
    )
    eventually(lambda: cluster.api.get(object_path(budget))["status"]["currentHealthy"], keep + spare)


def test_a_guarantee_takes_back_what_it_lacks_once_and_the_victim_is_told_and_recorded(cluster, operator, url):
    share(cluster, 4, {"vision": 1, "speech": 3}, reclaim={"after": "1s", "maxGrace": "45s"})
    run(cluster, pod("own", project="vision"))
    run(cluster, pod("old", project="vision"))
    graces = {"quick": 0, "slow": 3600}
    run(cluster, *(pod(name, project="vision", terminationGracePeriodSeconds=s) for name, s in graces.items()))
    eventually(lambda: [name for name, _ in told(cluster, "Borrowed")], ["old", "quick", "slow"])
    before = operator.metric("gpuledger_evictions_total", quota="main", reason="Reclaimed") or 0

    owed = cluster.create(pod("owed", 2, project="speech"))
    victims = ["quick", "slow"]
    eventually(lambda: leaving(cluster), set(victims))
    assert [cluster.pod(name)["metadata"]["deletionGracePeriodSeconds"] for name in victims] == [1, 45]
    outlast_a_round(cluster)
    assert (leaving(cluster), cluster.held()) == (set(victims), {"owed"})
    assert owed["metadata"]["uid"] in cluster.pod("slow")["metadata"]["annotations"]["gpuledger.io/charge"]

    cluster.create(pod("retry", project="vision"))
    let_victims_exit(cluster)
    eventually(cluster.held, {"retry"})
    eventually(lambda: told(cluster, "Reclaimed"), [(name, f"Evicted by gpuledger. {NEED}") for name in victims])
    eventually(lambda: evictions_on_record(cluster, url), [(name, "Reclaimed") for name in victims])
    signed = "SELECT actor, reason FROM gpuledger.actions WHERE starts_with(reason, %s)"
    assert query(url, signed, "Reclaimed") == [{"actor": "gpuledger", "reason": f"Reclaimed: {NEED}"}] * 2
    eventually(lambda: len(query(url, signed, "StartTimeout")), 1)  # The decoy, which was gone at once.
    assert operator.metric("gpuledger_evictions_total", quota="main", reason="Reclaimed") == before + 2


def test_past_a_disruption_budget_another_is_chosen_and_the_guarded_team_borrows_no_more(cluster, url):
    guarded = 20  # At one refusal a round, the first would be due again before the last was tried.
    share(cluster, guarded + 2, {"speech": 1}, reclaim=AT_ONCE)
    run(cluster, pod("old", project="maps"))
    run(cluster, pod("open", project="maps"))
    run(cluster, *(pod(f"guarded-{i}", project="vision", labels=GUARDED) for i in range(guarded)))
    guard(cluster, keep=guarded, spare=0)

    cluster.create(pod("owed", project="speech"))
    eventually(lambda: leaving(cluster), {"open"})
    assert with_intent(cluster) == {"open"}
    let_victims_exit(cluster)
    cluster.create(pod("more", project="vision"))
    lifecycle.finish(cluster.api, cluster.pod("old"))
    wait_status(cluster, "main", usedGpus=guarded + 1, queuedPods=1)
    cluster.create(pod("other", project="maps"))
    eventually(cluster.held, {"more"})
    eventually(lambda: evictions_on_record(cluster, url), [("open", "Reclaimed")])


def test_a_group_goes_whole_or_not_at_all(cluster):
    share(cluster, 5, {"speech": 1}, reclaim=AT_ONCE)
    run(cluster, *(pod(f"open-{i}", labels=group("open", 3)) for i in range(3)))
    run(cluster, *(pod(f"guarded-{i}", labels=group("guarded", 2) | GUARDED) for i in range(2)))
    guard(cluster, keep=1, spare=1)  # Each member passes its dry run.
    cluster.create(pod("owed", project="speech"))
    eventually(lambda: leaving(cluster), {f"open-{i}" for i in range(3)})
    assert with_intent(cluster) == leaving(cluster)


def test_a_group_that_is_not_ready_goes_where_its_budget_always_allows_that(cluster):
    share(cluster, 2, {"speech": 1}, reclaim=AT_ONCE)
    run(cluster, *(pod(name, labels=group("g", 2) | GUARDED) for name in "xy"))
    guard(cluster, keep=2, spare=0, unhealthyPodEvictionPolicy="AlwaysAllow")
    for name in "xy":
        unready = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
        cluster.kubectl("patch", "pod", name, "--subresource=status", "-p", json.dumps(unready))
    cluster.create(pod("owed", project="speech"))
    eventually(lambda: leaving(cluster), {"x", "y"})


@pytest.mark.parametrize(
    ("spec", "grace", "fails"),
    [({}, 30, True), ({"backoffLimit": 7}, 0, False), ({"podFailurePolicy": {"rules": [RUN_AGAIN]}}, 3600, False)],
)
def test_a_borrower_is_told_at_its_release_what_an_eviction_would_cost_it(cluster, spec, grace, fails):
    share(cluster, 7, {"speech": 1}, reclaim={"after": "1h"})
    member = pod(None, labels=group("g", 7), terminationGracePeriodSeconds=grace)
    template = {part: member[part] for part in ("metadata", "spec")}
    spec |= {"parallelism": 7, "completions": 7, "template": template}
    cluster.create({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "train"}, "spec": spec})
    eventually(lambda: len(told(cluster, "Borrowed")), 7)
    gets = {30: "30s", 0: "no time", 3600: "10m"}[grace]
    for _, message in told(cluster, "Borrowed"):
        assert f"It would get {gets} to stop" in message
        assert ("Its Job would fail, and not run it again" in message) == fails


def test_a_group_goes_whole_and_is_told_though_the_answers_to_its_evictions_are_lost(cluster, proxy, monkeypatch):
    share(cluster, 3, {"speech": 2}, reclaim=AT_ONCE)
    run(cluster, pod("old"))
    run(cluster, *(pod(name, labels=group("g", 2)) for name in "xy"))
    monkeypatch.setattr(
        proxy, "mangle", lambda request, body: is_eviction(request, body) and "/x/" in request.path and 500
    )
    cluster.create(pod("owed", 2, project="speech"))
    eventually(lambda: [name for name, _ in told(cluster, "Reclaimed")], ["x", "y"])
    assert leaving(cluster) == {"x", "y"}


def test_an_eviction_is_called_off_if_its_need_ends_while_the_intent_is_written(cluster):
    share(cluster, 1, {"speech": 1}, reclaim=AT_ONCE)
    run(cluster, pod("borrower"))
    with ThirdParty(cluster, cluster.namespace) as webhook:
        webhook.applies_to = lambda review: review["name"] in ("borrower", "third-party-probe")
        webhook.behaviour = "hang"
        owed = cluster.create(pod("owed", project="speech"))
        eventually(lambda: webhook.met)
        # The intent is let through, and the first try to take it off again is not.
        webhook.applies_to = lambda review: (
            '"eviction"' not in review["object"]["metadata"]["annotations"][names.CHARGE]
        )
        cluster.remove(owed)
        wait_status(cluster, "main", queuedPods=0)
        webhook.behaviour = "down"
        outlast_a_round(cluster)
    eventually(lambda: with_intent(cluster), set())
    assert leaving(cluster) == set()


def test_pods_are_evicted_for_the_time_outs_that_they_were_released_under(cluster, url):
    cluster.create(quota("cap", 8, match={"namespaces": [cluster.namespace]}, timeouts={"start": "1h", "run": "12h"}))
    run(cluster, pod("earlier"))
    change(cluster, "cap", timeouts={"run": "1s"})
    run(cluster, pod("endless"))
    change(cluster, "cap", timeouts={"start": "6s"})
    cluster.create(pod("mistyped"))
    lifecycle.pull(cluster.api, cluster.wait_bound("mistyped"), "ImagePullBackOff")
    eventually(lambda: leaving(cluster), {"endless", "mistyped"})
    said = 'Evicted by gpuledger. It {}, under GpuQuota "cap".'
    eventually(lambda: told(cluster, "RunTimeout"), [("endless", said.format("ran for more than 1s"))])
    late = said.format("had not started 6s after its release (ImagePullBackOff)")
    eventually(lambda: told(cluster, "StartTimeout"), [("mistyped", late)])
    let_victims_exit(cluster)
    eventually(lambda: evictions_on_record(cluster, url), [("endless", "RunTimeout"), ("mistyped", "StartTimeout")])
    wait_row(url, cluster.pod("earlier"), state="running")


def test_daemon_sets_exempt_namespaces_and_observed_pods_are_never_evicted(cluster):
    exempt, daemon = cluster.new_namespace({names.EXEMPT: "true"}), pod("daemon", project="vision")
    owner = cluster.create(_daemon_set(cluster.namespace))["metadata"]
    daemon["metadata"]["ownerReferences"] = [
        {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": owner["name"], "uid": owner["uid"], "controller": True}
    ]
    cluster.create(quota("main", 3, reclaim=AT_ONCE, match={"namespaces": [cluster.namespace, exempt]}))
    cluster.create(quota("speech", 1, match={"project": "speech"}, pool="main", guaranteed=1))
    cluster.create(quota("vision", 3, match={"project": "vision"}, timeouts={"run": "1s"}))
    cluster.create(quota("trial", 3, match={"project": "trial"}, mode="Observe", timeouts={"run": "1s"}))
    run(cluster, daemon, pod("exempt", namespace=exempt, project="vision"))
    change(cluster, "main", limit=2)
    elsewhere = cluster.new_namespace()
    run(cluster, pod("observed", namespace=elsewhere, project="trial"))
    cluster.create(pod("owed", project="speech"))
    wait_queued(cluster, "owed")
    eventually(lambda: f"would evict {elsewhere}/observed." in condition(cluster, "trial", "WouldEvict"))
    outlast_a_round(cluster)
    assert [leaving(cluster, each) for each in (cluster.namespace, exempt, elsewhere)] == [set()] * 3


def _daemon_set(namespace):
    template = {"metadata": {"labels": GUARDED}, "spec": {"containers": [{"name": "main", "image": "task"}]}}
    spec = {"selector": {"matchLabels": GUARDED}, "template": template}
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": "d", "namespace": namespace},
        "spec": spec,
    }
