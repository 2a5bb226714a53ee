"""An answer from the summaries of days is the answer from the rows."""

import asyncio
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st
from pytest import approx
from sqlalchemy import text

from gpuledger.answers import days
from gpuledger.answers.cost import teams
from gpuledger.answers.cost.lending import lending
from gpuledger.answers.cost.report import report
from gpuledger.answers.cost.telling import guarantee_rows, rows_of
from gpuledger.answers.demand import lines
from gpuledger.answers.sql import Scope
from gpuledger.books import storing, summaries
from gpuledger.controller.record import summaries as loop
from gpuledger.ledger.history import State, write_quotas
from tests.answers.edits import FIRST, LAST, Edited, edits, summarise
from tests.answers.history import MAIN, hour, hours
from tests.web.visiting import hours_ago


def answers(history, since, by):
    keys = "user,team,pool,capacity-type,label:centre"
    found = history.ask(report, hours(since, LAST), keys, idle="guarantee", charted=True)
    wanted = history.ask(lines.demand, [hour(since), hour(FIRST + 40), hour(LAST)], *by)
    steps = [{"idle": step.idle, "tasks": sum(step.tasks.values())} for step in found.steps]
    # The wait of a task that never starts grows between the two answers.
    costs = [
        row | {"mean_wait_seconds": min(row["mean_wait_seconds"] or 0, 1e6), "rounded_cost": 0}
        for row in rows_of(found)
    ]
    rows = [*costs, *guarantee_rows(found), *steps, *lines.rows_of(wanted)]
    return sorted(rows, key=lambda row: [str(value) for value in row.values() if isinstance(value, str | None)])


def from_the_rows(history, *question):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(days, "stored_days", lambda *_, **__: [])
        return answers(history, *question)


def close_to(rows):
    return [{name: approx(v, abs=1e-6) if isinstance(v, float) else v for name, v in row.items()} for row in rows]


_EARLY = [
    ("task", "0", "a", (FIRST + 6, FIRST + 30, FIRST + 54), True, 2, "x"),
    ("task", "1", "b", (FIRST,) * 3, False, 1, "y"),
]
_EACH_KIND = [
    ("task", "2", "c", (FIRST + 30, FIRST + 30, FIRST + 36), True, 1, "y"),
    ("measure", "2", 50),
    ("price", "one", FIRST + 30, 100),
    ("end", "1", FIRST + 60),
    ("guarantee", "y", FIRST + 30, 1),
    ("node", "c", FIRST, FIRST + 42),
    ("node", "a", FIRST + 54, None),
    ("split", "weights"),
    ("heard", "east", FIRST + 78),
]


@settings(max_examples=2, suppress_health_check=list(HealthCheck), phases=[Phase.explicit, Phase.generate])
@given(
    st.lists(edits, min_size=6, max_size=6),
    st.lists(edits, min_size=3, max_size=3),
    st.sampled_from([FIRST, FIRST + 24, FIRST + 30]),
    st.tuples(st.sampled_from(list(lines.GROUPINGS)), st.sampled_from([None, "east"])),
)
@example(_EARLY, _EACH_KIND, FIRST + 24, ("quota", None))
def test_summaries_hold_to_the_rows_whatever_comes_late(history, early, late, since, by):
    ledger = Edited(history)
    for edit in early:
        ledger.apply(edit)
    for edit in late:
        summarise(history)
        ledger.apply(edit)
        assert answers(history, since, by) == close_to(from_the_rows(history, since, by))


def test_a_summary_is_read_and_only_a_change_to_its_day_has_it_made_again(history):
    history.price(1)
    history.node("n")
    history.task("long", "n", 1, project="a")
    history.task("waits", None, 2, project="a")
    assert len(summarise(history, 96)) == 4

    history.task("long", "n", 1, 80, project="b")
    history.task("waits", "n", 81, 82, created_at=2, project="a")
    history.sql("INSERT INTO gpuledger.usage_rows VALUES (now(), 50, 1, 1, 1, 'long')")
    history.price(9, "never-used")
    history.node("n", 0, node_labels={"new": "label"}, seen=90)
    assert summarise(history, 96) == [hours(72, 96)]
    (line,) = history.ask(report, hours(0, 96), "project").lines
    assert (line.tasks, line.cost, line.gpu_utilisation_percent, line.mean_wait_seconds) == (2, 80, 50, 79 * 1800)

    history.sql("UPDATE gpuledger.day_tasks SET cost = 2 * cost")
    assert history.ask(report, hours(0, 96), "project", Scope(project="a")).total.cost == 80 + 71 + 1


def test_a_change_that_commits_while_its_day_is_summarised_is_not_lost(history):
    history.price(1)
    history.node("n")
    history.task("a", "n", 0, 1)
    with history.database.transaction() as summarising:
        summaries.summarise(summarising, summaries.next_day(summarising, wait=False, until=hour(24)))
        history.task("late", "n", 1, 3)
        assert summarise(history, 24) == []  # One at a time.
    assert history.ask(report, hours(0, 24)).lines[0].cost == 3


