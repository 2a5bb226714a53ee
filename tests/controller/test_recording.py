"""What the operator records of real pods and nodes."""

import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import yaml

from gpuledger.kube.api import NAMESPACES, NODES, QUOTAS, STRATEGIC, pod_path
from gpuledger.model.names import CREATED_BY
from gpuledger.model.values import rfc3339
from gpuledger.sandbox import lifecycle
from tests.install.installing import blocks_under
from tests.support.builders import node, pod, quota
from tests.support.ledger import query, states, wait_row
from tests.support.queue import gpuledger, wait_queued
from tests.support.waiting import eventually

CASES = Path(__file__).parents[1] / "cases"
JOB = {"batch.kubernetes.io/job-name": "train"}


@pytest.fixture(scope="module", autouse=True)
def operator(module_cluster, module_database_url):
    return module_cluster.start_operator("--keep-annotations=example.com/ticket", database_url=module_database_url)


@pytest.fixture
def url(module_database_url):
    return module_database_url


def cases_of(kind):
    return [case for path in sorted(CASES.glob(f"*{kind}.yaml")) for case in yaml.safe_load(path.read_text())]


def relabel(cluster, name, labels):
    return cluster.api.patch(f"{NODES}/{name}", {"metadata": {"labels": labels}})


def test_every_sample_pod_gives_its_row_and_no_secret_is_kept(cluster, url, operator):
    cases = cases_of("pods")
    for namespace in {case["pod"]["metadata"]["namespace"] for case in cases}:
        cluster.ensure_namespace(namespace)
    for case, created in [(case, cluster.create(case["pod"])) for case in cases]:
        # Where a case names no user but its creator, it is now whoever has created it here.
        was, now = (each["metadata"].get("annotations", {}).get(CREATED_BY) for each in (case["pod"], created))
        user = {"username": now} if case["expect"].get("username", "") in (None, was) else {}
        wait_row(url, created, **case["expect"] | user)
    assert "NEVER-STORE" not in str(query(url, "SELECT * FROM gpuledger.task_rows")) + operator.log()


def test_every_sample_node_gives_its_facts_to_a_pod_that_ran_on_it(cluster, url):
    made = []
    for index, case in enumerate(cases_of("nodes")):
        machine = cluster.create(case["node"])
        made.append((case, machine, cluster.create(pod(f"p{index}", nodeName=machine["metadata"]["name"]))))
    for case, machine, created in made:
        row = wait_row(url, created, **case["expect"])
        assert row["node_labels"] == case["node"]["metadata"].get("labels", {})
        wait_row(url, machine, "machines", **case["expect"], deleted_at=None)


def test_a_row_outlives_its_pod_and_node_and_keeps_each_span_apart(cluster, url):
    machine = cluster.create(node("n", "g5.12xlarge", spot=True, zone="us-east-1c"))
    requests = {"resources": {"requests": {"cpu": "500m", "memory": "1Gi"}, "limits": {"nvidia.com/gpu": "2"}}}
    annotations = {"example.com/ticket": "T-1", "example.com/other": "x"}
    labels = {"workflows.argoproj.io/workflow": "render-x7k2p"}
    created = cluster.create(quota("cap", 0), pod("a", labels=labels, annotations=annotations, container=requests))
    wait_queued(cluster, "a")
    created_at = wait_row(url, created, state="queued", queued_seconds=None)["created_at"]
    eventually(lambda: datetime.now(UTC) > created_at + timedelta(seconds=2))
    cluster.api.delete(f"{QUOTAS}/cap")
    lifecycle.pull(cluster.api, cluster.wait_bound("a"))
    bound_at = wait_row(url, created, state="starting")["scheduled_at"]
    lifecycle.start(cluster.api, created, at=bound_at + timedelta(seconds=40))
    wait_row(url, created, state="running", finished_at=None)
    lifecycle.finish(cluster.api, created, 137, "OOMKilled", at=bound_at + timedelta(seconds=40 + 3607))
    cluster.remove(created)
    cluster.remove(machine)

    eventually(lambda: wait_row(url, machine, "machines")["deleted_at"])
    row = wait_row(
        url, created, state="failed", reason="OOMKilled", exit_code=137, startup_seconds=40, run_seconds=3607
    )
    facts = ("instance_type", "zone", "gpu_model", "capacity_type", "node_gpus", "node_cpu_cores", "node_memory_bytes")
    assert [row[name] for name in facts] == ["g5.12xlarge", "us-east-1c", "A10G", "spot", 4, 48, 192 * 2**30]
    assert (row["gpus"], row["cpu_cores"], row["memory_bytes"]) == (2, 0.5, 2**30)
    assert row["queued_seconds"] == (row["released_at"] - created_at).total_seconds() >= 2
    assert row["scheduling_seconds"] == (bound_at - row["released_at"]).total_seconds()
    assert row["annotations"] == {"example.com/ticket": "T-1"}
    assert (row["platform"], row["pod_uid"]) == ("kubernetes", row["id"])
    assert row["cluster"] == cluster.api.get(f"{NAMESPACES}/kube-system")["metadata"]["uid"]


