"""Pages of what waits and runs, as the cluster changes and as Postgres comes and goes."""

from contextlib import closing

import pytest

from gpuledger.ledger.database import Database
from tests.support.builders import quota
from tests.support.waiting import eventually
from tests.web.browser import set_screen, text
from tests.web.crowd import cluster_of, running, serving_in_memory, waiting
from tests.web.visiting import hours_ago, ledger

HERS = {"user": "id-1", "labels": {"gpuledger.io/run": "sweep"}}
CAP = [quota("cap", 1)]
FULL = [running("first", **HERS), waiting("next", **HERS)]


@pytest.fixture
def recorded(database_url):
    with ledger(database_url) as history:
        history.person("id-1", "Ann Lee", "ann@example.com")
        history.task("next", since=hours_ago(1), pod_name="next", run_id="sweep", username="id-1", map_index=0)
    with closing(Database(database_url)) as database, serving_in_memory(cluster_of(CAP, FULL), database, 0.3) as site:
        yield site


def tiles(page):
    return page.texts("dl[@class='tiles live']/div/dd/span")[:2]


def test_a_runs_page_has_its_places_in_line(recorded):
    page = recorded.page("run", id="sweep")
    assert [(row["Place"], row["Pod"], row["User"]) for row in page.table("queue")] == [("1", "next", "Ann Lee")]
    assert "[0]" not in page.texts("main")[0], "an index with no step names nothing"


def test_a_pod_that_started_between_two_readings_is_not_said_to_crash(recorded, database_url):
    with ledger(database_url) as history:
        history.task("new", "n1", hours_ago(0), pod_name="new")
    recorded.cluster = cluster_of(CAP, [running("new") | {"status": {"phase": "Pending"}}])

    def running_while_unready():
        page = recorded.page()
        return page.table("unready") and [row["Task"] for row in page.table("running")]

    assert eventually(running_while_unready) == ["new"]


def test_without_postgres_pages_go_by_the_cluster_or_say_unknown_and_then_recover(recorded, postgres, browser):
    postgres.stop()
    unknown = recorded.page("user", id="ann@example.com")
    assert (tiles(unknown), unknown.texts("p[@class='card empty']")) == (["unknown", "unknown"], [])
    assert tiles(recorded.page("user", id="id-1")) == ["in 1 task", "by 1 pod"]
    pod = recorded.page("pod", id="next")
    assert "number 1 in line" in pod.texts("*[@id='why']")[0]
    assert "the cluster's word alone" in pod.missing
    for address in ("run?id=sweep", "machine?id=n1"):
        assert recorded.page(recorded.get(address).headers["Location"]).table("running")[0]["Task"] == "first"

    browser.get(recorded.url + "runs")
    assert text(browser, "h1") == "The ledger is not available"
    postgres.start()
    eventually(lambda: text(browser, "h1"), "Runs")

    eventually(lambda: tiles(recorded.page("user", id="ann@example.com")), ["in 1 task", "by 1 pod"])
    postgres.stop()
    eventually(lambda: "No ledger" in recorded.page().missing)
    assert tiles(recorded.page("user", id="ANN LEE")) == ["in 1 task", "by 1 pod"], "the people are remembered"


@pytest.mark.servers
def test_an_open_page_follows_its_pod_and_its_quota(browser):
    set_screen(browser)
    with serving_in_memory(cluster_of(CAP, FULL), refresh=0.3) as site:
        browser.get(site.url + "pod?id=next")
        assert "number 1 in line" in text(browser, "main")
        site.cluster = cluster_of(CAP, [running("next", **HERS)])
        eventually(lambda: text(browser, "#state").strip(), "running")
        assert "in line" not in text(browser, "main")

        browser.get(site.url + "quota?id=cap")
        site.cluster = cluster_of([], [])
        eventually(lambda: "no GpuQuota named cap" in text(browser, "main"))
        assert "No answer" not in text(browser, "main")
        site.cluster = cluster_of(CAP, [])
        eventually(lambda: text(browser, "h1"), "Quota cap")


def test_a_pool_names_those_who_lend_and_those_who_borrow():
    guarantees = {"vision": 2, "speech": 4, "language": 2}
    members = [quota(name, 8, match={"project": name}, pool="main", guaranteed=n) for name, n in guarantees.items()]
    pods = [running("a", 5, project="vision"), running("b", 1, project="speech"), running("c", 2, project="language")]
    with serving_in_memory(cluster_of([quota("main", 8), *members], pods)) as site:
        notes = site.page("quota", id="main").texts("article/p")
    assert "Lent: 3 to vision. Guarantees that lie unused: 3 of speech." in notes
