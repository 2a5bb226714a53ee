"""Replicas that die, stop, freeze and restart."""

import sys
from concurrent.futures import ThreadPoolExecutor

from gpuledger.kube.api import QUOTAS
from gpuledger.kube.lease import LEASE
from gpuledger.model.pods.status import conditions_of
from gpuledger.sandbox import lifecycle
from tests.support.auditor import Auditor
from tests.support.builders import node, pod, quota
from tests.support.ledger import gaps, query, states
from tests.support.queue import gpuledger, leads, printed_statuses, replicas, wait_queued, wait_status
from tests.support.waiting import eventually


def test_releases_resume_within_20_seconds_of_a_kill_and_3_of_a_sigterm(cluster, database_url):
    first, *others = replicas(cluster, 3, database_url=database_url)
    cluster.create(node("n"), quota("cap", 1), *(pod(name) for name in "abc"))
    wait_queued(cluster, "c")
    cluster.wait_bound("a")

    first.kill()
    cluster.run_to_end("a")
    eventually(cluster.held, {"c"}, timeout=20)

    (second,) = filter(leads, others)
    cluster.wait_bound("b")
    with ThreadPoolExecutor(1) as pool:
        exit_code = pool.submit(second.terminate)
        eventually(lambda: second.status("/readyz") != 200)
        cluster.run_to_end("b")
        eventually(cluster.held, set(), timeout=3)
    assert exit_code.result() == 0
    assert [operator for operator in others if operator.exit_code is None and leads(operator)]

    eventually(lambda: states(database_url, cluster.namespace), {"a": "succeeded", "b": "succeeded", "c": "starting"})
    assert gaps(database_url) == []
    eventually(lambda: cluster.plane.gates_gpu_pods(cluster.namespace))


def test_a_leader_frozen_under_load_and_woken_releases_nothing_from_stale_state(cluster):
    frozen, *others = replicas(cluster, 3)
    cluster.create(node("n"), quota("cap", 0), *(pod(f"p{i:02}", run_seconds=0.3) for i in range(60)))
    cluster.start_kubelet()
    with Auditor(cluster.api, cluster.namespace) as auditor:
        cluster.api.patch(f"{QUOTAS}/cap", {"spec": {"limit": 3}})
        eventually(lambda: len(auditor.released) > 6)
        frozen.freeze()
        # On waking it finds free GPUs and a backlog, though the new leader has given those GPUs to others.
        successor = eventually(lambda: next(filter(leads, others), None))
        eventually(lambda: successor.metric("gpuledger_releases_total") >= 3)
        frozen.thaw()
        eventually(lambda: {each["status"]["phase"] for each in cluster.pods().values()}, {"Succeeded"}, interval=0.3)
        auditor.catch_up()
    assert auditor.peak["total"] == 3
    assert [leads(each) for each in (frozen, *others)].count(True) == 1
    assert not leads(frozen)
    assert sum(each.metric("gpuledger_releases_total") for each in others if each is not successor) == 0
    eventually(lambda: set(printed_statuses(cluster).values()), {"Completed"})


def test_a_restart_counts_no_finished_pod_and_changes_no_old_row(cluster, database_url):
    operator = cluster.start_operator(database_url=database_url)
    cluster.create(node("n"), quota("cap", 2), pod("good"), pod("bad"))
    cluster.run_to_end("good")
    cluster.run_to_end("bad", 1)
    eventually(lambda: states(database_url, cluster.namespace), {"good": "succeeded", "bad": "failed"})
    old_rows = "SELECT * FROM gpuledger.placements WHERE pod_name IN ('good', 'bad') ORDER BY 1"
    before = query(database_url, old_rows)
    assert operator.terminate() == 0
    assert "holderIdentity" not in cluster.api.get(LEASE)["spec"]

    cluster.start_operator(database_url=database_url)
    cluster.create(pod("c"), pod("d"))
    wait_status(cluster, "cap", usedGpus=2, queuedPods=0)
    eventually(lambda: len(states(database_url, cluster.namespace)), 4)
    assert query(database_url, old_rows) == before


def test_with_every_replica_down_only_gpu_pods_are_refused(cluster):
    cluster.create(node("n"))
    cluster.start_operator().kill()
    cluster.create(pod("cpu", 0))
    cluster.wait_bound("cpu")
    assert cluster.plane.gates_gpu_pods(cluster.namespace) is None


def test_a_pod_released_while_no_operator_ran_loses_its_queued_mark(cluster):
    operator = cluster.start_operator()
    cluster.create(node("n"), quota("cap", 0), pod("a"))
    wait_queued(cluster, "a")
    operator.terminate()
    cluster.kubectl("patch", "pod", "a", "--type=merge", "-p", '{"spec": {"schedulingGates": null}}')
    lifecycle.pull(cluster.api, cluster.wait_bound("a"))
    assert cluster.pod("a")["status"]["reason"] == "Queued"
    cluster.start_operator()
    eventually(lambda: "reason" not in cluster.pod("a")["status"])
    assert printed_statuses(cluster) == {"a": "ContainerCreating"}


def test_a_release_by_hand_is_not_undone_by_the_leaders_marks(cluster):
    cluster.start_operator()
    held = [f"p{index}" for index in range(10)]
    cluster.create(quota("cap", 0), *map(pod, held))
    for name in held:
        wait_queued(cluster, name)
    gpuledger(cluster, "release", "--all", "-n", cluster.namespace)
    assert cluster.held() == set()


BROKEN_RELEASER = """
from gpuledger.cli.main import main
from gpuledger.queue import Queue
step = Queue.step
Queue.step = lambda queue, now, **more: 1 / 0 if queue.entries else step(queue, now, **more)
main()
"""


def test_a_dead_task_fails_the_liveness_probe_and_ends_the_leadership(cluster):
    operator = cluster.start_operator(program=[sys.executable, "-c", BROKEN_RELEASER])
    eventually(lambda: leads(operator))
    assert operator.status("/healthz") == 200
    cluster.create(pod("a"))
    eventually(lambda: operator.status("/healthz"), 500)
    assert not leads(operator)


def test_a_setting_keeps_the_reason_by_which_an_autoscaler_knows_a_gated_pod(cluster):
    cluster.start_operator("--keep-gated-reason")
    cluster.create(node("n"), quota("cap", 0), pod("a"))
    scheduled = conditions_of(wait_queued(cluster, "a", "limit of 0"))["PodScheduled"]
    assert (scheduled["reason"], "limit of 0" in scheduled["message"]) == ("SchedulingGated", True)
    assert printed_statuses(cluster) == {"a": "SchedulingGated"}
    cluster.api.delete(f"{QUOTAS}/cap")
    assert "reason" not in cluster.wait_bound("a")["status"]


SLOW_RELEASER = """
from gpuledger.cli.main import main
from gpuledger.queue import Queue
def step(queue, now, **more):
    if queue.entries:
        print("It decides.", flush=True)
    while queue.entries:
        pass
Queue.step = step
main()
"""


def test_admission_does_not_wait_for_a_decision(cluster):
    operator = cluster.start_operator(program=[sys.executable, "-c", SLOW_RELEASER])
    cluster.create(pod("first"))
    eventually(lambda: "It decides." in operator.log())
    cluster.create(pod("second"))
    operator.kill()
    assert cluster.held() == {"first", "second"}
