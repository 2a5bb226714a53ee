"""Retries, runs that never started, reused names and loose names: the commands and the views tell the same."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuledger.answers.cost.report import report
from gpuledger.answers.history.runs import runs, runs_named
from gpuledger.answers.history.search import Match, search
from gpuledger.answers.history.tasks import where, who
from gpuledger.answers.sql import Sort
from gpuledger.ledger.coverage import Checkpoint, write_checkpoint
from gpuledger.ledger.placements import write_placements
from gpuledger.ledger.rows import Placement, Source
from gpuledger.model.engines import job
from tests.answers.history import MAIN, hours
from tests.web.visiting import hours_ago, ledger

FLOW = {"engine": "metaflow", "workflow": "Train", "username": "user-a", "step": "fit"}
DAY = ("--since", "2025-03-03", "--until", "2025-03-04")
UUID = "3f2a9c41-7b0e-4d55-9a10-6c8e2f71b3d4"


def waited(reason, message=None):
    return {"wait_reason": reason, "wait_message": message, "wait_version": 1}


def of_job(uid):
    return {"engine": "job", "run_id": "fit", "labels": {job.NAME: "fit", job.UID: uid}}


def test_each_run_that_never_started_says_why_and_what_to_do(history, gpuledger):
    history.node("n")
    released, unstarted = {"was_held": True, "released_at": 1.5}, {"state": "deleted", "started_at": None}
    history.task("a", None, 1, 2, run_id="cancelled", **FLOW, **waited("full"))
    history.task("b", None, 1, 2, run_id="huge", **FLOW, **waited("too-large"))
    history.task("c", None, 1, 2, run_id="late", reason="DeadlineExceeded", **FLOW, **waited("full"))
    history.task("d", None, 1, 2, run_id="no-fit", **released, **FLOW, **waited("Unschedulable"))
    history.task("e", "n", 1, 2, run_id="typo", **unstarted, **FLOW, **waited("ImagePullBackOff", "No such image."))
    history.task("behind-e", None, 1.5, 2, run_id="typo", **FLOW, **waited("full"))
    history.task("f", "n", 1, 2, run_id="let-in", **released, **unstarted, **FLOW, **waited("full"))
    history.task("g", None, 1, 2, run_id="older-release", **FLOW)
    history.task("h", None, 1, run_id="waits", **FLOW, **waited("full"))

    lines = {line.split()[0]: line for line in gpuledger("runs", "--never-started", *DAY).out.splitlines()}
    told = {
        "cancelled": ("quota full", "submit it again, or ask for quota"),
        "huge": ("too large", "ask for fewer GPUs, or for quota"),
        "late": ("quota full, then deadline passed", "submit it again, or ask for quota"),
        "no-fit": ("no node fits", "ask for less, or wait for a node"),
        "typo": ("image cannot be pulled (also quota full)", "fix the image"),
        "let-in": ("container had not started", "-"),
        "older-release": ("held by a quota", "submit it again, or ask for quota"),
        "waits": ("quota full", "wait, or ask for quota"),
    }
    for run, words in told.items():
        assert " ".join(lines[run].split()).endswith(" ".join(words))
    by_command = {run["run_id"]: run["cause"] for run in gpuledger("runs", *DAY, "-o", "json").json}
    for view in ("runs", "placements WHERE id <> 'behind-e'"):
        assert dict(history.sql(f"SELECT run_id, cause FROM gpuledger.{view}")) == by_command
    assert "No such image." in gpuledger("where", "typo").out


def test_no_quota_is_blamed_for_an_aws_batch_job_that_never_started(history):
    batch = {"source": Source("account/us-east-1", "aws-batch"), **FLOW}
    history.task("a/0", None, 1, 2, run_id="cancelled", **batch)
    history.task("b/0", None, 1, 2, run_id="refused", state="failed", reason="MISCONFIGURATION", **batch)
    told = {run.run_id: run.why.words for run in history.ask(runs, hours(0, 9))}
    assert told == {"cancelled": "had no node", "refused": "MISCONFIGURATION"}


@pytest.fixture(scope="module")
def shared_history(module_database_url):
    with ledger(module_database_url) as history:
        yield history


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.integers(0, 2), st.sampled_from(["succeeded", "failed", "running"])), min_size=1, max_size=8),
    st.sampled_from([("metaflow", 0, True), ("airflow", 1, True), ("argo", 0, False)]),
    st.uuids().map(str),
)
def test_tasks_are_counted_by_their_last_attempts(shared_history, tasks, engine, run_id):
    name, first, tells_tasks_apart = engine
    shared_history.sql("DELETE FROM gpuledger.task_rows")
    rows = [
        Placement(f"{index}-{retry}", 1, last if retry == retries else "failed", engine=name, run_id=run_id)._replace(
            step="fit",
            attempt=first + retry,
            map_index=index if tells_tasks_apart else None,
            created_at=retry,
            closed_at=None if (retry, last) == (retries, "running") else 9,
        )
        for index, (retries, last) in enumerate(tasks)
        for retry in range(retries + 1)
    ]
    with shared_history.database.transaction() as connection:
        write_placements(connection, MAIN, rows)
    [run] = shared_history.ask(runs_named, run_id)
    ends = [last for _, last in tasks]
    assert (run.tasks, run.failed_tasks) == (len(rows), sum(row.state == "failed" for row in rows))
    assert (run.distinct_tasks, run.distinct_succeeded) == (len(tasks), ends.count("succeeded"))
    assert run.distinct_failed == ends.count("failed")
    assert run.outcome == ("running" if "running" in ends else ends[0] if len(set(ends)) == 1 else "mixed")
    assert max(task.retry for task in shared_history.ask(where, run_id)) == max(retries for retries, _ in tasks)


def test_a_job_that_succeeded_on_a_retry_and_a_later_one_of_its_name_are_two_runs(history, gpuledger):
    history.node("n")
    history.task("a", "n", 1, 2, state="failed", **of_job("first"))
    history.task("b", "n", 2, 3, **of_job("first"))
    history.task("c", "n", 5, 6, state="failed", reason="OOMKilled", **of_job("second"))
    for uid in "xy":
        history.task(uid, "n", 7, 8, **of_job(uid) | {"run_id": "joined-by-label"})
    assert [(run.state, run.outcome, run.distinct_tasks, run.cause) for run in history.ask(runs, hours(0, 9))] == [
        ("succeeded", "succeeded", 2, None),
        ("failed", "failed", 1, "OOMKilled"),
        ("mixed", "succeeded", 1, None),
    ]
    assert [run["run_uid"] for run in gpuledger("runs", "--failed", *DAY, "-o", "json").json] == ["second"]
    assert "mixed" not in gpuledger("runs", *DAY).out


def test_a_jobs_pod_that_was_created_before_another_failed_is_no_retry_of_it(history):
    history.node("n")
    history.task("fails-last", "n", 1, 5, state="failed", reason="OOMKilled", **of_job("one"))
    history.task("beside-it", "n", 2, 3, **of_job("one"))
    [run] = history.ask(runs, hours(0, 9), progress="failed")
    assert (run.outcome, run.distinct_tasks, run.cause) == ("mixed", 2, "OOMKilled")


def test_a_pod_that_airflow_requeues_under_its_number_is_the_same_task(history):
    task = {"engine": "airflow", "run_id": "r", "step": "fit", "attempt": 1}
    history.node("n")
    history.task("given-up", None, 1, 2, **task)
    history.task("requeued", "n", 2, 3, **task)
    assert [(run.outcome, run.distinct_tasks) for run in history.ask(runs_named, "r")] == [("succeeded", 1)]


def test_compare_names_the_kind_on_which_nothing_succeeded(history, gpuledger):
    history.node("fast")
    history.node("slow", instance_type="g4dn.xlarge")
    for index in range(4):
        history.task(f"a{index}", "fast", 0, 1, run_id="r", **FLOW)
        history.task(
            f"b{index}", "slow", 0, None if index else 5, run_id="r", state="running" if index else "failed", **FLOW
        )
    assert "(3 running on g4dn.xlarge, 1 failed on g4dn.xlarge)" in gpuledger("compare", "r").out


def test_compare_says_when_it_mixes_the_runs_of_two_users(history, gpuledger):
    history.node("n")
    for user in ("user-a", "user-b"):
        history.task(user, "n", 0, 1, run_id="r", **FLOW | {"username": user})
    assert "2 runs have this name" in gpuledger("compare", "r").out


def test_a_task_that_was_first_seen_after_its_release_sorts_by_its_wait(history):
    history.node("n")
    history.task("short", "n", 2, 3, created_at=1, released_at=2, was_held=True)
    history.task("long", "n", 5, 6, created_at=1, released_at=5, was_held=False)
    assert [task.id for task in history.ask(who, "n", sort=Sort("queued", descending=True))] == ["long", "short"]


def test_a_minute_is_the_whole_minute(history, gpuledger):
    history.node("n")
    history.task("a", "n", 15 + (42 * 60 + 23) / 3600, 16)

    def found(at):
        return len(gpuledger("who", "n", "--at", at, "-o", "json").json)

    times = ("T15:41", "T15:42", "T15:42:22", "T15:42:23", "T16:42+01:00", "")
    assert [found(f"2025-03-03{time}") for time in times] == [0, 1, 0, 1, 1, 1]
    assert "2025-03-03 15:42:23  2025-03-03 16:00:00" in gpuledger("who", "n").out


def test_the_active_runs_are_those_whose_tasks_a_report_counts(history):
    history.node("n", -9)
    for name, since, until in (("before", -5, -1), ("into", -5, 1), ("open", -5, None), ("in", 1, 2), ("after", 4, 5)):
        history.task(name, "n", since, until, run_id=name, **FLOW)
    history.task("held-since-before", None, -5, run_id="held", **FLOW)
    active = history.ask(runs, hours(0, 3), active=True)
    assert {run.run_id for run in active} == {"into", "open", "in"}
    assert history.ask(report, hours(0, 3)).total.tasks == len(active)


def test_a_run_is_found_by_the_names_that_its_engine_shows(history):
    airflow = {"engine": "airflow", "workflow": "train", "run_id": "manual__2026-12-26T094413.9195370000-c02757efd"}
    history.task("a", **airflow)
    history.task("b", engine="prefect", run_id=UUID, labels={"prefect.io/flow-run-name": "brave-otter"})
    history.task("aaaa" + UUID[4:])
    history.task("c", run_id="3f2a9c4")
    named = {
        "manual__2026-12-26T09:44:13.919537+00:00": "a",
        "train/manual__2026-12-26T09:44:13.919537+00:00": "a",
        "brave-otter": "b",
        "3F2A9C41": "b",
        "3f2a9c41-7b": "b",
        "aaaa9c41": "aaaa" + UUID[4:],
        "3f2a9c4": "c",
    }
    for name, id in named.items():
        assert [task.id for task in history.ask(where, name)] == [id]
        assert [match.name for match in history.ask(search, name)] == [name]
    assert history.ask(where, "3f2a") == []


def test_search_finds_projects_quotas_idle_people_and_parts_of_names(history, gpuledger):
    history.task("a", run_id="nightly-7", project="vision", **FLOW)
    history.quota("vision-cap", 0, {"limit": 1})
    history.person("id-1", "Has No Runs")
    found = {text: history.ask(search, text) for text in ("Vision", "vis", "no runs", "ightl", "TRAI")}
    assert found == {
        "Vision": [Match("project", "vision")],
        "vis": [Match("project", "vision"), Match("quota", "vision-cap")],
        "no runs": [Match("user", "id-1", "Has No Runs")],
        "ightl": [Match("run", "nightly-7")],
        "TRAI": [Match("workflow", "Train")],
    }
    assert "nightly-7" in gpuledger("where", "nightly").err


@pytest.mark.parametrize("command", ["runs", "report", "waste"])
def test_an_unknown_name_is_not_taken_for_a_quiet_period(history, gpuledger, command):
    history.task("a", None, 0, 1, run_id="r", project="vision", **FLOW)
    assert "no project named visoin. Did you mean vision?" in gpuledger(command, "--project", "visoin").err
    assert "no user named nobody." in gpuledger(command, "--user", "nobody").err
    assert "has no" not in gpuledger(command, "--user", "user-a").err


@pytest.mark.parametrize(
    "command", ["runs", "where r", "who n", "compare r", "report", "waste", "demand", "suggest --gpus 4"]
)
def test_every_command_says_when_the_record_is_behind(history, gpuledger, command):
    history.node("n", hours_ago(2))
    history.task("a", "n", hours_ago(1), run_id="r", project="vision", **FLOW)

    def recorded_until(at):
        with history.database.transaction() as connection:
            write_checkpoint(connection, MAIN, "pods", Checkpoint(1, at.timestamp()))

    recorded_until(datetime.now(UTC) - timedelta(seconds=30))
    printed = gpuledger(*command.split())
    assert "Cluster main is recorded only up to" in printed.err
    assert ("running (stale)" in printed.out) == (command in ("runs", "where r", "who n"))
    assert history.sql("SELECT cluster, is_behind FROM gpuledger.recording") == [("main", True)]
    recorded_until(datetime.now(UTC) + timedelta(seconds=30))
    assert "recorded only" not in gpuledger(*command.split()).err
