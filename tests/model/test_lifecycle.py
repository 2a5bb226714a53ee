"""States and times, from pods as the API server and a kubelet leave them."""

import pytest

from gpuledger.model.pods.lifecycle import Lifecycle
from gpuledger.model.pods.pod import PodReader
from gpuledger.model.values import rfc3339

T0 = 1_772_000_000
GPU = {"resources": {"limits": {"nvidia.com/gpu": "1"}}}
GATE = [{"name": "gpuledger.io/quota"}]


def at(seconds):
    return rfc3339(T0 + seconds)


def condition(kind, status, seconds, **more):
    return {"type": kind, "status": status, "lastTransitionTime": at(seconds), **more}


def running(since, name="task", **more):
    return {"name": name, "state": {"running": {"startedAt": at(since)}}, **more}


def ended(since, until, code=0, reason="Completed", name="task"):
    end = {"startedAt": at(since), "finishedAt": at(until), "exitCode": code, "reason": reason, "message": "the log"}
    return {"name": name, "state": {"terminated": end}}


def waiting(reason):
    return {"name": "task", "state": {"waiting": {"reason": reason}}}


def deleting(asked_at, grace):
    return {"deletionTimestamp": at(asked_at + grace), "deletionGracePeriodSeconds": grace}


def life(phase="Pending", *statuses, spec=None, metadata=None, conditions=(), gone=False, **status):
    """Of a pod that was created at 0 and, unless `spec` says otherwise, bound at 20. Times are after T0."""
    spec = {"containers": [{"name": "task", **GPU}], "nodeName": "node-1", **(spec or {})}
    bound = [condition("PodScheduled", "True", 20)] if spec["nodeName"] else []
    body = {
        "metadata": {"name": "p", "namespace": "team-a", "creationTimestamp": at(0), **(metadata or {})},
        "spec": spec,
        "status": {"phase": phase, "conditions": [*bound, *conditions], "containerStatuses": statuses, **status},
    }
    pod = PodReader().read(body, gone=gone)
    assert "the log" not in repr(pod)
    times = {name: time - T0 for name, time in pod.life._asdict().items() if name.endswith("_at") and time}
    return pod.life._replace(**times)


def test_each_state_on_the_way_to_success():
    released = {"annotations": {"gpuledger.io/released-at": at(10)}}
    assert life(spec={"nodeName": None, "schedulingGates": GATE}, metadata=released) == Lifecycle("queued", 0)
    assert life(spec={"nodeName": None}, metadata=released) == Lifecycle("pending", 0, 10)
    assert life("Pending", waiting("ImagePullBackOff"), metadata=released) == Lifecycle("starting", 0, 10, 20)
    assert life("Running", running(30), metadata=released) == Lifecycle("running", 0, 10, 20, 30)
    done = Lifecycle("succeeded", 0, 10, 20, 30, 47, "Completed", 0)
    assert life("Succeeded", ended(30, 47), metadata=released) == done


def test_another_controllers_gate_is_not_our_queue():
    assert life(spec={"nodeName": None, "schedulingGates": [{"name": "example.com/gate"}]}).state == "pending"


def test_a_pod_born_with_its_node_was_scheduled_when_created():
    born = {"managedFields": [{"fieldsV1": {"f:spec": {"f:nodeName": {}}}}]}
    assert life(metadata=born).scheduled_at == 0


@pytest.mark.parametrize(
    ("containers", "start"),
    [
        ([{"name": "a"}, {"name": "b", **GPU}, {"name": "main"}], 33),
        ([{"name": "a"}, {"name": "b", **GPU}], 32),
        ([{"name": "b"}, {"name": "a"}], 32),
    ],
)
def test_the_main_container_is_main_else_the_first_with_a_gpu_else_the_first(containers, start):
    job = {"labels": {"batch.kubernetes.io/job-name": "j"}}
    statuses = (running(31, "a"), running(32, "b"), running(33, "main"))
    assert life("Running", *statuses, spec={"containers": containers}, metadata=job).started_at == start


def test_a_restart_keeps_the_earlier_start_and_is_no_end():
    restarted = running(60, lastState=ended(30, 50, 1, "Error")["state"])
    assert life("Running", restarted) == Lifecycle("running", 0, None, 20, 30)


def test_the_reason_is_the_cause_nearest_the_root():
    killed = ended(30, 40, 137, "Error")
    preempted = [condition("DisruptionTarget", "True", 39, reason="PreemptionByScheduler")]
    assert life("Failed", ended(30, 40, 137, "OOMKilled"))[-2:] == ("OOMKilled", 137)
    assert life("Failed", killed, conditions=preempted)[-2:] == ("PreemptionByScheduler", 137)
    assert life("Failed", killed, reason="Evicted")[-2:] == ("Evicted", 137)


def test_a_failed_init_container_ends_a_pod_that_never_started():
    found = life("Failed", waiting("PodInitializing"), initContainerStatuses=[ended(21, 25, 2, "Error", "init")])
    assert found == Lifecycle("failed", 0, None, 20, None, 25, "Error", 2)


def test_a_container_that_could_not_start_has_no_start():
    assert life("Failed", ended(-T0, 25, 128, "StartError")) == Lifecycle(
        "failed", 0, None, 20, None, 25, "StartError", 128
    )


def test_an_end_with_no_time_has_none():
    assert life("Failed", reason="UnexpectedAdmissionError").finished_at is None


@pytest.mark.parametrize("phase", ["Succeeded", "Failed"])
@pytest.mark.parametrize("grace", [30, 0])
def test_deletion_before_the_end_wins_over_the_last_phase(phase, grace):
    found = life(phase, ended(30, 45), metadata=deleting(40, grace), gone=not grace)
    assert (found.state, found.finished_at) == ("deleted", 45)


@pytest.mark.parametrize("asked_at", [45, 900])
def test_deletion_after_the_end_changes_nothing(asked_at):
    assert life("Succeeded", ended(30, 45), metadata=deleting(asked_at, 0), gone=True) == life(
        "Succeeded", ended(30, 45)
    )


def test_a_terminating_pod_has_not_finished():
    assert life("Running", running(30), metadata=deleting(40, 30)) == Lifecycle("deleted", 0, None, 20, 30)


def test_pods_deleted_before_they_ran():
    held = {"nodeName": None, "schedulingGates": GATE}
    gone = {"metadata": deleting(40, 0), "gone": True}
    assert life(spec=held, reason="Queued", **gone) == Lifecycle("deleted", 0, finished_at=40)
    stuck = Lifecycle("deleted", 0, None, 20, None, 40, "ImagePullBackOff")
    assert life("Pending", waiting("ImagePullBackOff"), **gone) == stuck


def test_times_are_not_clamped():
    assert life("Succeeded", ended(-5, 10**9))[4:6] == (-5, 10**9)
