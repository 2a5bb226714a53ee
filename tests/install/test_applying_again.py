"""`kubectl apply` of an unchanged GPU pod works as it does without gpuledger, though admission changed it."""

import json

import pytest

from gpuledger.kube.api import pod_path
from gpuledger.model.pods.pinning import REQUIRED
from tests.install.installing import refusal, start_with
from tests.queue.world import A100, H100, accepting
from tests.support.builders import naming, node, pod, quota
from tests.support.queue import gpuledger, wait_status
from tests.support.waiting import eventually

OWN = {"key": "own", "operator": "Exists", "effect": "NoSchedule"}
NVIDIA = OWN | {"key": "nvidia.com/gpu"}
SKU = {"key": "sku", "operator": "Equal", "value": "gpu", "effect": "NoSchedule"}
SETTINGS = {"GPULEDGER_GPU_RESOURCES": "gpu.intel.com/i915", "GPULEDGER_TOLERATIONS": "sku=gpu:NoSchedule"}
ANYWHERE = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
AFFINITY = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [ANYWHERE]}}}
PODS = [
    pod("own", tolerations=[OWN]),
    pod("empty", tolerations=[]),
    pod("one-of-ours", tolerations=[NVIDIA]),
    pod("narrower", tolerations=[{"key": "nvidia.com/gpu", "value": "a", "effect": "NoSchedule"}]),
    pod("tolerates-all", tolerations=[{"operator": "Exists"}]),
    pod("mig", resource="nvidia.com/mig-1g.5gb", tolerations=[OWN]),
    pod("intel", resource="gpu.intel.com/i915", tolerations=[OWN]),
    naming("n1", pod("named")),
    naming("n1", pod("named-tolerating", tolerations=[NVIDIA, SKU])),
    naming("n1", pod("named-with-terms", affinity=AFFINITY)),
]


def set_tolerations(cluster, name, tolerations):
    return cluster.api.patch(pod_path(cluster.namespace, name), {"spec": {"tolerations": tolerations}}, dryRun="All")


def _may_apply(body):
    owners = (each for each in body["metadata"]["managedFields"] if each["manager"] == "gpuledger")
    return not any("f:affinity" in str(each) for each in owners)


@pytest.mark.parametrize("admission", ["webhook", "policy"])
def test_an_unchanged_pod_applies_again(cluster, admission):
    start_with(cluster, admission, **SETTINGS)
    cluster.create(node("n1", gpus=3 * len(PODS)), quota("cap", 0))
    files = {
        how: [body | {"metadata": {"name": f"{body['metadata']['name']}-{how}"}} for body in PODS]
        for how in ("false", "true")
    }

    def apply():
        for how, items in files.items():
            listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
            cluster.kubectl("apply", f"--server-side={how}", "-f", "-", input=listed)
        return {
            name: (body["spec"]["tolerations"], body["spec"].get("affinity")) for name, body in cluster.pods().items()
        }

    first = apply()
    assert first["own-true"][0][0] == OWN
    assert first["own-true"][0][-2:] == [NVIDIA, SKU]
    assert apply() == first
    assert len(cluster.held()) == 2 * len(PODS)
    gpuledger(cluster, "release", "--all")
    for name in ("own", "named", "named-tolerating", "named-with-terms"):
        cluster.wait_bound(f"{name}-true")
        cluster.wait_bound(f"{name}-false")
    assert apply() == first

    # A release narrows the affinity of a pod that has a choice of models.
    cluster.create(node("n2", "p5.48xlarge"), quota("h100", 0, match={"gpuModel": "H100"}))
    cluster.kubectl("delete", "gpuquota", "cap")
    releasing = admission == "policy" and cluster.start_operator(env=SETTINGS | {"GPULEDGER_ADMISSION": "policy"})
    wait_status(cluster, "h100", nodes="Fixed")
    choosing = [pod("either", affinity=accepting(A100, H100)), pod("any"), pod("any-with-terms", affinity=AFFINITY)]
    files = {
        how: [body | {"metadata": {"name": f"{body['metadata']['name']}-{how}"}} for body in choosing] for how in files
    }
    apply()
    bound = [cluster.wait_bound(body["metadata"]["name"]) for items in files.values() for body in items]
    assert all("NotIn" in str(body["spec"]["affinity"]) and body["spec"]["nodeName"] == "n1" for body in bound)
    eventually(lambda: all(_may_apply(cluster.pod(body["metadata"]["name"])) for body in files["true"]))
    if releasing:
        releasing.kill()
    assert {name: each[1] for name, each in apply().items()}.items() >= {
        body["metadata"]["name"]: body["spec"]["affinity"] for body in bound
    }.items()

    # What Kubernetes refuses without us is still refused.
    cluster.create(pod("cpu", 0, tolerations=[OWN, NVIDIA, SKU]))
    assert refusal(set_tolerations, cluster, "own-true", [OWN | {"key": "other"}]).status == 422
    assert refusal(set_tolerations, cluster, "cpu", [OWN]).status == 422


def test_other_updates_never_reach_the_webhook_and_its_outage_refuses_nothing(cluster):
    def calls():
        counted = "apiserver_admission_webhook_admission_duration_seconds_count"
        lines = [line for line in cluster.api.text("/metrics").splitlines() if line.startswith(counted)]
        return sum(float(line.split()[-1]) for line in lines if 'operation="UPDATE"' in line)

    operator = start_with(cluster, "webhook")
    before = calls()
    cluster.create(node("n1"), pod("a", tolerations=[OWN]))
    stored = cluster.wait_bound("a")["spec"]["tolerations"]
    cluster.kubectl("label", "pod", "a", "stage=two")
    set_tolerations(cluster, "a", [*stored, SKU])
    assert calls() == before
    assert set_tolerations(cluster, "a", [OWN])["spec"]["tolerations"] == stored
    assert calls() > before

    operator.kill()
    cluster.kubectl("label", "pod", "a", "stage-")
    assert "existing toleration can not be modified" in str(refusal(set_tolerations, cluster, "a", [OWN]))
