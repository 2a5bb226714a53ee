"""The `ui` component, set up with the commands of docs/tasks/site.md."""

import urllib3

from gpuledger.sandbox.processes import LOOPBACK, Workspace
from tests.e2e.harness.namespaces import NODE_ADDRESS
from tests.e2e.harness.tasks import task
from tests.install.installing import blocks_under
from tests.support.builders import quota
from tests.support.ledger import wait_row
from tests.support.queue import wait_queued
from tests.support.waiting import eventually


def test_the_site_shows_the_queue_and_the_ledger_through_a_forwarded_port(cluster, installed, database_url):
    (block,) = blocks_under("tasks/site.md", "In a cluster", "sh")
    *set_up, forward = block.strip().splitlines()
    database = database_url.rpartition("@")[2].replace(LOOPBACK, NODE_ADDRESS)
    installed.choose("ui")
    installed.shell("\n".join(set_up).replace("HOST:5432/DATABASE", database))

    done = cluster.create(quota("cap", 1), task("has-ended", "true"))
    cluster.create(task("holds-the-gpu"), task("still-waits"))
    wait_row(database_url, done, state="succeeded")
    wait_queued(cluster, "still-waits")
    cluster.remove(done)
    installed.kubectl("rollout", "status", "deployment/gpuledger-ui")

    (site,) = installed.pods("ui").values()
    probe = site["spec"]["containers"][0]["livenessProbe"]["exec"]["command"]
    eventually(lambda: installed.kubectl("exec", site["metadata"]["name"], "--", *probe, check=False).returncode, 0)

    def page(path):
        response = urllib3.request("GET", f"http://{LOOPBACK}:8000{path}", retries=False, timeout=60)
        assert response.status == 200
        return response.data.decode()

    with Workspace() as workspace:
        forwarding = workspace.spawn("port-forward", ["sh", "-c", forward], env=installed.environment)
        forwarding.wait_until(lambda: "Forwarding from" in forwarding.log())
        eventually(lambda: "still-waits" in page("/"))
        assert "succeeded" in page(f"/pod?id={done['metadata']['uid']}")
