import os
from datetime import UTC, datetime

import psutil
import pytest

from gpuledger.kube.api import pod_path
from gpuledger.sandbox import kubelet, lifecycle
from gpuledger.sandbox.reaper import is_alive
from tests.support.builders import node, pod
from tests.support.pod_edits import bind, set_reason
from tests.support.waiting import eventually


@pytest.fixture(autouse=True)
def _one_node(cluster):
    cluster.create(node("n1"))


def shown(cluster, name):
    return cluster.kubectl("get", "pod", name, "--no-headers").stdout.split()[2]


def ending(cluster, name):
    eventually(lambda: cluster.pod(name)["status"]["phase"] in lifecycle.ENDED)
    return cluster.pod(name)["status"]["containerStatuses"][0]["state"]["terminated"]


def test_steps_by_hand_show_in_kubectl_and_keep_their_times(cluster):
    cluster.create(pod("a"))
    bound = cluster.wait_bound("a")
    pulled, started, finished = (datetime(2030, 1, 1, hour, tzinfo=UTC) for hour in (1, 2, 3))

    lifecycle.pull(cluster.api, bound, "ImagePullBackOff", at=pulled)
    assert shown(cluster, "a") == "ImagePullBackOff"
    lifecycle.start(cluster.api, bound, at=started)
    assert shown(cluster, "a") == "Running"
    status = lifecycle.finish(cluster.api, bound, 137, "OOMKilled", at=finished)["status"]
    assert shown(cluster, "a") == "OOMKilled"

    assert (status["phase"], status["startTime"]) == ("Failed", "2030-01-01T01:00:00Z")
    assert ending(cluster, "a") == {
        "exitCode": 137,
        "reason": "OOMKilled",
        "startedAt": "2030-01-01T02:00:00Z",
        "finishedAt": "2030-01-01T03:00:00Z",
    }


def test_a_pod_ends_as_its_annotations_say(cluster):
    cluster.start_kubelet()
    sidecar = {"name": "proxy", "image": "proxy", "restartPolicy": "Always"}
    cluster.create(
        pod("odd", run_seconds="soon"),
        pod("good", run_seconds=0, initContainers=[{"name": "fetch", "image": "fetch"}, sidecar]),
        pod("bad", run_seconds=0.1, annotations={kubelet.EXIT_CODE: "137", kubelet.REASON: "OOMKilled"}),
    )
    assert (ending(cluster, "good")["reason"], ending(cluster, "bad")["reason"]) == ("Completed", "OOMKilled")
    eventually(lambda: cluster.pod("odd")["status"]["phase"], "Running")


def test_a_deleted_pod_ends_and_goes(cluster):
    cluster.start_kubelet()
    cluster.create(pod("a"))
    eventually(lambda: cluster.pod("a")["status"]["phase"], "Running")
    version = cluster.api.delete(pod_path(cluster.namespace, "a"))["metadata"]["resourceVersion"]
    last = next(e for e in cluster.api.watch(pod_path(cluster.namespace), version) if e["type"] == "DELETED")
    assert last["object"]["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 143


def test_a_reason_that_came_with_the_pod_is_kept_until_its_phase_changes(cluster):
    cluster.start_kubelet(pull_seconds=3600)
    cluster.create(pod("a", schedulerName="none"))
    set_reason(cluster, "a", "Earlier")
    bind(cluster, "a", "n1")
    eventually(lambda: cluster.pod("a")["status"].get("containerStatuses"))
    set_reason(cluster, "a", None)
    eventually(lambda: cluster.pod("a")["status"].get("reason"), "Earlier")
    assert "reason" not in lifecycle.start(cluster.api, cluster.pod("a"))["status"]


def test_a_started_pod_has_an_address_of_its_own(cluster):
    statuses = [lifecycle.start(cluster.api, cluster.create(pod(name, nodeName="n1")))["status"] for name in "ab"]
    assert len({status["podIP"] for status in statuses}) == 2
    assert all(status["podIPs"] == [{"ip": status["podIP"]}] for status in statuses)


def test_a_command_does_not_run_unless_asked(cluster, tmp_path):
    cluster.start_kubelet()
    cluster.create(pod("a", run_seconds=0.5, container={"command": ["touch", str(tmp_path / "ran")]}))
    assert ending(cluster, "a")["exitCode"] == 0
    assert not (tmp_path / "ran").exists()


def test_when_asked_a_command_runs_with_the_pods_environment(cluster):
    running = cluster.start_kubelet(run_commands_with={"PATH": os.defpath})
    env = [
        {"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
        {"name": "WHERE", "value": "on $(NODE)"},
    ]
    cluster.create(pod("missing", container={"command": ["no-such-program"]}))
    created = cluster.create(pod("a", container={"command": ["sh", "-c"], "args": ["echo $WHERE; exit 3"], "env": env}))
    assert ending(cluster, "a")["exitCode"] == 3
    assert running.output(created) == "on n1\n"
    assert ending(cluster, "missing")["reason"] == "StartError"


def test_deleting_a_pod_ends_its_command_and_that_commands_children(cluster):
    running = cluster.start_kubelet(run_commands_with={"PATH": os.defpath})
    created = cluster.create(pod("a", container={"command": ["sh", "-c", "sleep 600 & echo $!; wait"]}))
    child = psutil.Process(int(eventually(lambda: running.output(created))))
    cluster.api.delete(pod_path(cluster.namespace, "a"))
    eventually(cluster.pods, {})
    assert not is_alive(child)
