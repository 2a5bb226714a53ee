"""GPUs through DRA, with the real scheduler and claim controller."""

import json

import pytest

from gpuledger.kube.api import QUOTAS
from gpuledger.sandbox import lifecycle
from tests.install.installing import admitted, refusal
from tests.support.builders import GPU_TAINT, node, pod, quota
from tests.support.claims import ALL, claim, claiming, exactly, first_available, template
from tests.support.cluster import Cluster
from tests.support.devices import device, device_class, gpus, resource_slice
from tests.support.ledger import query, states, wait_row
from tests.support.queue import gpuledger, wait_queued, wait_status
from tests.support.waiting import eventually

OTHER, NIC = "gpu.example.com", "nic.example.com"
FLAG = f"--gpu-device-classes={OTHER}"


def on(name):
    return {"nodeSelector": {"kubernetes.io/hostname": name}}


def set_limit(cluster, limit):
    cluster.api.patch(f"{QUOTAS}/cap", {"spec": {"limit": limit}})


def build_fleet(cluster):
    """No node has a device plugin, or a label that tells its model."""
    for name, devices in (("large", gpus(8)), ("small", gpus(2, "Tesla T4"))):
        cluster.create(node(name, "m5.2xlarge", taints=[GPU_TAINT]), resource_slice(name, devices))
    cluster.create(node("other", "m5.2xlarge"), resource_slice("other", gpus(2, "Acme 9"), driver=OTHER))
    cluster.create(
        resource_slice("other", [device("vf-0", "nic")], driver=NIC), device_class(NIC, driver=NIC, kind="nic")
    )
    cluster.create(device_class(extended="nvidia.com/gpu"), device_class(OTHER, driver=OTHER, extended="acme.io/gpu"))


@pytest.fixture(scope="class")
def url(plane, postgres):
    """Of the ledger of an operator that runs beside the fleet."""
    url = postgres.create_database()
    with Cluster(plane) as cluster:
        cluster.start_operator(FLAG, database_url=url)
        build_fleet(cluster)
        yield url
    postgres.drop_database(url)


