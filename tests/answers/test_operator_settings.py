"""The commands and the site answer by the operator's flags, with none of their own."""

import json

import pytest

from gpuledger.kube.api import QUOTAS, ApiError
from gpuledger.model import names
from tests.support.accounts import account_with
from tests.support.builders import node, pod, quota
from tests.support.queue import gpuledger, wait_queued, wait_status
from tests.support.waiting import eventually
from tests.web.visiting import serving

TPU = "example.com/tpu"
CRD = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/gpuquotas.gpuledger.io"


@pytest.fixture(scope="module", autouse=True)
def operator(module_cluster):
    module_cluster.create(node("n", capacity={TPU: "8"}))
    return module_cluster.start_operator(f"--gpu-resources={TPU}", "--reserve-after=0s", "--user-from=label:owner")


def test_every_answer_counts_and_reserves_as_the_operator_does(cluster):
    def waiting(*flags, **options):
        rows = json.loads(gpuledger(cluster, "queue", "-n", cluster.namespace, "-o", "json", *flags, **options))
        return {row["pod_name"]: (row["gpus"], row["username"], row["reason"]) for row in rows["waiting"]}

    cluster.create(quota("cap", 2), pod("holds", resource=TPU))
    cluster.wait_bound("holds")
    for name, gpus in (("large", 2), ("small", 1)):
        cluster.create(pod(name, gpus, resource=TPU, labels={"owner": "user-a"}))
        wait_queued(cluster, name)

    expected = {"large": (2, "user-a", "full"), "small": (1, "user-a", "reserved")}
    assert waiting() == expected
    assert waiting("--reserve-after=1h")["small"][2] != "reserved"
    tenant = cluster.plane.kubeconfig_for(account_with(cluster, "tenant", may_release=False))
    assert waiting(kubeconfig=tenant) == expected
    with serving(KUBECONFIG=str(cluster.plane.kubeconfig)) as site:
        assert [row["GPUs"] for row in site.page().table("queue")] == ["2", "1"]


def test_a_quota_that_was_stored_with_endless_durations_does_no_harm(cluster, operator):
    endless = {"timeouts": {"run": "9999999d", "start": "9999999d"}, "halfLife": "999999999w"}
    stored = cluster.api.get(CRD)["spec"]
    lenient = json.loads(json.dumps(stored).replace("<= 36500.0 *", "<= 1e12 *"))
    cluster.api.patch(CRD, {"spec": lenient})
    try:
        pool = quota("pool", 1, reclaim={"after": "999999d", "maxGrace": "999999d"}, **endless)
        eventually(lambda: cluster.create(pool), ignoring=[ApiError])
    finally:
        cluster.api.patch(CRD, {"spec": stored})

    def is_refused():
        body = json.dumps(quota("new", 1, **endless))
        return cluster.kubectl("create", "--dry-run=server", "-f", "-", input=body, check=False).stderr

    assert "at most 36500d" in eventually(is_refused)

    cluster.create(quota("team", 1, match={"project": "a"}, pool="pool", guaranteed=1), pod("borrows"))
    cluster.wait_bound("borrows")
    cluster.create(pod("owed", labels={names.PROJECT: "a"}))
    wait_queued(cluster, "owed")
    wait_status(cluster, "pool", usedGpus=1, queuedPods=1)
    for name in ("borrows", "owed"):
        assert name in gpuledger(cluster, "why", name, "-n", cluster.namespace)
    cluster.api.patch(f"{QUOTAS}/pool", {"spec": {"limit": 2}})
    wait_status(cluster, "pool", usedGpus=2, queuedPods=0)
    assert operator.status("/healthz") == 200
