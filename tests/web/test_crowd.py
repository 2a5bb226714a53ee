"""At a real team's size, what was asked for comes first, and a figure's link lists what it counted."""

import time

import pytest

from gpuledger.model.pods.actions import Action
from tests.support.waiting import eventually
from tests.web.browser import set_screen
from tests.web.crowd import LONG_NAME, WORST, crowd, serving_in_memory
from tests.web.visiting import hours_ago, ledger, text_of


@pytest.fixture(scope="module")
def site(module_database_url):
    with ledger(module_database_url) as history:
        for username in ("user-1", "user-2"):
            history.person(username, "Two Ids", "two@example.com")
        for number in range(1, 8):
            eviction = Action(time.time() - 3600 * number, "evict", "gpuledger", "Idle: It did no work.")
            history.task(f"evicted-{number}", "n1", hours_ago(9), hours_ago(number), gpus=number, actions=(eviction,))
        with serving_in_memory(crowd(), history.database) as running:
            eventually(lambda: running.page().table("queue"))
            yield running


def total(page, section):
    counted = page.texts(f"*[@id='{section}']/nav[@class='pager']/span")
    return int(counted[0].rpartition(" ")[2].replace(",", "")) if counted else len(page.table(section))


def test_each_quotas_link_lists_the_pods_that_it_counted(site):
    links = [each for each in site.page().all("article//a") if text_of(each).endswith(" waiting")]
    assert {text_of(each) for each in links} == {"5,000 waiting", "50 waiting"}
    for each in links:
        assert f"{total(site.page(each.get('href')), 'queue'):,} waiting" == text_of(each)


def test_a_persons_page_has_all_their_ids_and_only_their_quotas(site):
    page = site.page(site.get("search", q="two ids").headers["Location"])
    assert (page.texts("h1"), total(page, "queue"), total(page, "running")) == (["User Two Ids"], 50, 2)
    assert page.texts("article/h3") == ["cluster-cap", "team-01", "team-02"]
    assert total(site.page("user", id="user-1"), "queue") == 50


def test_search_leads_to_a_project_a_quota_and_a_part_of_a_name(site):
    assert site.get("search", q="cluster-cap").headers["Location"] == "quota?id=cluster-cap"
    assert site.page("search", q="team-07").texts("ul[@class='card matches']/li") == [
        "project team-07",
        "quota team-07",
    ]
    assert total(site.page("project", id="team-07"), "queue") == 50
    assert total(site.page(site.get("search", q="sweep-499").headers["Location"]), "queue") == 11
    assert "no GpuQuota named team-x" in site.page("quota", id="team-x", status=404).missing
    assert "no user named nobody" in site.page("user", id="nobody", status=404).missing


def test_long_tables_are_sorted_and_keep_their_filter(site):
    page = site.page("project", id="team-99")
    by_wait = site.page(page.link("Waited"))
    assert by_wait.table("queue")[0]["Pod"] == WORST
    assert site.page(by_wait.link("Waited")).table("queue")[0]["Pod"] == f"{LONG_NAME}-99"
    assert [row["Quota"] for row in site.page("quotas", name="team-9").table("quotas")][:2] == ["team-99", "team-98"]


@pytest.mark.parametrize(
    ("table", "title", "first", "last"),
    [
        ("unready", "Held for", "holder-193", "holder-13"),
        ("evicted", "Ago", "pod-evicted-7", "pod-evicted-1"),
    ],
)
def test_stuck_and_evicted_pods_are_sorted_across_their_pages(site, table, title, first, last):
    page = site.page(**{f"{table}_page": 2})
    for expected in (first, last):
        [address] = [each.get("href") for each in page.all(f"*[@id='{table}']//th/a") if text_of(each) == title]
        page = site.page(address)
        assert page.table(table)[0]["Pod"] == expected
        assert page.texts("th[@aria-sort]") == [title]


@pytest.mark.parametrize("table", ["unready", "evicted"])
def test_each_of_their_columns_sorts(site, table):
    titles = site.page().all(f"*[@id='{table}']//th")
    assert titles and all(site.page(title.find("a").get("href")).table(table) for title in titles)


def test_stuck_holders_are_listed_with_their_cause(site):
    assert total(site.page(), "unready") == 10
    [row] = site.page("user", id="user-7").table("unready")
    assert row["Why"].startswith("stuck image cannot be pulled: fix the image")


@pytest.mark.parametrize("screen", [(1280, 720), (390, 800)], ids=["laptop", "phone"])
def test_the_worst_wait_and_ones_own_work_are_on_the_first_screen(site, browser, screen):
    def is_in_view(selector):
        box = browser.execute_script("return document.querySelector(arguments[0]).getBoundingClientRect()", selector)
        return box["height"] and box["bottom"] <= screen[1] and box["right"] <= screen[0]

    set_screen(browser, *screen)
    browser.get(f"{site.url}user?id=user-5")
    assert WORST in browser.find_element("id", "longest-of-all").text
    assert all(map(is_in_view, ["#longest-of-all", *(f"#queue tbody td:nth-child({n})" for n in (3, 6, 7))]))
    shown = [each.text for each in browser.find_elements("css selector", "#queue tbody td:nth-child(3)")]
    assert len(set(shown)) == 25
    assert browser.execute_script("return document.documentElement.scrollWidth") <= screen[0]

    browser.find_element("id", "this-is-me").click()
    browser.get(site.url)
    worst = browser.find_element("css selector", ".tiles > :nth-child(3)").text
    assert WORST in worst and "team-99" in worst
    assert is_in_view(".tiles > :nth-child(3)") and is_in_view("#mine")
    browser.find_element("id", "mine").click()
    eventually(lambda: browser.current_url.endswith("user?id=user-5"))
    browser.find_element("id", "this-is-me").click()
