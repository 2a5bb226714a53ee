"""Flags that change what the operator does."""

import json
from base64 import b64decode

import pytest
import urllib3

from gpuledger.controller.admission.webhook import MAX_REVIEW_BYTES, ROUTE
from gpuledger.model import names
from gpuledger.model.gpus.resources import GpuResources
from gpuledger.model.pods.pod import PodReader
from tests.support.builders import GPU_TAINT, node, pod, quota
from tests.support.ledger import states, wait_row
from tests.support.queue import wait_queued, wait_status
from tests.support.waiting import eventually

EXTRA = "example.com/tpu.v5"
SKU = {"key": "sku", "value": "gpu", "effect": "NoSchedule"}
SPOT = {"key": "kubernetes.azure.com/scalesetpriority", "value": "spot", "effect": "NoSchedule"}


@pytest.fixture(scope="module", autouse=True)
def operator(module_cluster, module_database_url):
    flags = ("--reserve-after=0s", f"--gpu-resources={EXTRA}", "--log-format=json", "--retention=1s")
    env = {"GPULEDGER_TOLERATIONS": "sku=gpu,dedicated:NoExecute", "GPULEDGER_CLUSTER_NAME": "east"}
    url = module_database_url.replace("postgresql://", "postgres://") + "?sslmode=disable"
    return module_cluster.start_operator(*flags, env=env, database_url=url)


def container(name, resources, kind="limits", **more):
    return {"name": name, "image": "task", "resources": {kind: resources}, **more}


@pytest.mark.parametrize(
    ("spec", "gpus"),
    [
        ({"containers": [container("a", {"cpu": "1"}, "requests")]}, 0),
        ({"containers": [{"name": "a", "image": "task"}]}, 0),
        ({"containers": [container("a", {"nvidia.com/gpu": "0"})]}, 0),
        ({"containers": [container("a", {"example.com/tpuxv5": "1", "xnvidia.com/gpu": "1"})]}, 0),
        ({"containers": [container("a", {"nvidia.com/gpu": "1", "nvidia.com/gpumem": "3000"})]}, 1),
        ({"containers": [container("a", {"cpu": "1"}), container("b", {"amd.com/gpu": "2"})]}, 2),
        ({"containers": [container("a", {"nvidia.com/gpu.shared": "1", "nvidia.com/mig-3g.40gb": "2"})]}, 3),
        ({"containers": [container("a", {"nvidia.com/mig-1g.5gb.shared": "1"})]}, 1),
        ({"containers": [container("a", {"amd.com/spx_nps1": "1", "amd.com/cpx_nps4": "2"})]}, 3),
        ({"containers": [container("a", {EXTRA: "1k"})]}, 1000),
        ({"containers": [container("a", {})], "initContainers": [container("i", {"nvidia.com/gpu": "4"})]}, 4),
        (
            {
                "containers": [container("a", {"nvidia.com/gpu": "1"})],
                "initContainers": [
                    container("side", {"nvidia.com/gpu": "1"}, restartPolicy="Always"),
                    container("init", {"nvidia.com/gpu": "2"}),
                ],
            },
            3,
        ),
    ],
)
def test_the_api_server_calls_the_webhook_for_exactly_the_pods_that_python_counts(cluster, spec, gpus):
    def calls():
        lines = cluster.api.text("/metrics").splitlines()
        counted = "apiserver_admission_webhook_admission_duration_seconds_count"
        return sum(float(line.split()[-1]) for line in lines if line.startswith(counted))

    before = calls()
    admitted = cluster.api.create(
        f"/api/v1/namespaces/{cluster.namespace}/pods", {"metadata": {"name": "a"}, "spec": spec}, dryRun="All"
    )
    read = PodReader(GpuResources([EXTRA])).read(admitted)
    assert (read.gpus if read else 0) == gpus
    assert (calls() > before) == ("schedulingGates" in admitted["spec"]) == bool(gpus)


def test_a_share_alone_is_gated_since_hami_may_yet_add_a_gpu_and_is_released_if_none_comes(cluster):
    spec = {"containers": [container("a", {"nvidia.com/gpumem": "3000", "nvidia.com/gpucores": "30"})]}
    created = cluster.create(quota("paused", 0), pod("a") | {"spec": spec})
    assert created["spec"]["schedulingGates"]
    eventually(cluster.held, set())


def test_gpu_pods_and_only_they_land_on_tainted_gpu_nodes_but_not_on_spot_ones(cluster):
    cluster.create(node("gpu", taints=[GPU_TAINT, SKU], gpus=1), node("spot", taints=[GPU_TAINT, SPOT]))
    own = {"key": "own", "operator": "Exists"}
    cluster.create(pod("first", tolerations=[own]))
    assert own in cluster.wait_bound("first")["spec"]["tolerations"]
    assert cluster.pod("first")["spec"]["nodeName"] == "gpu"
    cluster.create(pod("second"), pod("cpu", 0))
    for name in ("second", "cpu"):
        eventually(lambda name=name: "untolerated taint" in str(cluster.pod(name)["status"]))


def review(operator, body):
    with pytest.warns(urllib3.exceptions.InsecureRequestWarning):
        return urllib3.PoolManager(cert_reqs="NONE").request("POST", operator.webhook_url + ROUTE, body=body)


def test_admission_only_adds_to_a_spec_with_fields_that_it_does_not_know(operator):
    body = pod("a", fieldFromTheFuture={"x": 1}, tolerations=[{"key": "own"}], annotations={names.CHARGE: "{}"})
    answer = review(operator, json.dumps({"request": {"uid": "7", "object": body}})).json()["response"]
    assert (answer["uid"], answer["allowed"]) == ("7", True)
    assert [(step["op"], step["path"]) for step in json.loads(b64decode(answer["patch"]))] == [
        ("add", "/spec/schedulingGates"),
        *[("add", "/spec/tolerations/-")] * 3,
        ("remove", "/metadata/annotations/gpuledger.io~1charge"),
    ]


@pytest.mark.parametrize(
    ("body", "status"), [(b"{", 400), (b'{"request": 1}', 400), (b" " * (MAX_REVIEW_BYTES + 1), 413)], ids=range(3)
)
def test_admission_refuses_what_is_no_review(operator, body, status):
    assert review(operator, body).status == status


def test_freed_gpus_are_kept_for_a_large_pod_that_has_waited(cluster):
    cluster.create(node("n"), quota("cap", 4), *(pod(f"a{i}") for i in range(4)), pod("b-large", 4))
    wait_queued(cluster, "b-large")
    for index in range(3):
        cluster.run_to_end(f"a{index}")
        cluster.create(pod(f"c{index}"))
        wait_queued(cluster, f"c{index}")
    assert wait_status(cluster, "cap", usedGpus=1, queuedPods=4)["conditions"][0]["type"] == "Reserving"
    cluster.run_to_end("a3")
    eventually(cluster.held, {"c0", "c1", "c2"})
    assert len(cluster.pods()) == 8


def test_retention_deletes_only_what_has_ended(cluster, module_database_url):
    machine = cluster.create(node("n"))
    cluster.create(pod("ends"), pod("stays"))
    wait_row(module_database_url, cluster.wait_bound("stays"), cluster="east", state="starting")
    wait_row(module_database_url, cluster.wait_bound("ends"))
    cluster.remove(machine)
    cluster.run_to_end("ends")
    eventually(lambda: states(module_database_url, cluster.namespace), {"stays": "starting"})
    wait_row(module_database_url, machine, "machines")  # It stays while a row points at it.


def test_logs_are_json_lines(operator):
    assert all(json.loads(line)["message"] for line in operator.log().splitlines())
    assert operator.log()
