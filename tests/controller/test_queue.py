"""The queue on a real API server and scheduler, under one operator."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from gpuledger.kube.api import NAMESPACES, NODES, QUOTAS, STRATEGIC, pod_path
from gpuledger.model import names
from gpuledger.model.pods.status import conditions_of
from gpuledger.sandbox import lifecycle
from tests.support.auditor import Auditor
from tests.support.builders import GPU_TAINT, node, pod, quota
from tests.support.ledger import query, states, wait_row
from tests.support.queue import printed_statuses, wait_conditions, wait_queued, wait_status
from tests.support.waiting import eventually

ARGO = {"workflows.argoproj.io/workflow": "render-x7k2p"}
AIRFLOW = {"dag_id": "nightly", "task_id": "embed"}
FLYTE = {"execution-id": "a8x2", "node-id": "n1"}


@pytest.fixture(scope="module", autouse=True)
def operator(module_cluster, module_database_url):
    module_cluster.create(node("big", gpus=16, taints=[GPU_TAINT]), node("cpu", "m5.2xlarge"))
    return module_cluster.start_operator(database_url=module_database_url)


@pytest.fixture
def url(module_database_url):
    return module_database_url


def set_limit(cluster, name, limit):
    cluster.api.patch(f"{QUOTAS}/{name}", {"spec": {"limit": limit}})


def test_a_held_pod_shows_queued_and_why_until_a_gpu_is_freed(cluster, operator):
    cluster.create(quota("vision", 1, match={"project": "vision"}), *(pod(n, project="vision") for n in "ab"))
    lifecycle.start(cluster.api, cluster.wait_bound("a"))
    held = wait_queued(cluster, "b", 'Waiting for 1 GPU within the limit of 1 in GpuQuota "vision".')
    scheduled, waits = (conditions_of(held)[kind] for kind in ("PodScheduled", names.WAIT_CONDITION))
    assert (waits["reason"], waits["message"]) == ("full", "vision")
    assert (scheduled["reason"], scheduled["message"]) == ("Queued", held["status"]["message"])
    eventually(lambda: printed_statuses(cluster), {"a": "Running", "b": "Queued"})
    wait_status(cluster, "vision", limitGpus=1, usedGpus=1, queuedPods=1, queuedGpus=1, observedGeneration=1)
    assert cluster.kubectl("get", "gq", "--no-headers").stdout.split()[:5] == ["vision", "vision", "1", "1", "1"]
    for gauge in ("limit_gpus", "used_gpus", "queued_pods"):
        assert operator.metric(f"gpuledger_quota_{gauge}", quota="vision") == 1
    assert operator.metric("gpuledger_task_info", namespace=cluster.namespace, pod="a", project="vision") == 1
    waits = operator.metric("gpuledger_wait_seconds_count")

    lifecycle.finish(cluster.api, cluster.pod("a"))
    lifecycle.start(cluster.api, cluster.wait_bound("b"))
    eventually(lambda: printed_statuses(cluster), {"a": "Completed", "b": "Running"})
    charge = json.loads(cluster.pod("b")["metadata"]["annotations"][names.CHARGE])
    assert charge == {"project": "vision", "user": "admin", "uid": held["metadata"]["uid"], "node": "big"}
    assert operator.metric("gpuledger_wait_seconds_count") == waits + 1


def test_a_held_pod_is_written_to_once_while_its_reason_stands(cluster):
    cluster.create(quota("cap", 1), *(pod(name) for name in "abcd"))
    marked = wait_queued(cluster, "d")
    cluster.run_to_end("a")
    cluster.run_to_end("b")
    wait_status(cluster, "cap", queuedPods=1)
    assert cluster.pod("d")["metadata"]["resourceVersion"] == marked["metadata"]["resourceVersion"]
    set_limit(cluster, "cap", 0)
    wait_queued(cluster, "d", "limit of 0")


def test_many_pods_that_end_or_are_deleted_quickly_never_pass_the_limit(cluster):
    cluster.create(quota("cap", 4))
    cluster.start_kubelet()

    def create(index):
        created = cluster.create(pod(f"p{index}", run_seconds=0))
        if index % 3 == 0:
            cluster.remove(created)

    with Auditor(cluster.api, cluster.namespace) as auditor, ThreadPoolExecutor(4) as pool:
        list(pool.map(create, range(90)))
        eventually(lambda: {each["status"]["phase"] for each in cluster.pods().values()}, {"Succeeded"}, interval=0.5)
        auditor.catch_up()
    assert auditor.peak["total"] == 4
    wait_status(cluster, "cap", usedGpus=0, queuedPods=0)


def test_a_hundred_parallel_creates_all_succeed_and_eight_are_released(cluster):
    cluster.create(quota("cap", 8))
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda index: cluster.create(pod(f"p{index}")), range(100)))
    wait_status(cluster, "cap", usedGpus=8, queuedPods=92)
    eventually(lambda: len(cluster.held()), 92)


def test_priority_goes_first(cluster):
    urgent = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 9}
    cluster.create(urgent, quota("cap", 0), pod("a"), pod("z", priorityClassName="urgent"))
    wait_queued(cluster, "z")
    set_limit(cluster, "cap", 1)
    eventually(cluster.held, {"a"})


def test_a_release_changes_only_our_gate_in_the_spec(cluster):
    profile = {"appArmorProfile": {"type": "RuntimeDefault"}}
    cluster.create(quota("cap", 0), pod("a", securityContext=profile, nodeSelector={"no": "node"}))
    before = wait_queued(cluster, "a")["spec"]
    cluster.api.delete(f"{QUOTAS}/cap")
    eventually(cluster.held, set())
    assert cluster.pod("a")["spec"] | {"schedulingGates": [{"name": names.GATE}]} == before


def test_lowering_a_limit_kills_nothing(cluster):
    cluster.create(quota("cap", 4), *(pod(name) for name in "abcde"))
    eventually(cluster.held, {"e"})
    set_limit(cluster, "cap", 2)
    wait_status(cluster, "cap", limitGpus=2, usedGpus=4)
    wait_conditions(cluster, "cap", "OverLimit")
    for name, used in (("a", 3), ("b", 2)):
        cluster.run_to_end(name)
        wait_status(cluster, "cap", usedGpus=used, queuedPods=1)
    cluster.run_to_end("c")
    eventually(cluster.held, set())
    wait_conditions(cluster, "cap")
    assert len(cluster.pods()) == 5


def test_an_oversize_pod_or_group_says_so_and_blocks_nobody(cluster):
    group = {names.GROUP: "g", names.GROUP_SIZE: "2"}
    cluster.create(
        quota("cap", 3), pod("five", 5), pod("g5", 5, labels=group), pod("g6", 2, labels=group), pod("two", 2)
    )
    for name in ("five", "g5", "g6"):
        wait_queued(cluster, name, "exceeds the limit of 3")
    eventually(cluster.held, {"five", "g5", "g6"})
    wait_conditions(cluster, "cap", "PodsTooLarge")


def test_a_pod_with_zero_gpus_is_no_gpu_pod(cluster, url):
    zero = pod("zero", 0, labels=ARGO, container={"resources": {"limits": {"nvidia.com/gpu": "0"}}})
    created = cluster.create(quota("cap", 0), zero)
    assert "schedulingGates" not in created["spec"]
    assert "nvidia.com/gpu" not in {each["key"] for each in created["spec"]["tolerations"]}
    wait_row(url, created, gpus=0, node_name="cpu", released_at=None, queued_seconds=0)
    wait_status(cluster, "cap", usedGpus=0, queuedPods=0)


def test_airflow_pods_get_an_event_and_those_given_up_on_leave_the_queue(cluster, url):
    cluster.create(quota("cap", 3), *(pod(f"p{i:02}", labels=AIRFLOW) for i in range(16)))
    eventually(lambda: list(printed_statuses(cluster).values()).count("Queued"), 13)
    path = f"{NAMESPACES}/{cluster.namespace}/events"
    (event,) = eventually(lambda: cluster.api.list(path, fieldSelector="involvedObject.name=p15"))
    assert (event["reason"], event["message"]) == ("Queued", cluster.pod("p15")["status"]["message"])
    for name in ("p14", "p15"):
        row = wait_row(url, cluster.api.delete(pod_path(cluster.namespace, name)), state="deleted", started_at=None)
        assert row["released_at"] is None
    wait_status(cluster, "cap", queuedPods=11)


def test_argo_pods_carry_a_second_condition_while_held_and_run_two_at_a_time(cluster, url):
    with Auditor(cluster.api, cluster.namespace) as auditor:
        cluster.create(quota("cap", 2), *(pod(f"p{i}", labels=ARGO, run_seconds=0) for i in range(10)))
        reasons = {each["type"]: each["reason"] for each in wait_queued(cluster, "p9")["status"]["conditions"]}
        assert reasons == {
            "PodScheduled": "Queued",
            names.QUEUED_CONDITION: "Unschedulable",
            names.WAIT_CONDITION: "full",
        }
        assert printed_statuses(cluster)["p9"] == "Queued"
        cluster.start_kubelet()
        eventually(lambda: states(url, cluster.namespace), {f"p{i}": "succeeded" for i in range(10)})
        auditor.catch_up()
    assert auditor.peak["total"] == 2
    eventually(lambda: "Queued" not in str([each["status"] for each in cluster.pods().values()]))


def test_a_released_pod_that_no_node_can_take_is_pending_and_the_quota_says_so(cluster, url):
    too_large = cluster.create(quota("cap", 4), pod("eight", 8, labels=FLYTE))
    no_node = cluster.create(pod("nowhere", labels=FLYTE, nodeSelector={"no": "node"}))
    wait_queued(cluster, "eight", "exceeds the limit")
    wait_row(url, too_large, state="queued")
    wait_row(url, no_node, state="pending")
    wait_conditions(cluster, "cap", "Unschedulable", "PodsTooLarge")


def test_a_metaflow_control_pod_books_for_workers_that_come_later(cluster):
    def member(name):
        environment = {"env": [{"name": "MF_WORLD_SIZE", "value": "3"}]}
        return pod(name, labels={"jobset.sigs.k8s.io/jobset-name": "js"}, container=environment)

    cluster.create(quota("cap", 3), member("control"))
    cluster.wait_bound("control")
    cluster.create(pod("other"))
    wait_queued(cluster, "other")
    wait_status(cluster, "cap", usedGpus=1, bookedGpus=2)
    cluster.create(member("worker-0"), member("worker-1"))
    wait_status(cluster, "cap", usedGpus=3, bookedGpus=0)
    eventually(cluster.held, {"other"})
    eventually(lambda: all('"left":0' in str(cluster.pod(name)["metadata"]) for name in ("control", "worker-0")))
    cluster.remove(cluster.pod("worker-1"))
    eventually(cluster.held, set())


def test_the_booking_of_a_pytorchjob_whose_workers_never_come_lapses(cluster):
    environment = {"env": [{"name": "PET_NNODES", "value": "2:4"}]}
    master = pod("master", labels={"training.kubeflow.org/job-name": "bert"}, container=environment)
    cluster.create(quota("cap", 2), master)
    cluster.wait_bound("master")  # Until its PyTorchJob has been looked up, a later pod may pass it.
    cluster.create(pod("other"))
    wait_queued(cluster, "other")
    long_ago = f"{datetime.now(UTC) - timedelta(minutes=10):%Y-%m-%dT%H:%M:%SZ}"
    cluster.api.patch(
        pod_path(cluster.namespace, "master"), {"metadata": {"annotations": {names.RELEASED_AT: long_ago}}}
    )
    eventually(cluster.held, set())


def test_a_pod_waits_for_another_gate_first(cluster):
    cluster.create(quota("cap", 1), pod("a", schedulingGates=[{"name": "example.com/data"}]))
    wait_queued(cluster, "a", "example.com/data")
    wait_status(cluster, "cap", usedGpus=0)
    removal = {"spec": {"schedulingGates": [{"name": "example.com/data", "$patch": "delete"}]}}
    cluster.api.patch(pod_path(cluster.namespace, "a"), removal, STRATEGIC)
    cluster.wait_bound("a")


def test_a_pod_that_skipped_the_gate_counts_until_it_is_abandoned_on_a_dead_node(cluster):
    cluster.create(node("dying"), quota("cap", 1), pod("skipped", nodeName="dying"))
    wait_status(cluster, "cap", usedGpus=1)
    cluster.create(pod("next"))
    wait_queued(cluster, "next")
    cluster.api.delete(pod_path(cluster.namespace, "skipped"), gracePeriodSeconds=1)
    unknown = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
    cluster.api.patch(f"{NODES}/dying/status", unknown)
    eventually(cluster.held, set())


def test_a_percentage_follows_the_nodes(cluster):
    cluster.create(quota("share", "5%"), pod("a"))
    wait_conditions(cluster, "share", "NoCapacity", "PodsTooLarge")
    cluster.create(node("more"))
    wait_status(cluster, "share", limitGpus=1, usedGpus=1, conditions=[])


def test_a_namespace_pins_the_project_of_held_pods_and_can_exempt_them(cluster, url):
    pinned = cluster.new_namespace({names.PROJECT: "vision"})
    created = cluster.create(
        quota("vision", 0, match={"project": "vision"}), pod("a", namespace=pinned, project="other")
    )
    wait_queued(cluster, "a", namespace=pinned)
    cluster.api.patch(f"{NAMESPACES}/{pinned}", {"metadata": {"labels": {names.EXEMPT: "true"}}})
    wait_row(url, created, project="vision", state="starting")


def test_relabelling_a_released_pod_frees_nothing(cluster):
    cluster.create(quota("tier", 1, match={"selector": {"matchLabels": {"tier": "x"}}}))
    cluster.create(pod("a", labels={"tier": "x"}))
    cluster.wait_bound("a")
    cluster.kubectl("label", "pod", "a", "tier-")
    cluster.create(pod("b", labels={"tier": "x"}))
    wait_queued(cluster, "b")


def test_no_pod_shows_queued_once_its_gate_is_gone(cluster):
    path = pod_path(cluster.namespace)
    version = cluster.api.get(path)["metadata"]["resourceVersion"]
    cluster.create(quota("cap", 0), *(pod(f"p{i}", labels=ARGO) for i in range(8)))
    wait_queued(cluster, "p0")
    cluster.api.delete(f"{QUOTAS}/cap")  # While some are marked, and the marks of others are on their way.
    eventually(cluster.held, set())
    seen = [event["object"] for event in cluster.api.watch(path, version, seconds=1)]
    let_go = [each["status"] for each in seen if not each["spec"].get("schedulingGates")]
    assert len(let_go) >= 8
    assert [each for each in let_go if each.get("reason") or names.QUEUED_CONDITION in str(each)] == []


def test_ours_goes_before_a_gate_that_waits_to_be_the_last(cluster):
    volcano = {"name": "scheduling.volcano.sh/queue-allocation-gate"}
    cluster.create(quota("cap", 1), *(pod(name, schedulingGates=[volcano]) for name in "ab"))
    wait_queued(cluster, "b", "limit of 1")
    eventually(lambda: cluster.pod("a")["spec"]["schedulingGates"], [volcano])
    wait_status(cluster, "cap", usedGpus=1, queuedPods=1)


def test_a_row_keeps_why_its_pod_waited_and_a_release_rewrites_no_other_row(cluster, url):
    def row_versions():
        rows = query(
            url, "SELECT pod_name, xmin::text FROM gpuledger.task_rows WHERE namespace = %s", cluster.namespace
        )
        return {row["pod_name"]: row["xmin"] for row in rows if row["pod_name"] in "def"}

    cluster.create(quota("cap", 2, perUserLimit=1), pod("a", user="u"))
    cluster.wait_bound("a")
    made = {
        name: cluster.create(pod(name, gpus, user="u")) for name, gpus in zip("bcdef", (1, 1, 1, 1, 3), strict=True)
    }
    for name, reason in zip("def", ("user-limit", "user-limit", "too-large"), strict=True):
        wait_row(url, made[name], wait_reason=reason, wait_message=wait_queued(cluster, name)["status"]["message"])
    wait_row(url, cluster.create(pod("later", 3)))
    before = row_versions()
    cluster.run_to_end("a")
    cluster.run_to_end("b")
    wait_row(url, made["c"], state="starting", wait_reason="user-limit", quotas=["cap"])
    assert row_versions() == before
    cluster.remove(made["f"])
    wait_row(url, made["f"], state="deleted", wait_reason="too-large")


def test_a_copy_of_a_released_pod_counts_against_its_own_project(cluster):
    other = cluster.new_namespace({names.PROJECT: "speech"})
    cluster.create(quota("speech", 2, match={"project": "speech"}), pod("own", 2, namespace=other))
    cluster.create(pod("a", 2, project="vision"))
    cluster.wait_bound("own", other)
    original = cluster.wait_bound("a")
    cluster.create(pod("a", 2, namespace=other, annotations=original["metadata"]["annotations"], nodeName="big"))
    wait_status(cluster, "speech", usedGpus=4)
    wait_conditions(cluster, "speech", "OverLimit")
