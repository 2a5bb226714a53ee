"""A closed month stays as it is, and the statements add up."""

from collections import Counter
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st
from pytest import approx

from gpuledger.answers.cost.report import personal_reports, report
from gpuledger.answers.cost.telling import guarantee_rows, notes_of, rows_of
from gpuledger.books import closing, storing
from gpuledger.cli.report import command
from gpuledger.formats.periods import month_of
from gpuledger.ledger.coverage import Gap, write_gap
from gpuledger.ledger.retention import delete_some_before
from tests.answers.edits import APRIL_1, CLUSTERS, LAST, Edited, edits, summarise, times
from tests.answers.history import MAIN, hour
from tests.answers.test_chargeback import columns

MARCH, APRIL, MAY = (("report", "--month", f"2025-0{month}", "--by", "project") for month in (3, 4, 5))


@pytest.fixture
def march(history):
    history.price(1)
    history.node("n", APRIL_1 - 10, APRIL_1 + 10)
    history.task("a", "n", APRIL_1 - 10, APRIL_1 - 4, project="vision", username="id-a")
    history.task("b", "n", APRIL_1 - 1, APRIL_1 + 5, project="speech", username="id-b")


def costs(printed):
    return columns(printed.json, "kind", "project", "adjusts", "cost")


def delete_before(history, at, sources=(MAIN,)):
    with history.database.transaction() as connection:
        while sum(delete_some_before(connection, source, hour(at).timestamp()) for source in sources):
            pass


def test_a_correction_leaves_the_statement_and_adjusts_the_next_open_month(history, gpuledger, march):
    history.person("id-a", "User A", "a@example.com")
    assert "10.00 EUR" in gpuledger("close", "2025-3", "--currency", "eur").out
    questions = [MARCH, (*MARCH[:3], "--user", "user a", "--idle", "share", "-o", "csv")]
    sent = [gpuledger(*each) for each in questions]
    assert "closed on" in sent[0].out and "User A" in sent[1].out

    history.price(2, since=APRIL_1 - 5)
    history.task("late", "n", APRIL_1 - 4, APRIL_1 - 2, project="late")
    history.sql("UPDATE gpuledger.person_rows SET name = 'Renamed'")
    adjustments = [("late", 4), ("speech", 1), ("vision", 1), (None, -1)]
    april = [("tasks", "speech", None, 10), ("idle", None, None, 10)]
    april += [*(("adjustment", project, "2025-03", cost) for project, cost in adjustments), ("total", None, None, 25)]
    assert costs(gpuledger(*APRIL, "-o", "json")) == april
    assert "(idle) 2025-03 - -2.00 -1.00" in " ".join(gpuledger(*APRIL).out.split())
    mailed = history.ask(personal_reports, month_of("2025-04", ""), as_month=True)["a@example.com"]
    assert [(line.adjusts, line.cost) for line in mailed.every_line] == [("2025-03", 1), (None, 1)]
    assert gpuledger("report", "--since=2025-03-01", "--until=2025-04-01", "-o", "json").json[-1]["cost"] == 15

    assert "adjustment of +5.00 for 2025-03" in gpuledger("close", "2025-04").out
    delete_before(history, APRIL_1 + 99)
    history.split("weights")
    assert history.sql("SELECT count(*) FROM gpuledger.placements") == [(0,)]
    assert [gpuledger(*each) for each in questions] == sent
    assert costs(gpuledger(*APRIL, "-o", "json")) == april
    assert costs(gpuledger(*MAY, "-o", "json")) == [("total", None, None, 0)]


def test_months_follow_the_time_zone_and_meet_when_it_changes(history, gpuledger, march):
    assert (
        "2025-03-01 05:00 to 2025-04-01 04:00 UTC" in gpuledger("close", "2025-03", "--timezone=america/new_york").out
    )
    assert "2025-04 in America/New_York (2025-04-01 04:00 to 2025-05-01 04:00 UTC)" in gpuledger(*APRIL).out
    gpuledger("close", "2025-04", "--timezone=Asia/Tokyo")
    totals = [gpuledger(*month, "-o", "json").json[-1] for month in (MARCH, APRIL)]
    assert columns(totals, "until", "cost") == [("2025-04-01T04:00:00Z", 14), ("2025-04-30T15:00:00Z", 6)]
    assert gpuledger(*APRIL, "--compare", "-o", "json").json[-1]["previous_cost"] == 14


@pytest.mark.parametrize(
    ("zone", "now", "last"), [("Asia/Tokyo", "04-30T16:00", "2025-04"), ("America/New_York", "05-01T03:00", "2025-03")]
)
def test_last_month_is_by_the_calendar_of_the_books(history, gpuledger, march, monkeypatch, zone, now, last):
    gpuledger("close", "2025-03", "--timezone", zone)
    monkeypatch.setattr(command, "datetime", SimpleNamespace(now=lambda _: datetime.fromisoformat(f"2025-{now}Z")))
    assert gpuledger("report", "--last-month").out.startswith(f"{last} in {zone}")