class TestWithOneOperator:
    def test_a_claim_for_four_gpus_is_held_counted_and_recorded(self, url, cluster):
        cluster.create(quota("cap", 0), template("four", exactly(4)), template("nic", exactly(1, NIC)))
        train = cluster.create(claiming("train", template="four"))
        cluster.create(claiming("router", template="nic"), claiming("early", "later"))

        message = wait_queued(cluster, "train", "Needs 4 GPUs")["status"]["message"]
        assert GPU_TAINT["key"] not in str(cluster.wait_bound("router")["spec"]["tolerations"])
        missing = wait_queued(cluster, "early", "ResourceClaim later, which does not exist")["status"]["message"]
        shown = json.loads(gpuledger(cluster, "queue", "-o", "json"))
        assert {each["pod_name"]: each["message"] for each in shown["waiting"]} == {"train": message, "early": missing}

        set_limit(cluster, 4)
        cluster.wait_bound("train")
        cluster.create(claim("later", exactly(1)))
        wait_queued(cluster, "early", "Waiting for 1 GPU within the limit of 4")
        wait_status(cluster, "cap", usedGpus=4, queuedGpus=1)
        cluster.run_to_end("train")
        cluster.wait_bound("early")
        wait_row(url, train, state="succeeded", gpus=4, node_name="large", gpu_model="H100", node_gpus=8)
        assert "router" not in states(url, cluster.namespace)

    def test_an_open_count_is_the_most_and_then_the_real_one(self, url, cluster):
        either = first_available(exactly(6, where="device.attributes['gpu.nvidia.com'].type == 'x'"), exactly(1))
        cluster.create(quota("cap", 7), template("all", exactly(ALL)), template("either", either))
        everything = cluster.create(claiming("all", template="all", **on("small")))
        wait_queued(cluster, "all", "Needs 8 GPUs")
        set_limit(cluster, "70%")  # Of twelve.
        wait_row(url, everything, state="starting", gpus=2)
        one = cluster.create(claiming("either", template="either"))
        wait_row(url, one, state="starting", gpus=1)
        wait_status(cluster, "cap", usedGpus=3)
        cluster.run_to_end("all")
        wait_row(url, everything, state="succeeded", gpus=2, gpu_model="T4")

    def test_a_shared_claim_counts_and_costs_once(self, url, cluster, tmp_path):
        prices = tmp_path / "prices.csv"
        prices.write_text("instance_type,region,capacity_type,price_per_hour\nm5.2xlarge,,,28800\n")  # 1 a GPU-second.
        gpuledger(cluster, "prices", "import", str(prices), "--database-url", url)
        cluster.create(quota("cap", 0), claim("shared", exactly(4)))
        first, second = (cluster.create(claiming(name, "shared")) for name in "ab")
        wait_queued(cluster, "b", "for which the pod a is queued")
        wait_status(cluster, "cap", queuedGpus=4)
        set_limit(cluster, 4)
        running = [lifecycle.start(cluster.api, cluster.wait_bound(name)) for name in "ab"]
        wait_row(url, second, state="running", gpus=0)
        cluster.create(pod("plain"))
        wait_queued(cluster, "plain")

        def gpu_seconds():
            rows = query(url, "SELECT * FROM gpuledger.costs_between('2000-01-01', now())")
            own = [next(row for row in rows if row["id"] == each["metadata"]["uid"]) for each in running]
            assert [row["cost"] for row in own] == pytest.approx([row["gpu_hours"] * 3600 for row in own], abs=1e-3)
            return [row["cost"] for row in own]

        eventually(lambda: gpu_seconds()[0] > 8)
        lifecycle.finish(cluster.api, running[0])
        row = wait_row(url, first, state="succeeded", gpus=4)
        wait_row(url, second, state="running", gpus=4)
        used = gpu_seconds()
        (elapsed,) = query(url, "SELECT date_part('epoch', now() - %s) AS seconds", row["scheduled_at"])
        assert used[1] > 0 and sum(used) <= 4 * elapsed["seconds"]
        assert cluster.held() == {"plain"}
        lifecycle.finish(cluster.api, running[1])
        cluster.wait_bound("plain")

    def test_an_extended_resource_counts_once(self, url, cluster):
        resources = ["nvidia.com/gpu", "acme.io/gpu", f"deviceclass.resource.kubernetes.io/{OTHER}"]
        resources.append("deviceclass.resource.kubernetes.io/gpu.nvidia.com")
        probe = pod("probe", resource="acme.io/gpu")
        eventually(lambda: admitted(cluster.api, cluster.namespace, probe)["spec"].get("schedulingGates"))
        cluster.create(quota("cap", 0))
        pods = [cluster.create(pod(f"p{index}", resource=name)) for index, name in enumerate(resources)]
        wait_status(cluster, "cap", queuedGpus=4)
        assert "Needs 1 GPU" in gpuledger(cluster, "why", "p1", "-n", cluster.namespace)
        set_limit(cluster, 4)
        for body in pods:
            wait_row(url, body, state="starting", gpus=1)
        for name in ("p0", "p1"):  # This scheduler binds the other two and makes no claim for them.
            assert "extendedResourceClaimStatus" in cluster.pod(name)["status"]
        wait_status(cluster, "cap", usedGpus=4)


def test_through_an_outage(cluster, database_url):
    build_fleet(cluster)
    cluster.create(quota("cap", 8), template("all", exactly(ALL)), template("two", exactly(2)))
    operator = cluster.start_operator("--claims-failure-policy=Ignore", database_url=database_url)
    ends = cluster.create(claiming("ends", template="all", **on("small")))
    wait_row(database_url, ends, state="starting", gpus=2)
    set_limit(cluster, 0)
    wait_status(cluster, "cap", limitGpus=0)
    cluster.create(claiming("by-hand", template="two"))

    operator.kill()
    cluster.run_to_end("ends")
    cluster.kubectl("delete", "resourceclaimtemplate", "all")
    passes = cluster.create(claiming("passes", template="two", tolerations=[{"operator": "Exists"}]))
    assert refusal(cluster.create, claiming("with-a-request", template="two", gpus=1)).status == 500
    gpuledger(cluster, "release", "by-hand", "-n", cluster.namespace)
    for name in ("passes", "by-hand"):
        cluster.wait_bound(name)

    cluster.reset_operators()
    operator = cluster.start_operator("--claims-failure-policy=Fail", database_url=database_url)
    wait_row(database_url, ends, state="succeeded", gpus=2)
    wait_row(database_url, passes, gpus=2)
    wait_status(cluster, "cap", usedGpus=4)
    operator.kill()
    assert refusal(cluster.create, claiming("refused", template="two")).status == 500
