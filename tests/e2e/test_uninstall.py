"""The uninstall steps of the docs. `conftest.py` runs this file after those that need the install."""

from gpuledger.sandbox.client import object_path
from tests.e2e.harness.tasks import task
from tests.install.installing import blocks_under, rendered
from tests.support.builders import quota
from tests.support.ledger import wait_row
from tests.support.queue import printed_statuses, wait_queued
from tests.support.waiting import eventually


def test_uninstalling_starts_held_pods_and_spares_running_ones_and_the_ledger(cluster, installed, node, database_url):
    running = cluster.create(quota("cap", 1), task("running"))
    cluster.wait_bound("running")  # Pods of one second go by name.
    cluster.create(task("held"))
    wait_queued(cluster, "held")
    wait_row(database_url, running, state="running")
    container = cluster.pod("running")["status"]["containerStatuses"][0]["containerID"]

    (commands,) = blocks_under("tasks/upgrade.md", "Uninstall with kustomize", "sh")
    installed.shell(commands)

    cluster.create(task("afterwards"))
    eventually(lambda: printed_statuses(cluster), dict.fromkeys(["running", "held", "afterwards"], "Running"))
    assert cluster.pod("running")["status"]["containerStatuses"][0]["containerID"] == container
    manifests = rendered(cluster.plane, installed.directory / "my-cluster")
    assert [body["kind"] for body in manifests if cluster.api.find(object_path(body))] == []
    eventually(lambda: "/opt/gpuledger" not in node.run("busybox", "ps", "-o", "args"))
    wait_row(database_url, running, state="running")
