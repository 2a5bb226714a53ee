"""For how long a pod is charged, when it is first seen twenty days after its end."""

import pytest

from gpuledger.ledger.rows import placement_of
from gpuledger.model.pods.charge import Charge
from gpuledger.model.pods.pod import PodReader
from tests.model.test_lifecycle import GPU, T0, at, condition, deleting, ended, running, waiting

WEEKS_LATER = 20 * 86400
BOUND = condition("PodScheduled", "True", 20)
NOT_READY = condition("Ready", "False", 21)


def read(status, *, reported=None, metadata=None, spec=None, gone=False):
    """Of a pod that was created at 0. `reported` is when the API server took its last status."""
    writes = (
        [{"subresource": "status", "time": at(reported), "fieldsV1": {"f:status": {"f:phase": {}}}}] if reported else []
    )
    metadata = {"name": "p", "namespace": "a", "uid": "u", "creationTimestamp": at(0), **(metadata or {})}
    spec = {"nodeName": "n", "containers": [{"name": "task", **GPU}], **(spec or {})}
    body = {"metadata": metadata | {"managedFields": writes}, "spec": spec, "status": status}
    return PodReader().read(body, gone=gone)


def held(*containers, phase="Failed", status=None, **more):
    whole = {"phase": phase, "startTime": at(21), "conditions": [BOUND, NOT_READY], "containerStatuses": containers}
    row = placement_of(read(whole | (status or {}), **more), "project", T0 + WEEKS_LATER)
    return row.scheduled_at - T0, row.closed_at - T0


@pytest.mark.parametrize("skew", [0, -300, 300, -86400, 86400])
def test_a_wrong_node_clock_changes_nothing(skew):
    since, until = held(ended(25 + skew, 49 + skew), status={"startTime": at(21 + skew)}, reported=50)
    assert (since, until) == (20, 50 if skew else 49)


@pytest.mark.parametrize(("taken", "exited"), [(21 - 300, 49), (21, 49 - 300)])
def test_a_node_clock_that_is_set_while_the_pod_runs(taken, exited):
    assert held(ended(taken, exited), status={"startTime": at(taken)}, reported=50) == (20, 50)


@pytest.mark.parametrize(("skew", "until"), [(0, 49), (-300, 48)])
def test_a_status_that_is_written_again_adds_nothing(skew, until):
    assert held(ended(25 + skew, 49 + skew), status={"startTime": at(21 + skew)}, reported=WEEKS_LATER) == (20, until)


def test_a_proxy_or_a_sidecar_holds_the_pod_after_main():
    assert held(ended(25, 49), ended(25, 900, name="proxy"), reported=901) == (20, 900)
    assert held(ended(25, 49), status={"initContainerStatuses": [ended(22, 79, name="log")]}, reported=80) == (20, 79)


def test_a_failed_init_container_ends_it_and_a_finished_one_does_not():
    failed, done = ({"initContainerStatuses": [ended(22, 30, code, name="init")]} for code in (1, 0))
    assert held(waiting("PodInitializing"), status=failed, reported=WEEKS_LATER) == (20, 30)
    assert held(waiting("ImagePullBackOff"), status=done | {"reason": "Evicted"}, reported=600) == (20, 600)


@pytest.mark.parametrize("main", [waiting("ImagePullBackOff"), ended(300, 301, 1) | {"restartCount": 5}])
def test_a_pod_that_is_stopped_while_no_container_runs_was_held_until_then(main):
    late = {"status": {"reason": "DeadlineExceeded"}, "spec": {"activeDeadlineSeconds": 579}}
    assert held(main, reported=WEEKS_LATER, **late) == (20, 600)
    evicted = {"reason": "Evicted", "conditions": [BOUND, condition("DisruptionTarget", "True", 600)]}
    assert held(main, status=evicted, reported=WEEKS_LATER) == (20, 600)
    assert held(main, metadata=deleting(599, 30), reported=600) == (20, 600)


def test_a_grace_period_counts_as_far_as_it_is_used():
    assert held(ended(25, 700, 143), metadata=deleting(100, 3600), reported=701) == (20, 700)


def test_a_forced_deletion_ends_it_whatever_main_did():
    for main in (running(25), ended(25, 49)):
        assert held(main, phase="Running", metadata=deleting(600, 0), reported=50, gone=True) == (20, 600)


@pytest.mark.parametrize(("taken", "expected"), [(3601, 3601), (3301, 3600), (3901, 3602)])
def test_a_rejected_pod_is_charged_neither_its_wait_nor_the_time_since(taken, expected):
    rejected = {"reason": "OutOfnvidia.com/gpu", "startTime": at(taken), "conditions": []}
    released = {"annotations": {"gpuledger.io/released-at": at(3600)}}
    assert held(status=rejected, metadata=released, reported=3602) == (expected, expected)


@pytest.mark.parametrize(
    ("uid", "released", "holds"),
    [("u", -900, True), ("another", 5, False), (None, 5, True)],
)
def test_a_charge_holds_only_for_the_pod_that_it_was_written_on(uid, released, holds):
    notes = {"gpuledger.io/charge": Charge("old", uid=uid).to_text(), "gpuledger.io/released-at": at(released)}
    pod = read({}, metadata={"annotations": notes})
    assert (pod.task.project, pod.life.released_at) == (("old", T0 + released) if holds else (None, None))
