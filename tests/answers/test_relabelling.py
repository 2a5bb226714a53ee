"""Time that a task has run keeps the labels, the owner and the team that it had."""

from datetime import UTC, datetime, timedelta

import pytest
from pytest import approx

from gpuledger.answers.cost.report import report
from gpuledger.answers.demand.lines import demand
from gpuledger.answers.sql import Scope
from gpuledger.formats.periods import Period
from tests.answers.history import hour, hours

BEFORE = {"labels": {"centre": "a"}, "project": "a", "username": "a", "workflow": "a", "quotas": ("b",)}
CHANGES = {
    "label:centre": {"labels": {"centre": "b"}},
    "project": {"project": "b"},
    "user": {"username": "b"},
    "workflow": {"workflow": "b"},
    "team": {"quotas": ("a",)},
}


@pytest.fixture
def machine(history):
    history.price(1)
    history.node("n")


def lines(history, period, by, *scope):
    return {
        line.keys[0]: (line.tasks, line.cost, line.gpu_hours) for line in history.ask(report, period, by, *scope).lines
    }


def date_changes(history, *at):
    """As if the ledger had taken them at those hours."""
    starts = history.sql("SELECT valid_from FROM gpuledger.attribution_spans WHERE isfinite(valid_from) ORDER BY 1")
    for (start,), moment in zip(starts, at, strict=True):
        for column in ("valid_from", "valid_until"):
            statement = f"UPDATE gpuledger.attribution_spans SET {column} = :moment WHERE {column} = :start"
            history.sql(statement, moment=hour(moment), start=start)


def test_a_period_that_was_reported_stays_as_it_was(history, machine):
    history.task("t", "n", **BEFORE)
    reported = {by: lines(history, hours(0, 10), by) for by in CHANGES}
    facts = dict(BEFORE)
    for change in CHANGES.values():
        facts |= change
        history.task("t", "n", **facts)
    assert {by: lines(history, hours(0, 10), by) for by in CHANGES} == reported
    now = datetime.now(UTC)
    for by in CHANGES:
        assert lines(history, Period(now, now + timedelta(hours=1)), by).keys() == {"a", "b"} - set(reported[by])
    assert history.sql("SELECT project, labels FROM gpuledger.placements") == [("b", {"centre": "b"})]


def test_each_stretch_goes_to_its_own_line_and_the_task_counts_once(history, machine, monkeypatch):
    monkeypatch.setattr("gpuledger.answers.days.SLICE_TASKS", 1)
    for project in "aba":
        history.task("t", "n", 2, created_at=1, project=project)
    history.task("t", "n", 2, 10, created_at=1, project="c")
    history.task("slices", None, 6, 6, project="b", gpus=0)
    date_changes(history, 4, 7, 11)
    assert lines(history, hours(0, 12), "project") == {"a": (1, 5, 5), "b": (1, 3, 3)}
    assert lines(history, hours(5, 8), "project") == {"a": (0, 1, 1), "b": (2, 2, 2)}
    assert lines(history, hours(0, 12), "project", Scope(project="a")) == {"a": (1, 5, 5)}
    assert history.costs()["t"] == 8
    in_sql = "SELECT project, sum(cost) FROM gpuledger.charges_between(:since, :until) GROUP BY 1"
    assert dict(history.sql(in_sql, **hours(0, 12)._asdict())) == {"a": 5, "b": 3, None: 4}
    wanted = history.ask(demand, [hour(0), hour(10)], "project").lines
    assert {line.label: line.whole.wanted_gpus for line in wanted} == approx({"a": 0.6, "b": 0.3})


def test_a_quota_that_comes_later_has_the_time_from_then_on(history, machine):
    history.quota("cap", 4, {"limit": 1, "budget": {"gpuHours": 100, "per": "week"}})
    history.task("t", "n", quotas=())
    history.task("t", "n", quotas=("cap",))
    date_changes(history, 4)
    found = history.ask(report, hours(0, 10), "team").lines
    assert [(line.keys[0], line.gpu_hours, line.team and line.team.gpu_hours) for line in found] == [
        ("cap", 6, 6),
        (None, 4, None),
    ]


def test_a_label_counts_from_the_binding_to_the_end(history, machine):
    history.task("t", None, project="a")
    history.task("t", "n", 0, 3, project="b")
    history.task("t", "n", 0, 3, project="c", username="late")
    assert lines(history, hours(0, 10), "project") == {"b": (1, 3, 3)}
    assert lines(history, hours(0, 10), "user") == {None: (1, 3, 3)}
