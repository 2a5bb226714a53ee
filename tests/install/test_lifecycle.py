"""Install and uninstall as the docs give them, on a cluster that starts empty."""

import pytest

from gpuledger.model import names
from gpuledger.sandbox.client import object_path
from tests.install.installing import (
    SECRETS,
    WEBHOOK,
    blocks_under,
    rendered,
    run_as_written,
    start_as_deployed,
    wait_for_the_policy,
)
from tests.support.builders import node, pod, quota
from tests.support.cluster import POLICIES, Cluster
from tests.support.control_plane import ControlPlane
from tests.support.waiting import eventually

(BASE,) = blocks_under("getting-started/kustomize.md", "Apply the manifests", "yaml")


@pytest.fixture
def empty():
    with ControlPlane() as plane, Cluster(plane) as cluster:
        yield cluster


def test_install_apply_again_and_uninstall(empty, own_kustomization):
    cluster, plane, directory = empty, empty.plane, own_kustomization(BASE)
    plane.kubectl("apply", "--warnings-as-errors", "-k", directory)
    plane.kubectl("wait", "--for=condition=Established", "crd/gpuquotas.gpuledger.io")
    cluster.create(node("n1"), quota("cap", 1), pod("before-the-operator"))
    cluster.wait_bound("before-the-operator")
    operator = start_as_deployed(cluster)
    wait_for_the_policy(cluster)

    def filled_in():
        return cluster.api.get(WEBHOOK)["webhooks"], cluster.api.get(f"{SECRETS}/gpuledger-webhook-tls")["data"]

    before = filled_in()
    operator.freeze()  # Or it could mend the damage before we look.
    for how in (["--server-side=false"], ["--server-side"], ["--server-side", "--field-manager=gitops"], []):
        plane.kubectl("apply", *how, "-k", directory)
        assert filled_in() == before
        difference = plane.kubectl("diff", *how, "-k", directory, check=False)
        assert (difference.returncode, difference.stdout) == (0, ""), how
    operator.thaw()

    cluster.create(pod("held"))
    eventually(lambda: cluster.pod("held")["status"].get("reason"), names.QUEUED)

    (commands,) = blocks_under("tasks/upgrade.md", "Uninstall with kustomize", "sh")
    operator.terminate()  # What scaling to 0 does where a kubelet runs.
    run_as_written(plane, commands, directory.parent)

    assert "reason" not in cluster.wait_bound("held")["status"]
    assert [body["kind"] for body in rendered(plane, directory) if cluster.api.find(object_path(body))] == []
    eventually(lambda: [each for path in POLICIES[:2] for each in cluster.api.list(path)], [])
    cluster.create(pod("afterwards"))
    cluster.wait_bound("afterwards")
    assert not any(body["metadata"].get("finalizers") for body in cluster.pods().values())
