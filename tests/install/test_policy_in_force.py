"""The operator uses the admission policy where it works, and the webhook gates whatever the policy does not."""

import re
from concurrent.futures import ThreadPoolExecutor, wait
from types import SimpleNamespace

import pytest
from kubernetes import client

from gpuledger.controller.admission.policy import policy_specs
from gpuledger.kube.admission import LATE_WEBHOOKS
from gpuledger.kube.api import ADMISSION
from gpuledger.model.gpus.resources import GpuResources
from tests.install.installing import admitted, start_as_deployed, wait_for_the_policy
from tests.support.builders import node, pod, quota
from tests.support.claims import claiming
from tests.support.cluster import POLICIES, Cluster
from tests.support.control_plane import ControlPlane
from tests.support.devices import device_class
from tests.support.queue import gpuledger, wait_queued
from tests.support.waiting import eventually

DRA_OFF = "--runtime-config=resource.k8s.io/v1=false"
BINDING = f"{ADMISSION}/v1beta1/mutatingadmissionpolicybindings/gpuledger-gate"
GATE_OFF = "--feature-gates=MutatingAdmissionPolicy=false"
API_OFF = "--runtime-config=admissionregistration.k8s.io/v1beta1=false"


@pytest.mark.parametrize(
    ("flags", "stored"),
    [([GATE_OFF, API_OFF, DRA_OFF], False), (["--disable-admission-plugins=MutatingAdmissionPolicy"], True)],
    ids=["not served, nor is DRA", "stored and not applied"],
)
def test_quotas_hold_on_a_cluster_where_the_policy_does_nothing(flags, stored):
    with ControlPlane(apiserver_flags=flags) as plane, Cluster(plane) as cluster:
        plane.install_manifests()
        operator = start_as_deployed(cluster)
        eventually(lambda: plane.gates_gpu_pods(cluster.namespace))
        cluster.create(node("n1"), quota("cap", 1), pod("a"), pod("b"))

        wait_queued(cluster, "b")
        eventually(cluster.held, {"b"})
        assert "so the webhook adds the gate" in operator.log()
        assert bool(plane.api.find(BINDING)) == stored
        if DRA_OFF in flags:
            assert "schedulingGates" not in cluster.create(claiming("c", "unknown"))["spec"]
            assert "Waiting for 1 GPU" in gpuledger(cluster, "why", "b", "-n", cluster.namespace)
            assert not operator.metric("gpuledger_errors_total", part="watch")


def test_no_pod_passes_when_the_policy_is_deleted_and_it_comes_back(cluster):
    operator = start_as_deployed(cluster)
    wait_for_the_policy(cluster)
    eventually(lambda: cluster.api.find(LATE_WEBHOOKS), None)
    operator.freeze()
    cluster.api.delete(BINDING)
    # The frozen webhook makes the request wait, which shows that it is called.
    with ThreadPoolExecutor(1) as pool:
        for _ in range(1000):
            answer = pool.submit(cluster.plane.gates_gpu_pods, cluster.namespace)
            if not wait([answer], timeout=1).done:
                break
            assert answer.result()
        operator.thaw()
        assert answer.result()
    eventually(lambda: cluster.api.find(BINDING))


def policy_writes(cluster):
    lines = cluster.api.text("/metrics").splitlines()
    return [line for line in lines if re.match('apiserver_request_total.*"mutatingadmissionpol.*"(PATCH|APPLY)"', line)]


def test_the_policy_follows_the_settings_and_is_written_only_when_they_change(cluster):
    def versions():
        return [each["metadata"]["resourceVersion"] for path in POLICIES[:2] for each in cluster.api.list(path)]

    def is_gated(namespace):
        return "schedulingGates" in admitted(cluster.api, namespace, pod("p", resource="acme.io/gpu"))["spec"]

    cluster.create(device_class("gpu.example.com", driver="gpu.example.com", extended="acme.io/gpu"))
    settings = {"GPULEDGER_GATE_NAMESPACES": cluster.namespace, "GPULEDGER_GPU_DEVICE_CLASSES": "gpu.example.com"}
    operator = start_as_deployed(cluster, **settings)
    writes = policy_writes(cluster)
    wait_for_the_policy(cluster)
    operator.terminate()
    assert policy_writes(cluster) == writes
    assert (is_gated(cluster.namespace), is_gated("default")) == (True, False)

    cluster.start_operator("--record-only", "--admission=policy")
    eventually(versions, [])


def test_the_specs_fit_the_schema_of_v1():
    """The sandbox's Kubernetes has no v1 of these kinds, so the client library's models stand in for it."""
    settings = SimpleNamespace(tolerations=(), gate_namespaces=("a",))
    for kind, _, spec in policy_specs(settings, GpuResources(), gates_claims=True):
        model = getattr(client, f"V1{kind}").from_dict({"spec": spec})
        assert client.ApiClient().sanitize_for_serialization(model) == {"spec": spec}