def test_a_label_with_a_value_for_each_pod_is_taken_from_the_rows(history, monkeypatch):
    monkeypatch.setattr(storing, "MAX_LABEL_VALUES", 2)
    history.node("n", node_gpus=4)
    for id in "abc":
        history.task(id, "n", 0, 1, labels={"job": id, "centre": "41"})
    summarise(history, 24)
    assert history.sql("SELECT labels, tasks FROM gpuledger.day_sums WHERE NOT is_idle") == [({"centre": "41"}, 3)]
    assert [line.keys[0] for line in history.ask(report, hours(0, 24), "label:job").lines] == ["a", "b", "c"]


def test_the_operators_loop_and_the_command_summarise_the_days_that_are_over(history, gpuledger, monkeypatch):
    history.task("a", None, hours_ago(73), hours_ago(72))
    monkeypatch.setattr(loop, "LOOK_EVERY_SECONDS", 0)

    async def until_one_is_made():
        writer = SimpleNamespace(database=history.database, migrated=asyncio.Event())
        writer.migrated.set()
        task = asyncio.create_task(loop.keep_summarised(writer))
        while not (task.done() or history.sql("SELECT id FROM gpuledger.days")):
            await asyncio.sleep(0.05)
        assert task.cancel()

    asyncio.run(until_one_is_made())
    assert "Every day that is over has its summary" in gpuledger("summarise").out
    covered = "SELECT min(since) < now() - interval '3 days', max(until) < now() FROM gpuledger.days"
    assert (history.sql(covered), gpuledger("summarise").out[:18]) == ([(True, True)], "Summarised 0 days.")


def test_a_quotas_state_that_comes_after_its_successor_reaches_the_days_that_its_tasks_ran_on(history):
    history.node("n")
    for name in ("one", "two"):
        history.quota(name, 0, {"limit": 1})
    in_one, in_two = ({"pool": pool, "match": {"project": "a"}, "limit": 1} for pool in ("one", "two"))
    history.quota("a", 0, in_one)
    delayed = next(history.versions)
    history.quota("a", 12, in_one | {"limit": 2})
    history.task("long", "n", 8, 60, project="a", quotas=("a", "one", "two"))
    summarise(history, 72)
    history.quota("a", 6, in_two, version=delayed)
    assert [(line.keys[0], line.gpu_hours) for line in history.ask(report, hours(0, 72), "pool").lines] == [("two", 52)]


def test_a_busy_days_guarantees_are_worked_out_a_slice_at_a_time(history, monkeypatch):
    """All at once would fill the operator's memory, and idle in its transaction until Postgres ends that."""
    history.node("n")
    history.quota("main", 0, {"limit": 1})
    history.quota("a", 0, {"pool": "main", "match": {"project": "a"}, "limit": 1, "guaranteed": 1})
    for at in range(1, 7):
        history.task(str(at), "n", at, at + 1, project="a", quotas=("a", "main"))
    sizes = []

    def measured(promises, changes):
        sizes.append(len(changes := list(changes)))
        return lending(promises, changes)

    monkeypatch.setattr(days, "SLICE_TASKS", 2)
    monkeypatch.setattr(teams, "lending", measured)
    summarise(history, 24)
    assert max(sizes) == 4
    (team,) = history.ask(report, hours(0, 24)).guarantees
    assert (team.hours.guaranteed, team.hours.used) == (24, 6)


def test_a_machine_that_is_seen_to_end_twice_is_present_as_long_with_summaries_as_without(history):
    history.node("n", 0, 12)
    history.node("n", 0, 36, seen=18)
    history.task("a", "n", 0, 1)
    before = history.ask(lines.demand, hours(0, 48), "project").total.whole.present_gpus
    summarise(history, 48)
    assert before == history.ask(lines.demand, hours(0, 48), "project").total.whole.present_gpus == 12 / 48


def test_new_quotas_look_through_the_tasks_once_and_reach_the_days_of_those_that_name_them(history):
    for number in range(10):
        history.task(str(number), None, 24 * number, 30 * 24 if number == 2 else None, quotas=(f"q{number}",))
    summarise(history, 4 * 24)
    born = hour(30 * 24).timestamp()
    states = [State(f"q{n}", 1, born, {"name": f"q{n}", "spec": {"limit": 1}}) for n in range(2, 52)]
    read = text("SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'task_rows'")
    with history.database.transaction() as connection:
        before = connection.scalar(read)
        write_quotas(connection, MAIN, states)
        assert connection.scalar(read) - before <= 20
    assert summarise(history, 4 * 24) == [hours(72, 96), hours(48, 72)]


def test_a_day_that_cannot_be_summarised_holds_up_no_earlier_one(history, gpuledger):
    history.task("a", None, hours_ago(97), hours_ago(96))
    history.sql("ALTER TABLE gpuledger.days ADD CHECK (until < now() - interval '36 hours')")
    printed = gpuledger("summarise")
    assert (printed.code, "could not be summarised" in printed.err) == (1, True)
    assert history.sql("SELECT min(since) < now() - interval '4 days' FROM gpuledger.days") == [(True,)]
