"""With a source down, frozen or catching up, no page passes off what is old or unknown as the truth."""

import socket
from datetime import timedelta

import pytest

from gpuledger.sandbox import lifecycle
from tests.support.builders import node, pod, quota
from tests.support.ledger import query, wait_row
from tests.support.waiting import eventually
from tests.web.visiting import hours_ago, ledger, serving


@pytest.fixture
def site(cluster, database_url):
    cluster.create(node("n1"), quota("cap", 4))
    with serving("--refresh=1s", KUBECONFIG=str(cluster.plane.kubeconfig), GPULEDGER_DATABASE_URL=database_url) as site:
        yield site


def test_while_the_operator_is_down_the_clusters_word_wins_and_rows_are_stale(site, cluster, database_url):
    operator = cluster.start_operator(database_url=database_url)
    cluster.create(*(pod(name, labels={"gpuledger.io/run": "r"}, user="user-a") for name in ("goes", "stays")))
    for name in ("goes", "stays"):
        wait_row(database_url, lifecycle.start(cluster.api, cluster.wait_bound(name)), state="running")
    eventually(lambda: query(database_url, "SELECT is_behind FROM gpuledger.recording"), [{"is_behind": False}])
    eventually(lambda: "behind" not in site.page("runs").missing)
    operator.kill()
    cluster.remove(cluster.pod("goes"))
    query(database_url, "UPDATE gpuledger.checkpoints SET seen_at = seen_at - %s", timedelta(seconds=20))

    eventually(lambda: [row["Task"] for row in site.page().table("running")], ["stays"])
    pages = ("", "runs", "run?id=r", "pod?id=goes", "machine?id=n1", "usage", "demand", "user?id=user-a", "search?q=zz")
    for address in pages:
        eventually(lambda address=address: "The record is behind" in site.page(address).missing)
    assert {row["State"] for row in site.page("run", id="r").table("tasks")} == {"running stale"}

    cluster.reset_operators()
    cluster.start_operator(database_url=database_url)
    eventually(lambda: "behind" not in site.page("runs").missing)
    states = {row["Task"]: row["State"] for row in site.page("run", id="r").table("tasks")}
    assert states == {"goes": "deleted", "stays": "running"}


def test_a_frozen_api_server_and_a_frozen_postgres_are_named(site, plane, postgres, database_url):
    with ledger(database_url) as history:
        history.task("stays", "n1", hours_ago(1), run_id="r", username="user-a")
    eventually(lambda: site.page().table("running"))
    plane.apiserver.freeze()
    eventually(lambda: "The cluster is slow to answer, so this is what it said at" in site.page().missing)
    for address in ("", "quotas", "run?id=r", "pod?id=stays", "user?id=user-a", "search?q=zz"):
        eventually(lambda address=address: "No answer from the API server" in site.page(address).missing)
    assert site.page("search", q="zz").texts("h1") == ["Not found in what could be searched: zz"]
    assert "unknown" in site.page().texts("dl[@class='tiles live']/div")[1]
    plane.apiserver.thaw()

    postgres.freeze()
    assert "Postgres at" in site.page("runs", status=503).missing
    eventually(lambda: "No ledger. Postgres at" in site.page().missing)
    postgres.thaw()


def test_a_frozen_prometheus_is_named_wherever_a_running_tasks_use_is_shown(database_url):
    with ledger(database_url) as history, socket.create_server(("127.0.0.1", 0)) as frozen:
        history.node("n1", hours_ago(3))
        history.task("live", "n1", hours_ago(1), run_id="r", username="user-a")
        history.task("over", "n1", hours_ago(3), hours_ago(2))
        url = f"http://127.0.0.1:{frozen.getsockname()[1]}"
        with serving(GPULEDGER_DATABASE_URL=database_url, GPULEDGER_PROMETHEUS_URL=url) as site:
            words = f"No live GPU use. Prometheus at {url}: no answer"
            for address in ("", "user?id=user-a", "run?id=r", "pod?id=live", "machine?id=n1"):
                eventually(lambda address=address: words in site.page(address).missing)
            assert "Prometheus" not in site.page("pod", id="over").missing
