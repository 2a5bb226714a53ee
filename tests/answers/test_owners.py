"""A site's own labels, from the operator's flags to the queue, the commands and the row."""

from gpuledger.model import names
from gpuledger.model.pods.charge import read_charge
from tests.support.builders import node, pod, quota
from tests.support.ledger import wait_row
from tests.support.queue import wait_queued, wait_status

FLAGS = ("--user-from=annotation:example.com/owner", "--project-from=label:example.com/cost-center,label:team")


def of(owner, name, **options):
    labels = {"team": "vision", names.RUN: f"sweep-{owner}"}
    return pod(name, labels=labels, annotations={"example.com/owner": owner}, **options)


def test_the_commands_read_a_sites_labels_as_the_operator_does(cluster, database_url, gpuledger, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(cluster.plane.kubeconfig))
    cluster.create(node("n1"), quota("vision", 8, match={"project": "vision"}, perUserLimit=1))
    operator = cluster.start_operator(*FLAGS, database_url=database_url)
    cluster.create(of("user-a", "first"), of("user-b", "other"), of("user-a", "no-gpu", gpus=0))
    for name in ("first", "other"):
        cluster.wait_bound(name)
    second = cluster.create(of("user-a", "second"))
    message = wait_queued(cluster, "second", "user-a")["status"]["message"]
    wait_status(cluster, "vision", usedGpus=2, userFrom=["annotation:example.com/owner"])

    why = gpuledger("why", "second", "-o", "json").json
    assert (why["username"], why["quota"], why["message"]) == ("user-a", "vision", message)
    assert [holder["pod_name"] for holder in why["holders"]] == ["first"]
    whose = {"username": "user-a", "project": "vision", "run_id": "sweep-user-a", "engine": None}
    wait_row(database_url, second, state="queued", **whose)
    wait_row(database_url, cluster.pod("no-gpu"), gpus=0, **whose)
    runs = gpuledger("runs", "--user=user-a", f"--database-url={database_url}", "-o", "json").json
    assert [(run["run_id"], run["tasks"]) for run in runs] == [("sweep-user-a", 3)]

    operator.terminate()
    assert gpuledger("release", "--run=sweep-user-a", "--user=user-a").code == 0
    charge = read_charge(cluster.pod("second")["metadata"]["annotations"][names.CHARGE])
    assert (charge.project, charge.user) == ("vision", "user-a")

    cluster.start_operator()
    wait_status(cluster, "vision", usedGpus=3, userFrom=None, projectFrom=None)


def test_a_flag_that_names_no_source_stops_the_operator_at_once(gpuledger):
    printed = gpuledger("run", "--project-from=team")
    assert printed.code != 0
    assert "--project-from has 'team'. Write label:KEY or annotation:KEY" in printed.err
