"""A month's report: its period, its keys, shared idle cost, the period before, and teams."""

from datetime import UTC, datetime, timedelta

import pytest
from pytest import approx

from gpuledger.answers.cost.report import personal_reports, report
from gpuledger.answers.cost.telling import notes_of
from gpuledger.answers.cost.waste import waste
from gpuledger.answers.sql import Scope
from gpuledger.formats.periods import Period, month_around, month_of, period_before
from gpuledger.ledger.retention import delete_some_before
from gpuledger.ledger.rows import Source
from tests.answers.history import GIB, MAIN, WHOLE_G5, hour, hours

MARCH = ("--month", "2025-03")
APRIL_1 = 29 * 24
P5 = {"instance_type": "p5.48xlarge", "node_gpus": 8, "node_gpu_cards": 8.0, "node_cpu_cores": 192.0}
OTHER = Source("other")


def columns(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


@pytest.mark.parametrize(
    ("period", "before"),
    [
        (("2024-03-01", "2024-04-01"), "2024-02-01"),
        (("2025-01-01", "2025-02-01"), "2024-12-01"),
        (("2025-04-01", "2025-07-01"), "2025-01-01"),
        (("2025-03-03", "2025-03-10"), "2025-02-24"),
        (("2025-03-01T06:00", "2025-04-01T06:00"), "2025-01-29T06:00"),
    ],
)
def test_the_period_before_whole_months_is_whole_months(period, before):
    since, until, before = (datetime.fromisoformat(each).replace(tzinfo=UTC) for each in (*period, before))
    assert period_before(Period(since, until)) == (before, since)


def test_a_month_is_whole_days_in_utc(history, gpuledger):
    history.price(1)
    history.node("n", -1000)
    history.task("a", "n", -1000, **WHOLE_G5)
    total = gpuledger("report", *MARCH, "-o", "json").json[-1]
    assert (total["since"], total["until"], total["cost"]) == ("2025-03-01T00:00:00Z", "2025-04-01T00:00:00Z", 744)
    yesterday = datetime.now(UTC).replace(day=1) - timedelta(days=1)
    total = gpuledger("report", "--last-month", "-o", "json").json[-1]
    assert (total["since"], total["cost"]) == (f"{yesterday:%Y-%m}-01T00:00:00Z", 24 * yesterday.day)
    assert "not over" in gpuledger("report", "--month", f"{datetime.now(UTC):%Y-%m}").out


def test_a_period_in_the_future_has_nothing(history, gpuledger):
    history.price(1)
    history.node("n")
    history.task("a", "n", 0, **WHOLE_G5)
    history.quota("cap", 0, {"limit": 1, "budget": {"gpuHours": 5}})
    coming = ("report", "--month", f"{month_around(datetime.now(UTC), 2).since:%Y-%m}", "--compare")
    printed = gpuledger(*coming)
    assert (printed.code, printed.out, "has not begun" in printed.err) == (0, "", True)
    assert columns(gpuledger(*coming, "-o", "json").json, "kind", "tasks", "cost") == [("total", 0, 0)]


def test_what_cannot_be_meant_is_refused_by_name(history, gpuledger):
    for flags, cause in [
        (("--month", "2025-13"), "2026-11"),
        (("--month", ""), "--month"),
        (("--month", "November"), "--month"),
        ((*MARCH, "--last-month"), "Leave out --month"),
        ((*MARCH, "--until", "1d"), "Leave out --until"),
        (("--by", "project,"), "label:KEY"),
        (("--by", "label:"), "label:cost-centre"),
        (("--by", "label:team=a"), "alone"),
        (("--by", ",".join(f"label:k{n}" for n in range(11))), "at most 10"),
        (("--since", "0001-01-02", "--compare"), "no period before"),
    ]:
        printed = gpuledger("report", *flags)
        assert (printed.code, cause in printed.err) == (1, True), printed


def test_several_keys_and_pod_labels(history, gpuledger):
    history.price(1)
    history.node("n", 0, 10)
    history.person("id-1", "User One")
    label = "example.com/Cost_Centre"
    for id, since, until, project, labels in [
        ("a", 0, 4, "vision", {label: "41", "project": "x"}),
        ("b", 4, 7, "vision", {label: "42"}),
        ("c", 7, 9, "speech", {label: ""}),
        ("d", 9, 10, "speech", {}),
    ]:
        history.task(id, "n", since, until, project=project, labels=labels, username="id-1", **WHOLE_G5)
    rows = gpuledger("report", *MARCH, "--by", f"Project, label:{label}", "-o", "csv").csv
    assert columns(rows[:3], "project", f"label:{label}", "cost") == [
        ("vision", "41", "4.0"),
        ("speech", "", "3.0"),
        ("vision", "42", "3.0"),
    ]
    first = gpuledger("report", *MARCH, "--by", "label:project", "--by", "project,user", "-o", "json").json[0]
    assert columns([first], "label:project", "project", "username", "person") == [("x", "vision", "id-1", "User One")]
    assert "None of these tasks has the pod label tema" in gpuledger("report", *MARCH, "--by", "label:tema").out


def test_idle_cost_is_shared_within_its_cluster_and_a_filter_changes_no_share(history, gpuledger):
    history.price(1)
    history.node("n", 0, 8)
    history.task("a", "n", 0, 3, project="vision", **WHOLE_G5)
    history.task("b", "n", 3, 4, project="speech", **WHOLE_G5)
    history.node("n", 0, 20, source=OTHER)
    history.task("c", "n", 0, 1, source=OTHER, project="speech", **WHOLE_G5)
    shared = ("report", *MARCH, "--by", "project", "--idle", "share", "-o", "json")
    rows = gpuledger(*shared).json
    assert columns(rows, "project", "cost", "idle_share") == [("speech", 22, 20), ("vision", 6, 3), (None, 28, 23)]
    only = gpuledger(*shared, "--project", "vision").json
    assert columns(only, "cost", "idle", "filter") == [(6, "share", "project=vision")] * 2

    history.node("n", 0, 5, source=Source("unused"))
    history.node("new", 0, 8, instance_type="g9.xlarge")
    printed = gpuledger(*shared)
    assert columns(printed.json, "kind", "cost", "unpriced_hours") == [
        ("tasks", 22, 2),
        ("tasks", 6, 6),
        ("idle", 5, 0),
        ("total", 33, 8),
    ]
    assert "nobody shares it" in printed.err


def test_printed_thirds_add_up(history, gpuledger):
    history.price(1)
    history.node("n", 0, 1)
    for name in "abc":
        history.task(name, "n", 0, 1, project=name, **WHOLE_G5)
    asked = ("report", *MARCH, "--by", "project")
    table = gpuledger(*asked).out.splitlines()[2:7]
    assert [line.split()[3] for line in table] == [
        "0.34",
        "0.33",
        "0.33",
        "0.00",
        "1.00",
    ]
    rows = gpuledger(*asked, "-o", "json").json
    assert columns(rows[:2], "cost", "rounded_cost") == [(0.333333333, 0.34), (0.333333333, 0.33)]


def test_idle_cost_stays_with_its_kind_of_machine(history, gpuledger):
    history.price(1)
    history.price(8, "p5.48xlarge")
    history.node("small", 0, 10, gpu_model="L4", capacity_type="spot")
    history.node("large", 0, 10, gpu_model="H100", **P5)
    history.task("a", "small", 0, 8, project="on-l4")
    history.task("b", "large", 0, 10, project="on-h100")
    rows = gpuledger("report", *MARCH, "--by", "project,capacity-type", "--idle", "share", "-o", "json").json
    assert columns(rows[:2], "project", "capacity_type", "cost") == [
        ("on-h100", "on-demand", 80),
        ("on-l4", "spot", 10),
    ]


def test_a_period_from_before_the_ledger_is_not_compared_with(history, gpuledger):
    history.price(1)
    history.node("n", APRIL_1 - 6, APRIL_1 + 5)
    history.task("a", "n", APRIL_1 - 6, APRIL_1 + 5)
    printed = gpuledger("report", "--month", "2025-04", "--compare", "-o", "json")
    assert set(columns(printed.json, "previous_cost", "previous_gpu_hours", "cost_change")) == {(None, None, None)}
    assert "left out, since the ledger has nothing before 2025-03-31 18:00 UTC" in printed.err


def test_the_month_before_has_a_column_that_also_adds_up(history, gpuledger):
    history.node("long-gone", -99, -98)
    history.price(1)
    history.node("n", APRIL_1 - 6, APRIL_1 + 5)
    for id in ("old-id", "new-id"):
        history.person(id, "User A", "a@example.com")
    for id, since, until in (("left", -6, -2), ("old-id", -2, 0), ("new-id", 0, 3), ("came", 3, 4)):
        history.task(id, "n", APRIL_1 + since, APRIL_1 + until, username=id, **WHOLE_G5)
    asked = ("report", "--month", "2025-04", "--compare")
    rows = gpuledger(*asked, "-o", "json").json
    assert columns(rows, "username", "cost", "previous_cost", "cost_change", "cost_change_percent") == [
        ("new-id", 3, 2, 1, 50),
        ("came", 1, 0, 1, None),
        ("left", 0, 4, -4, -100),
        (None, 1, 0, 1, None),
        (None, 5, 6, -1, approx(-100 / 6)),
    ]
    assert rows[0]["previous_since"] == "2025-03-01T00:00:00Z"
    assert "+1.00 (+50%)" in gpuledger(*asked).out
    mailed = history.ask(personal_reports, month_of("2025-04", ""), idle="share", compare=True)["a@example.com"]
    assert [(line.cost, line.previous_cost) for line in mailed.every_line] == [(3.75, 2)] * 2


@pytest.mark.parametrize(("name", "cost", "wasted"), [("gpu", 55.04, [41.28, 0]), ("weights", 20.72, [14.04, 1.99])])
def test_reports_and_waste_follow_the_split_and_name_it(history, gpuledger, name, cost, wasted):
    history.split(name)
    history.price(55.04, "p5.48xlarge")
    history.node("n", 0, 2, node_memory_bytes=2048 * GIB, **P5)
    for id, since, busy in (("idle-gpus", 0, 25), ("idle-cpus", 1, 100)):
        history.task(id, "n", since, since + 1, gpus=8, cpu_cores=25.6, workflow=id)
        cores = 25.6 if busy < 100 else 0
        history.sql("INSERT INTO gpuledger.usage_rows VALUES (now(), :a, 1, :b, 1, :id)", a=busy, b=cores, id=id)
    printed = gpuledger("report", *MARCH, "--by", "workflow", "-o", "json")
    assert columns(printed.json[:1], "split", "cost") == [(name, approx(cost, abs=0.01))]
    assert [task.idle_cost for task in history.ask(waste, hours(0, 2))] == approx(wasted, abs=0.01)
    assert all(f"The split is `{name}`" in gpuledger(command, *MARCH).out for command in ("report", "waste"))


def member(project, guaranteed, **fields):
    return {"match": {"project": project}, "pool": "main", "guaranteed": guaranteed, "limit": 8, **fields}


def work(history, id, since, until, gpus, project, *quotas, **fields):
    history.task(id, "n", since, until, gpus=gpus, project=project, quotas=tuple(sorted(quotas)), **fields)


def test_budgets_and_borrowed_hours_stand_beside_each_teams_use(history, gpuledger):
    history.node("n", 0, 24, **P5)
    history.quota("main", -99, {"limit": 8, "budget": {"gpuHours": 1000}})
    history.quota("eyes", -99, member("vision", 2, budget={"gpuHours": 50}))
    history.quota("eyes", 6, member("vision", 4, budget={"gpuHours": 80}))
    history.quota("ears", -99, member("speech", 2))
    work(history, "a", 0, 10, 3, "vision", "eyes", "main", username="user-a")
    work(history, "b", 4, 9, 2, "vision", "eyes", "main", username="user-b")
    work(history, "c", 0, 10, 1, "speech", "ears", "main", username="user-c")
    work(history, "d", 0, 3, 2, "guests", "main", username="user-d")
    figures = ("gpu_hours", "budget_gpu_hours", "budget_used_percent", "borrowed_gpu_hours")
    expected = [(40, 80, 50, 4 * 1 + 2 * 3 + 3 * 1), (10, None, None, 0), (6, None, None, 6)]
    for by, names in (("team", ["eyes", "ears", "project/guests"]), ("project", ["vision", "speech", "guests"])):
        printed = gpuledger("report", *MARCH, "--by", by, "-o", "json")
        assert ([row[by] for row in printed.json[:3]], columns(printed.json[:3], *figures)) == (names, expected)
        assert "main 56.00 1,000.00 6%" in " ".join(printed.err.split())

    # A part of a team's use has no budget of its own, so the team is listed apart.
    for by, scope in (("user", Scope()), ("project,user", Scope()), ("project", Scope(user="user-a"))):
        found = history.ask(report, month_of("2025-03", ""), by, scope)
        assert found.lines[0].team is None
        assert ("eyes", 40, 80, 13, 50) in found.other_teams
    assert [team.name for team in found.other_teams] == ["main", "eyes"]


def test_a_guarantee_is_what_the_queue_made_of_it(history):
    history.node("n", 0, 24, **P5)
    history.node("more", 2, 4, **P5)
    history.quota("main", 0, {"limit": 8})
    override = {"guaranteed": 1, "from": hour(4).isoformat(), "until": hour(5).isoformat()}
    history.quota("vision", 0, member("vision", "25%", overrides=[override]))
    history.quota("speech", 6, member("speech", 8))  # 2 and 8 are scaled down to 1 and 6.
    history.quota("main", 8, None)
    work(history, "a", 0, 12, 5, "vision", "main", "vision")
    lines = [history.ask(report, hours(at, at + 2), "team").lines[0] for at in range(0, 10, 2)]
    assert [line.team and line.team.borrowed_gpu_hours for line in lines] == [6, 2, 7, 8, None]
    assert history.ask(report, hours(0, 24), "team").lines[0].team.borrowed_gpu_hours == 23


def test_a_budget_is_cut_to_the_period_and_counts_only_its_own_model(history):
    history.node("n", 0, 999, **P5)
    for name, model in (("a10g", "A10G"), ("h100", "H100")):
        history.quota(name, 0, {"match": {"gpuModel": model}, "limit": 8, "budget": {"gpuHours": 70, "per": "week"}})
    work(history, "a", 0, 7, 1, "vision", "a10g", "h100")
    found = history.ask(report, hours(0, 240), "team")
    assert (found.lines[0].team, found.other_teams) == (("a10g", 7, 100, None, 7), [("h100", 0, 100, None, 0)])


def test_use_in_a_cluster_with_no_budget_spends_none_of_another(history):
    for source, spec in ((MAIN, {"budget": {"gpuHours": 80}}), (OTHER, {})):
        history.node("n", 0, 24, source=source, **P5)
        history.quota("vision", -99, {"limit": 8, **spec}, source)
        work(history, source.cluster, 0, 10, 2, "vision", "vision", source=source)
    assert history.ask(report, month_of("2025-03", ""), "team").lines[0].team == ("vision", 40, 80, None, 25)


def test_time_whose_tasks_retention_has_deleted_is_a_gap(history):
    history.node("n")
    history.task("old", "n", 0, 2)
    history.task("kept", "n", 3, 9)
    for cutoff in (4, 5):
        with history.database.transaction() as connection:
            delete_some_before(connection, MAIN, hour(cutoff).timestamp())
    assert "before 2025-03-03 02:00 UTC (retention)" in notes_of(history.ask(report, hours(0, 9)))[-1]
    assert history.ask(report, hours(3, 9)).gaps == []
