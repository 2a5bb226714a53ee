"""What the sandbox's kubelet copies from the real one. `tests/sandbox/test_kubelet.py` asks the same of the copy."""

from tests.e2e.harness.images import BUSYBOX
from tests.e2e.harness.namespaces import NODE_NAME
from tests.e2e.harness.tasks import task
from tests.e2e.harness.witness import Witness, is_running, waits_with
from tests.support.pod_edits import bind, set_reason
from tests.support.waiting import eventually


def test_a_reason_that_came_with_the_pod_is_kept_until_its_phase_changes(cluster):
    with Witness(cluster) as witness:
        waits = {"image": "missing", "imagePullPolicy": "Never"}
        cluster.create(task("a", gpus=0, container=waits, schedulerName="none"))
        set_reason(cluster, "a", "Earlier")
        bind(cluster, "a", NODE_NAME)
        waiting = witness.first("a", waits_with("ErrImageNeverPull")).body["status"]
        assert (waiting["reason"], waiting["podIPs"]) == ("Earlier", [{"ip": waiting["podIP"]}])
        set_reason(cluster, "a", None)
        eventually(lambda: cluster.pod("a")["status"].get("reason"), "Earlier")
        cluster.kubectl("set", "image", "pod/a", f"main={BUSYBOX}")
        assert "reason" not in witness.first("a", is_running).body["status"]