def test_each_attempt_has_its_own_machine_and_outcome(cluster, url):
    def attempt(number, on):
        labels = {"execution-id": "a8x2", "node-id": "n1"}
        environment = {"env": [{"name": "FLYTE_ATTEMPT_NUMBER", "value": str(number)}]}
        cluster.create(pod(f"try-{number}", labels=labels, container=environment, nodeSelector={"is": on}))
        return lifecycle.start(cluster.api, cluster.wait_bound(f"try-{number}"))

    cluster.create(node("spot", spot=True, labels={"is": "spot"}), node("steady", labels={"is": "steady"}))
    first, path = attempt(0, "spot"), pod_path(cluster.namespace, "try-0")
    disruption = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
    disruption["lastTransitionTime"] = rfc3339(time.time())  # The disruption controller takes back an old one.
    cluster.api.patch(f"{path}/status", {"status": {"conditions": [disruption]}}, STRATEGIC)
    cluster.api.delete(path)
    lifecycle.confirm_deletion(cluster.api, first)
    second = lifecycle.finish(cluster.api, attempt(1, "steady"))
    wait_row(
        url, first, attempt=0, capacity_type="spot", state="deleted", reason="PreemptionByScheduler", exit_code=143
    )
    wait_row(url, second, attempt=1, capacity_type="on-demand", state="succeeded", exit_code=0)


@pytest.mark.parametrize("run_seconds", [2, 61])
def test_a_pod_deleted_as_it_ends_has_its_containers_own_times(cluster, url, run_seconds):
    created = cluster.create(node("n"), pod("a", 0, labels=JOB, nodeName="n"))
    now = datetime.now(UTC)
    lifecycle.start(cluster.api, created, at=now)
    cluster.remove(lifecycle.finish(cluster.api, created, at=now + timedelta(seconds=run_seconds)))
    row = wait_row(url, created, state="succeeded", run_seconds=run_seconds, instance_type="p4d.24xlarge")
    assert row["scheduled_at"] == row["created_at"]


def test_a_late_label_fills_in_and_a_changed_one_holds_only_for_later_pods(cluster, url):
    capacity = "karpenter.sh/capacity-type"
    machine = cluster.create(node("n", labels={"eks.amazonaws.com/capacityType": None}))
    early = cluster.create(pod("early", nodeName="n"))
    wait_row(url, early, gpu_model="A100", capacity_type=None)
    relabel(cluster, "n", {capacity: "reserved"})
    wait_row(url, early, capacity_type="reserved")
    relabel(cluster, "n", {capacity: "on-demand"})
    wait_row(url, cluster.create(pod("late", nodeName="n")), capacity_type="on-demand")
    lifecycle.finish(cluster.api, early)
    assert wait_row(url, early, state="succeeded", capacity_type="reserved")["node_labels"][capacity] == "reserved"
    wait_row(url, machine, "machines", capacity_type="on-demand")


def test_a_later_node_of_the_same_name_changes_no_earlier_row(cluster, url):
    first = cluster.create(node("n", "g5.xlarge", labels={"eks.amazonaws.com/capacityType": None}))
    old = lifecycle.start(cluster.api, cluster.create(pod("old", nodeName="n")))
    cluster.remove(first)
    new = cluster.create(node("n", "p5.48xlarge", spot=True), pod("new", nodeName="n"))
    lifecycle.finish(cluster.api, old, 137)
    wait_row(url, new, instance_type="p5.48xlarge", capacity_type="spot")
    wait_row(url, old, state="failed", instance_type="g5.xlarge", capacity_type=None)


def test_a_pod_that_waits_for_its_node_gets_its_facts_when_it_comes(cluster, url):
    created = cluster.create(pod("a", nodeName="to-come"))
    wait_row(url, created, node_name="to-come", instance_type=None)
    cluster.create(node("to-come", "g6.xlarge"))
    wait_row(url, created, gpu_model="L4")


def test_ordinary_pods_are_left_out_and_odd_ones_stop_nothing(cluster, url):
    odd = {"gpuledger.io/user": "a\x00b'; --" + "\u00e9" * 9000, "batch.kubernetes.io/job-completion-index": "9" * 40}
    huge = {"resources": {"requests": {"memory": "900Ei"}, "limits": {"nvidia.com/gpu": "9e18"}}}
    cluster.create(pod("web", 0))
    created = cluster.create(pod("odd", labels=JOB, annotations=odd, container=huge))
    cluster.create(pod("plain"))
    eventually(lambda: states(url, cluster.namespace), {"odd": "pending", "plain": "pending"})
    assert wait_row(url, created, map_index=None)["username"].startswith("a\ufffdb'; --")


def test_the_ready_queries_in_the_docs_find_rows(cluster, url):
    labels = {"prefect.io/flow-run-id": "1842"}
    cluster.create(node("idle"), node("busy"), pod("a", labels=labels, nodeName="busy"))
    wait_row(url, cluster.run_to_end("a", 1), state="failed", gpu_model="A100")
    cluster.create(quota("paused", 0), pod("held", nodeSelector={"kubernetes.io/hostname": "busy"}))
    wait_queued(cluster, "held")
    gpuledger(cluster, "release", "held", "-n", cluster.namespace)
    statements = blocks_under("tasks/query.md", "Ready queries", "sql")
    assert len(statements) == 5
    eventually(lambda: all(query(url, statement) for statement in statements))


def test_a_running_pods_time_keeps_the_label_and_the_quotas_that_it_had(cluster, url):
    cluster.create(node("relabelled"))
    cluster.create(pod("a", labels={"cost-centre": "a"}, annotations={"example.com/ticket": "1"}))
    running = lifecycle.start(cluster.api, cluster.wait_bound("a"))
    wait_row(url, running, state="running")
    changed = cluster.api.patch(pod_path(cluster.namespace, "a"), {"metadata": {"labels": {"cost-centre": "b"}}})
    wait_row(url, running, labels=changed["metadata"]["labels"])
    cluster.create(quota("later", 8))
    assert wait_row(url, running, quotas=["later"])["annotations"] == {"example.com/ticket": "1"}
    spans = """SELECT labels ->> 'cost-centre' AS centre, quotas FROM gpuledger.task_spans
               WHERE id = %s ORDER BY span"""
    found = [tuple(row.values()) for row in query(url, spans, running["metadata"]["uid"])]
    assert found == [("a", []), ("b", []), ("b", ["later"])]
