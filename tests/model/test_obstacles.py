"""What a row says kept its pod from starting."""

import pytest

from gpuledger.ledger.rows import placement_of
from gpuledger.model.pods.pod import PodReader
from tests.support.builders import pod

SECRET = "https://blobs.example.com/layer?X-Amz-Signature=NEVER-STORE"
OURS, VOLCANO = "gpuledger.io/quota", "scheduling.volcano.sh/queue-allocation-gate"


def read(status=None, gates=(), node="n", **more):
    body = pod("p", namespace="team", nodeName=node, schedulingGates=[{"name": gate} for gate in gates], **more)
    return PodReader().read(body | {"status": status})


def wait(*parts, **more):
    row = placement_of(read(*parts, **more), "project", 1)
    assert "NEVER-STORE" not in repr(row)
    return row.wait_reason, row.wait_message


def waiting(reason, message="", name="main", **more):
    return {"name": name, "image": "repo/train:1", "state": {"waiting": {"reason": reason, "message": message}}, **more}


@pytest.mark.parametrize(
    ("reason", "told", "kept"),
    [
        ("ImagePullBackOff", f"{SECRET}: 403 Forbidden", 'cannot get the image "repo/train:1": 403 Forbidden.'),
        ("CreateContainerConfigError", 'secret "keys" not found', 'cannot be started: secret "keys" not found.'),
        ("RunContainerError", 'exec: "train --token NEVER-STORE": permission denied', "cannot be started."),
    ],
)
def test_only_harmless_phrases_of_a_kubelets_message_are_kept(reason, told, kept):
    assert wait({"containerStatuses": [waiting(reason, told)]}) == (reason, f'Container "main" {kept}')


def test_an_image_name_that_is_a_url_is_not_kept():
    status = {"containerStatuses": [waiting("InvalidImageName", image="https://me:NEVER-STORE@example.com/a")]}
    assert wait(status) == ("InvalidImageName", 'Container "main" cannot get its image.')


def test_ordinary_waits_and_trouble_after_the_start_are_no_obstacle():
    ran = {"terminated": {"startedAt": "2026-01-01T00:00:00Z", "exitCode": 1}}
    for main in (waiting("ContainerCreating"), waiting("PodInitializing"), waiting("CrashLoopBackOff", lastState=ran)):
        assert wait({"containerStatuses": [main]}) == (None, None)


def test_an_init_containers_crash_loop_reads_the_same_in_each_of_its_turns():
    exited = {"name": "fetch", "restartCount": 2, "state": {"terminated": {"exitCode": 1, "message": SECRET}}}
    for init in (exited, waiting("CrashLoopBackOff", "back-off 10s", "fetch")):
        status = {"initContainerStatuses": [init], "containerStatuses": [waiting("PodInitializing")]}
        assert wait(status) == ("CrashLoopBackOff", 'Init container "fetch" keeps failing.')


def test_a_rejection_is_an_obstacle_and_a_deadline_is_not():
    short = "Node didn't have enough resource: nvidia.com/gpu, requested: 8, used: 1, capacity: 8"
    rejected = {"phase": "Failed", "reason": "OutOfnvidia.com/gpu", "message": f"Pod was rejected: {short}"}
    assert wait(rejected) == ("OutOfnvidia.com/gpu", f"Its node rejected it: {short}.")
    killed = {"name": "fetch", "state": {"terminated": {"exitCode": 137}}}
    late = {"phase": "Failed", "reason": "DeadlineExceeded", "containerStatuses": [waiting("PodInitializing")]}
    assert wait(late | {"initContainerStatuses": [killed]}) == (None, None)


def test_the_schedulers_cause_is_kept_and_our_own_mark_is_not():
    def scheduled(reason):
        return {"conditions": [{"type": "PodScheduled", "status": "False", "reason": reason, "message": "0/3 nodes"}]}

    assert wait(scheduled("Unschedulable"), node=None) == ("Unschedulable", "0/3 nodes")
    assert wait(scheduled("Queued"), [OURS], node=None) == (None, None)
    assert read(scheduled("SchedulingGated") | {"reason": "Queued"}, [OURS], node=None).queued_message == "0/3 nodes"


def test_we_go_before_a_gate_that_waits_to_be_last():
    assert read(gates=[OURS, VOLCANO, "example.com/a"], node=None).other_gates == ("example.com/a",)
    assert wait(gates=[OURS, VOLCANO], node=None) == (None, None)
    assert wait(gates=[VOLCANO], node=None) == ("other-gate", f"Waiting for the scheduling gate {VOLCANO}.")


def test_a_row_has_the_queues_inputs_and_its_word_wins():
    group = {"gpuledger.io/group": "g", "gpuledger.io/group-size": "3"}
    selector = {"nvidia.com/gpu.product": "NVIDIA-A10G"}
    held = read(None, [OURS, "example.com/a"], None, labels=group, priority=7, nodeSelector=selector)
    row = placement_of(held, "project", 1, quotas=("b", "a"), wait=("full", "Waiting."))
    assert (row.priority, row.requested_gpu_models, row.group_name, row.group_size) == (7, ("A10G",), "g", 3)
    assert (row.quotas, row.wait_reason, row.other_gates, row.ungated_at) == (
        ("a", "b"),
        "full",
        ("example.com/a",),
        None,
    )
