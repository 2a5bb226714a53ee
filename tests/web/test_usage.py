"""A month on the Usage page."""

import csv
import io
from datetime import UTC, datetime, timedelta

import pytest

from gpuledger.books.closing import close
from gpuledger.web.rendering import UNKNOWN
from tests.answers.history import WHOLE_G5
from tests.web.visiting import HOSTILE, ledger, serving

MARCH = {"month": "2025-03"}
APRIL_1 = 29 * 24


@pytest.fixture(scope="module")
def site(module_database_url):
    with ledger(module_database_url) as history:
        history.price(1)
        history.node("long-gone", -999, -998)
        history.node("n", -72, APRIL_1)
        history.node("unpriced", APRIL_1, APRIL_1 + 1, instance_type="x9.large")
        history.quota("main", -72, {"limit": 1})
        history.quota("eyes", -72, {"pool": "main", "limit": 1, "budget": {"gpuHours": 500}})
        vision = {"project": "vision", "quotas": ("eyes", "main"), "labels": {"centre": HOSTILE}}
        history.task("a", "n", -60, 200, username="user-a", **vision, **WHOLE_G5)
        history.task("b", "n", APRIL_1 - 124, APRIL_1, username="user-b", project="speech", **WHOLE_G5)
        history.task("queued", None, 0, project="speech")
    with serving(GPULEDGER_DATABASE_URL=module_database_url) as running:
        yield running


def cells(page, *titles):
    return [tuple(row[title] for title in titles) for row in page.table("usage")]


def submit(site, page, form, **typed):
    fields = {each.get("name"): each.get("value") for each in page.all(f"{form}//input")}
    return site.page("usage", **fields | typed)


def test_lines_sort_by_their_first_key_and_not_by_the_person(site, module_database_url):
    with ledger(module_database_url) as history:
        history.person("user-a", "Ann")
        history.person("user-b", "Bob")
        try:
            page = site.page("usage", by="project,user", sort="name", **MARCH)
        finally:
            history.sql("DELETE FROM gpuledger.person_rows")
    assert [project for (project,) in cells(page, "Project")][:3] == ["speech", "speech", "vision"]


def test_dates_in_the_form_are_whole_days_and_the_last_one_counts(site):
    page = submit(site, site.page("usage"), "form[@id='dates']", **{"from": "2025-03-01", "to": "2025-03-31"})
    assert page.texts("h1") == ["Usage in March 2025"]
    assert cells(page, "User", "Cost")[-1] == ("Total", "744.00")
    assert [each.get("value") for each in page.all("input[@type='date']")] == ["2025-03-01", "2025-03-31"]
    assert site.page(page.link("← February")).table("usage")[-1]["Cost"] == "24.00"
    assert site.page(page.link("Link to these dates")).table("usage") == page.table("usage")


def test_a_month_is_one_click_from_any_period(site):
    now = datetime.now(UTC)
    page = site.page("usage", **{"from": "2025-03-01"})
    assert site.page(page.link("This month")).texts("h1") == [f"Usage in {now:%B %Y}"]
    assert site.page(page.link("Last month")).texts("h1") == [f"Usage in {now - timedelta(days=now.day):%B %Y}"]


def test_shared_idle_the_month_before_and_a_teams_budget(site):
    page = site.page("usage", by="project", **MARCH)
    page = site.page(site.page(page.link("Idle shared")).link("Compare with the period before"))
    assert cells(page, "Project", "Cost", "Of it idle", "Before", "Change", "Budget used", "Borrowed") == [
        ("vision", "496.00", "248.00", "24.00", "+472.00 (+1,967%)", "50% of 500.00", "248.00"),
        ("speech", "248.00", "124.00", "0.00", "+248.00", UNKNOWN, UNKNOWN),
        ("Total", "744.00", "372.00", "24.00", "+720.00 (+3,000%)", UNKNOWN, UNKNOWN),
    ]
    assert "The split is gpu" in page.texts("*[@id='notes']")[0]
    assert [row["Team"] for row in site.page("usage", **MARCH).table("teams")] == ["eyes"]


