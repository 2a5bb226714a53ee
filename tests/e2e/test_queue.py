"""Real containers pass through the installed operator."""

import json

from gpuledger.controller.admission.replicas import SERVICES
from gpuledger.kube.api import QUOTAS
from gpuledger.model.names import HOME_NAMESPACE
from tests.e2e.harness.namespaces import NODE_NAME
from tests.e2e.harness.node import INSTANCE_TYPE
from tests.e2e.harness.tasks import task
from tests.e2e.harness.witness import Witness, is_running, waits_with
from tests.support.builders import naming, quota
from tests.support.cluster import WEBHOOKS
from tests.support.ledger import wait_row
from tests.support.queue import printed_statuses, wait_queued
from tests.support.waiting import eventually


def test_both_replicas_pass_their_probes_and_stand_behind_the_service(installed):
    webhooks = installed.plane.api.get(f"{WEBHOOKS[0]}/gpuledger")["webhooks"]
    assert tuple(each["clientConfig"]["service"]["name"] for each in webhooks[:3]) == SERVICES
    slices = installed.plane.api.list(f"/apis/discovery.k8s.io/v1/namespaces/{HOME_NAMESPACE}/endpointslices")
    ready = {
        one["metadata"]["labels"]["kubernetes.io/service-name"]: {
            each["targetRef"]["name"] for each in one["endpoints"] or () if each["conditions"]["ready"]
        }
        for one in slices
    }
    pods = installed.pods()
    assert ready["gpuledger"] == ready["gpuledger-a"] | ready["gpuledger-b"] == set(pods)
    assert len(ready["gpuledger-a"]) == len(ready["gpuledger-b"]) == 1
    assert [pod["status"]["containerStatuses"][0]["restartCount"] for pod in pods.values()] == [0, 0]
    service = f"/api/v1/namespaces/{HOME_NAMESPACE}/services/gpuledger:metrics/proxy"
    unauthenticated = installed.plane.api.text(f"{service}/metrics")
    assert "gpuledger_leader" in unauthenticated and "gpuledger_task_" not in unauthenticated


def test_a_pod_that_names_its_node_waits_and_then_runs_there_though_it_is_cordoned(cluster, database_url):
    body = naming(NODE_NAME, task("named"))
    cluster.create(quota("cap", 0))
    cluster.kubectl("cordon", NODE_NAME)
    cluster.kubectl("taint", "node", NODE_NAME, "reserved:NoSchedule")
    try:
        cluster.kubectl("apply", "-f", "-", input=json.dumps(body))
        eventually(lambda: printed_statuses(cluster), {"named": "Queued"})
        cluster.kubectl("apply", "-f", "-", input=json.dumps(body))
        cluster.api.patch(f"{QUOTAS}/cap", {"spec": {"limit": 1}})
        wait_row(database_url, cluster.pod("named"), state="running", node_name=NODE_NAME)
        cluster.kubectl("apply", "-f", "-", input=json.dumps(body))
    finally:
        cluster.kubectl("uncordon", NODE_NAME)
        cluster.kubectl("taint", "node", NODE_NAME, "reserved-")


def test_a_pod_that_passes_for_a_mirror_is_never_run(cluster, node):
    with Witness(cluster) as witness:
        cluster.create(quota("cap", 0), task("forged", "sleep 4242", nodeName=NODE_NAME))
        cluster.create(task("later", gpus=0))
        witness.first("later", is_running)
    assert "sleep 4242" not in node.run("busybox", "ps", "-o", "args")


def test_a_pod_is_queued_released_run_and_recorded(cluster, database_url):
    cluster.create(quota("cap", 1), task("first"))
    second = cluster.create(task("second", "echo trained", project="vision"))
    wait_queued(cluster, "second")
    eventually(lambda: printed_statuses(cluster), {"first": "Running", "second": "Queued"})
    wait_row(database_url, second, state="queued", node_name=None)

    cluster.kubectl("delete", "pod", "first")
    row = wait_row(database_url, second, state="succeeded", exit_code=0)
    assert cluster.kubectl("logs", "second").stdout == "trained\n"
    assert (row["project"], row["node_name"], row["instance_type"]) == ("vision", NODE_NAME, INSTANCE_TYPE)
    assert row["created_at"] < row["released_at"] <= row["scheduled_at"] <= row["started_at"] <= row["finished_at"]


def test_no_pod_reaches_the_kubelet_while_marked_as_queued(cluster):
    """A pod with no image stays Pending, and for that long the kubelet defends any reason that it first saw."""
    names = [f"p{number}" for number in range(8)]
    missing = {"image": "missing", "imagePullPolicy": "Never"}
    with Witness(cluster) as witness:
        cluster.create(quota("cap", 0), *(task(name, container=missing) for name in names))
        for name in names:
            wait_queued(cluster, name)
        cluster.api.patch(f"{QUOTAS}/cap", {"spec": {"limit": len(names)}})
        for name in names:
            witness.first(name, waits_with("ErrImageNeverPull"))
    assert witness.bound_and_queued() == set()