def test_closing_names_what_is_missing_and_goes_on_only_when_told_to(history, gpuledger, march):
    history.node("new", APRIL_1 - 3, APRIL_1, instance_type="g9.xlarge")
    with history.database.transaction() as connection:
        write_gap(connection, MAIN, "pods", Gap("buffer-full", hour(1).timestamp(), hour(2).timestamp()))
    refused = gpuledger("close", "2025-03", "--currency=CHF")
    assert refused.code == 1
    assert all(part in refused.err for part in ("3.00 hours have no price", "(buffer-full)", "--force"))
    assert (history.sql("TABLE gpuledger.statements"), gpuledger("prices", "currency").out) == ([], "USD\n")
    assert gpuledger("close", "2025-03", "--force").code == 0

    history.price(2, "g9.xlarge")
    assert columns(gpuledger(*APRIL, "-o", "json").json[-2:-1], "kind", "cost", "unpriced_hours") == [
        ("adjustment", 6, -3)
    ]
    for arguments, cause in [
        (("2025-03", "--force"), "was closed on"),
        ((f"{datetime.now(UTC):%Y-%m}", "--force"), "has not ended"),
        (("2025-04", "--currency=EUR"), "Pass --currency USD"),
        (("2024-01",), "no task and no machine"),
        (("March",), "as 2026-11"),
        (("2025-04", "--timezone=../etc/passwd"), "Europe/Berlin"),
        (("2025-04", "--currency=euro"), "three letters"),
    ]:
        printed = gpuledger("close", *arguments)
        assert (printed.code, cause in printed.err) == (1, True), printed


def test_a_label_that_the_statement_does_not_keep_is_refused_and_not_shown_as_none(
    history, gpuledger, march, monkeypatch
):
    monkeypatch.setattr(storing, "MAX_LABEL_VALUES", 1)
    for id in "cd":
        history.task(id, "n", APRIL_1 - 3, APRIL_1 - 2, labels={"job": id})
    gpuledger("close", "2025-03")
    assert "does not keep the label job" in gpuledger(*MARCH, "--by=label:job").err


_KEYS = "user,team,label:centre"
_MONTHS = [month_of(f"2025-0{month}", "") for month in (3, 4, 5)]


def figures(reports):
    sums = Counter()
    for found in reports:
        for line in found.every_line[:-1]:
            for name in ("cost", "gpu_hours", "unpriced_hours"):
                sums[line.keys, name] += getattr(line, name) or 0
    return sums


@settings(max_examples=2, suppress_health_check=list(HealthCheck), phases=[Phase.explicit, Phase.generate])
@given(
    st.lists(st.lists(edits.filter(lambda edit: edit[0] != "person"), min_size=4, max_size=4), min_size=3, max_size=3),
    st.sampled_from(["UTC", "Asia/Kolkata", "America/Los_Angeles"]),
    st.sampled_from(["separate", "share", "guarantee"]),
    times,
)
@example(
    [
        [("node", "b", 708, 720), ("heard", "east", 684), ("guarantee", "y", 648, 2)],
        [("price", "one", 738, 914), ("price", "four", 666, 307), ("guarantee", "y", 702, 0)],
        [("task", "2", "a", [666, 684, 726], True, 2, "x"), ("node", "a", 648, 702), ("heard", "west", 738)],
    ],
    "Asia/Kolkata",
    "guarantee",
    702,
)
def test_statements_never_change_and_add_up_to_what_is_known_in_the_end(history, rounds, timezone, idle, cutoff):
    def month(period):
        return history.ask(report, period, _KEYS, idle=idle, as_month=True)

    def printed(found):
        return [*rows_of(found), *guarantee_rows(found), *notes_of(found), *found.other_teams]

    ledger, sent = Edited(history), []
    for period, changes in zip(_MONTHS, rounds, strict=True):
        for edit in changes:
            ledger.apply(edit)
            if edit[0] == "price":
                summarise(history, LAST)
        if period != _MONTHS[-1]:
            with history.database.transaction() as connection:
                closing.close(connection, f"{period.since:%Y-%m}", timezone, force=True)
            sent.append(printed(month(period)))
    statements = list(map(month, _MONTHS))
    charged, known = (
        figures(statements),
        figures(history.ask(report, each.period, _KEYS, idle=idle) for each in statements),
    )
    assert {key: charged[key] for key in {*charged, *known}} == {
        key: approx(known[key], abs=1e-4) for key in {*charged, *known}
    }

    with history.database.transaction() as connection:
        closing.close(connection, "2025-05", force=True)
    delete_before(history, cutoff, CLUSTERS.values())
    ledger.person("x", "Ann")
    history.sql(  # As a restore may leave them.
        """WITH old AS (DELETE FROM gpuledger.day_sums RETURNING *)
           INSERT INTO gpuledger.day_sums SELECT * FROM old ORDER BY cost DESC"""
    )
    for period, figures_sent in zip(_MONTHS, sent, strict=False):
        assert printed(month(period)) == figures_sent
    assert month(month_of("2025-06", "")).adjustments == []


def test_deleting_a_quotas_old_states_adjusts_nothing(history, gpuledger):
    history.price(1)
    history.node("n", 0, APRIL_1)
    history.quota("main", 0, {"limit": 1})
    for since, gpus in ((0, 1), (48, 0)):
        history.quota("a", since, {"pool": "main", "match": {"project": "a"}, "limit": 1, "guaranteed": gpus})
    gpuledger("close", "2025-03")
    assert costs(gpuledger(*MARCH, "--idle=guarantee", "-o", "json"))[0] == ("tasks", "a", None, approx(48))
    delete_before(history, 72)
    assert costs(gpuledger(*APRIL, "--idle=guarantee", "-o", "json")) == [("total", None, None, 0)]


def test_no_choice_of_currencies_leaves_a_month_that_cannot_be_closed(history, gpuledger, march):
    history.node("later", APRIL_1 + 31 * 24, APRIL_1 + 32 * 24)
    gpuledger("close", "2025-03")
    refused = gpuledger("close", "2025-05", "--currency=EUR")
    assert (refused.code, "2025-03 was closed in USD" in refused.err) == (1, True)
    assert gpuledger("close", "2025-05", "--currency=EUR", "--force").code == 0
    assert "10.00 EUR" in gpuledger("close", "2025-04", "--force").out