def test_keys_are_added_and_a_filtered_file_names_its_filter(site):
    page = site.page(site.page("usage", **MARCH).link("by project"))
    page = submit(site, page, "details[@class='menu']", label="centre")
    assert cells(page, "User", "Project", "centre")[:2] == [
        ("user-a", "vision", HOSTILE),
        ("user-b", "speech", "(none)"),
    ]
    assert not page.all("main//img")
    download = site.get(site.page(page.link("vision")).link("Download CSV"))
    assert "by-user-label-centre-only-project-vision-2025-03-01" in download.headers["Content-Disposition"]
    rows = list(csv.DictReader(io.StringIO(download.data.decode())))
    assert [(row["cost"], row["filter"]) for row in rows] == [("248.0", "project=vision")] * 2


def test_guarantees_are_a_table_and_a_file(site):
    page = site.page("usage", **MARCH)
    assert [(row["Team"], row["Pool"], row["Borrowed"]) for row in page.table("guarantees")] == [
        ("eyes", "main", "248.00")
    ]
    (row,) = csv.DictReader(io.StringIO(site.get(page.link("Guarantees as CSV")).data.decode()))
    assert (row["team"], row["used_gpu_hours"]) == ("eyes", "248.0")
    by_pool = site.page(site.page(page.link("Idle by guarantee")).link("Pool"))
    assert cells(by_pool, "Pool", "Cost")[:2] == [("main", "248.00"), ("(none)", "124.00")]


def test_a_closed_month_says_so_and_the_next_has_its_adjustments(site, module_database_url):
    with ledger(module_database_url) as history:
        with history.database.transaction() as connection:
            close(connection, "2025-01", "Europe/Berlin", force=True)
        history.task("late", "long-gone", -999, -998, project=HOSTILE, **WHOLE_G5)
        try:
            february = site.page("usage", month="2025-02", by="project")
            january = site.page(february.link("2025-01"))
            saved = site.get(january.link("Download CSV")).data.decode()
            history.sql("UPDATE gpuledger.days SET lacks_labels = '{job}'")
            assert "does not keep the label job" in site.page("usage", 400, month="2025-01", label="job").missing
        finally:
            history.sql("DELETE FROM gpuledger.days; DELETE FROM gpuledger.statement_rows")
    assert [(row["Project"], row["Cost"]) for row in february.table("adjustments")] == [
        (HOSTILE, "+1.00"),
        ("Idle machines", "-1.00"),
    ]
    assert (january.texts("h1"), len(january.all("*[@id='closed']"))) == (["Usage in January 2025"], 1)
    assert cells(january, "Project", "Cost") == [("Idle machines", "1.00"), ("Total", "1.00")]
    assert "2024-12-31T23:00:00Z" in saved


def test_a_period_before_the_ledger_is_unknown(site):
    page = site.page("usage", month="2025-02", compare="true")
    assert (cells(page, "Before", "Change")[-1], "left out" in page.missing) == (("unknown", UNKNOWN), True)


def test_the_chart_has_each_days_cost(site):
    tips = site.page("usage", by="project", **MARCH).texts("*[@id='over-time']//title")
    assert len(tips) == 31
    assert tips[10] == "2025-03-11 00:00 · vision: 8.00 · speech: 0.00 · Idle: 16.00"
    assert sum(float(part.split(": ")[1]) for tip in tips for part in tip.split(" · ")[1:]) == 744


def test_the_tile_says_at_least_and_the_future_says_nothing(site):
    assert site.page("usage", **{"from": "2025-03-31", "to": "2025-04-01"}).texts("dd/b")[1] == "≥ 24.00"
    page = site.page("usage", month="2999-01")
    assert (page.all("dl"), page.table("usage")) == ([], [])
    assert "has not begun" in page.texts("main")[0]


@pytest.mark.parametrize(
    ("query", "named"),
    [
        ("month=2025-3-1", "month"),
        ("month=2025-03&since=7d", "month"),
        ("from=2025-03-09&to=2025-03-08", "from"),
        ("to=9999-12-31", "to"),
        ("label=a%20b", "label"),
        ("idle=hide", "idle"),
    ],
)
def test_a_bad_parameter_is_named(site, query, named):
    assert f"“{named.capitalize()}”" in site.page(f"usage?{query}", status=400).missing
