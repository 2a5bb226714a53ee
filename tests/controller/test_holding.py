"""The time for which real pods are charged, by the API server's own stamps."""

import secrets
from datetime import UTC, datetime, timedelta

import pytest

from gpuledger.kube.api import QUOTAS, STRATEGIC, pod_path
from gpuledger.model import names
from gpuledger.model.pods.charge import Charge
from gpuledger.sandbox import lifecycle
from tests.support.builders import node, pod, quota
from tests.support.ledger import query, wait_row
from tests.support.queue import wait_queued, wait_status
from tests.support.waiting import eventually


@pytest.fixture(scope="module", autouse=True)
def operator(module_cluster, module_database_url):
    return module_cluster.start_operator(database_url=module_database_url)


@pytest.fixture
def url(module_database_url):
    return module_database_url


def now():
    return datetime.now(UTC).replace(microsecond=0)


def after_two_seconds():
    soon = now() + timedelta(seconds=2)
    eventually(lambda: now() >= soon)
    return soon


def charged_until(url, created):
    def probe():
        [row] = query(url, "SELECT closed_at FROM gpuledger.task_rows WHERE id = %s", created["metadata"]["uid"])
        return row["closed_at"]

    return eventually(probe)


def bound(cluster, url, **more):
    cluster.create(node("n"), pod("a", **more))
    created = cluster.wait_bound("a")
    return created, wait_row(url, created, state="starting", gpu_model="A100")["scheduled_at"]


@pytest.mark.parametrize("minutes", [-5, 5])
def test_a_node_with_a_wrong_clock(cluster, url, minutes):
    created, _ = bound(cluster, url)
    skew = timedelta(minutes=minutes)
    lifecycle.start(cluster.api, created, at=now() + skew)
    end = after_two_seconds()
    lifecycle.finish(cluster.api, created, at=end + skew)
    assert end <= charged_until(url, created) <= now()
    wait_row(url, created, state="succeeded", finished_at=end + skew)


def test_a_proxy_keeps_the_pod_after_main_until_it_is_deleted_by_force(cluster, url):
    containers = [*pod("a")["spec"]["containers"], {"name": "proxy", "image": "proxy"}]
    created, _ = bound(cluster, url, containers=containers, terminationGracePeriodSeconds=3600)
    status, path = lifecycle.start(cluster.api, created)["status"], pod_path(cluster.namespace, "a")
    main = status["containerStatuses"][0]
    start = main["state"]["running"]["startedAt"]
    main["state"] = {"terminated": {"exitCode": 0, "startedAt": start, "finishedAt": start}}
    cluster.api.patch(f"{path}/status", {"status": {"containerStatuses": status["containerStatuses"]}})
    cluster.api.delete(path)
    end = after_two_seconds()
    cluster.api.delete(path, {"gracePeriodSeconds": 0})
    assert end <= charged_until(url, created) <= now()
    wait_row(url, created, state="deleted", run_seconds=0)


def test_a_rejection_keeps_the_time_of_binding(cluster, url):
    created, scheduled_at = bound(cluster, url)
    end = after_two_seconds()
    status = {"phase": "Failed", "reason": "OutOfnvidia.com/gpu", "conditions": None, "startTime": end.isoformat()}
    cluster.api.patch(f"{pod_path(cluster.namespace, 'a')}/status", {"status": status})
    wait_row(url, created, state="failed", scheduled_at=scheduled_at, wait_reason="OutOfnvidia.com/gpu")
    assert charged_until(url, created) == end


def test_a_resize_counts_from_the_api_servers_time_of_it(cluster, url):
    resources = {"requests": {"cpu": "1"}, "limits": {"nvidia.com/gpu": "1"}}
    created, _ = bound(cluster, url, container={"resources": resources})
    larger = {"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "8"}}}]}}
    resized = cluster.api.patch(f"{pod_path(cluster.namespace, 'a')}/resize", larger, STRATEGIC)
    [at] = [each["time"] for each in resized["metadata"]["managedFields"] if each.get("subresource") == "resize"]
    wait_row(url, created, cpu_cores=8)
    spans = "SELECT s.until, s.cpu_cores FROM gpuledger.task_rows, gpuledger.held_spans(requests) s WHERE id = %s"
    assert query(url, spans, created["metadata"]["uid"])[0] == {"until": datetime.fromisoformat(at), "cpu_cores": 1}


def test_a_node_that_registers_again_under_a_running_pod(cluster, url):
    instance = f"i-0{secrets.token_hex(8)}"
    body = node("again", provider_id=f"aws:///us-east-1a/{instance}")
    first = cluster.create(body)
    wait_row(url, lifecycle.start(cluster.api, cluster.create(pod("a", nodeName="again"))), instance_id=instance)
    cluster.remove(first)
    born = eventually(lambda: (row := wait_row(url, first, "machines"))["deleted_at"] and row["created_at"])
    wait_row(url, cluster.create(body), "machines", created_at=born, deleted_at=None)
    assert len(query(url, "SELECT FROM gpuledger.machines WHERE instance_id = %s", instance)) == 1


def test_a_copied_pod_is_not_charged_to_the_originals_project(cluster, url):
    copied = {names.CHARGE: Charge("original", uid="another").to_text(), names.RELEASED_AT: now().isoformat()}
    created = cluster.create(node("n"), pod("copy", project="own", annotations=copied, nodeName="n"))
    wait_row(url, created, project="own", released_at=None)


def test_a_kai_fraction_is_held_and_then_charged_to_its_team_and_its_reservation_pod_to_nobody(cluster, url):
    name = f"kai-{secrets.token_hex(3)}"
    cluster.create(node(name, "g5.12xlarge"), quota(name, 0))
    wait_status(cluster, name, limitGpus=0)
    asks = {"annotations": {"gpu-fraction": "0.5"}, "schedulerName": "kai-scheduler"}
    half = cluster.create(pod("half", 0, project="vision", **asks))
    wait_queued(cluster, "half")
    wait_row(url, half, state="queued", gpus=1, project="vision")
    cluster.api.patch(f"{QUOTAS}/{name}", {"spec": {"limit": 1}})
    wait_row(url, half, state="pending")

    # What KAI's binder does.
    cluster.ensure_namespace("kai-resource-reservation")
    labels = {"app": "kai-resource-reservation", "runai-gpu-group": "g"}
    reservation = cluster.create(
        pod("gpu-reservation", namespace="kai-resource-reservation", labels=labels, nodeName=name)
    )
    binding = {"metadata": {"name": "half"}, "target": {"name": name}}
    cluster.api.create(f"{pod_path(cluster.namespace, 'half')}/binding", binding)
    wait_row(url, half, node_name=name, instance_type="g5.12xlarge")
    cards = (
        "SELECT id, gpuledger.cards_of(gpu_parts, node_state_id) AS cards FROM gpuledger.task_rows WHERE node_name = %s"
    )
    assert query(url, cards, name) == [{"id": half["metadata"]["uid"], "cards": 0.5}]
    cluster.create(pod("next", 0, **asks))
    wait_status(cluster, name, usedGpus=1, queuedPods=1)
    cluster.remove(reservation)
