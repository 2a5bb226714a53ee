"""Runs, tasks, machines, people and search."""

from pytest import approx

from gpuledger.answers.cost.report import report
from gpuledger.answers.cost.telling import notes_of
from gpuledger.answers.history.runs import runs, runs_named
from gpuledger.answers.history.search import Match, search
from gpuledger.answers.history.tasks import running, where, who
from gpuledger.answers.sql import Scope
from gpuledger.ledger.coverage import Checkpoint, Gap, write_checkpoint, write_gap
from gpuledger.ledger.rows import Source
from tests.answers.history import MAIN, WHOLE_G5, hour, hours

FLOW = {"engine": "metaflow", "workflow": "Train", "username": "user-a"}


def ids(tasks):
    return [task.id for task in tasks]


def test_runs_that_never_started_and_those_that_partly_did(history):
    history.node("n")
    history.task("ran", "n", 1, 2, run_id="ran", **FLOW)
    history.task("held", None, 2, run_id="held", **FLOW)
    history.task("killed", None, 3, 4, run_id="killed", **FLOW)
    history.task("pulling", "n", 4, run_id="pulling", state="starting", started_at=None, **FLOW)
    history.task("early", "n", -5, -4, run_id="partly", **FLOW)
    history.task("late", None, 5, run_id="partly", **FLOW)
    history.task("old", None, -9, run_id="old", **FLOW)
    history.task("other", None, 2, run_id="held", **FLOW | {"username": "user-b"})
    history.task("bare", None, 2, username="user-a")

    def found(**options):
        return [(run.run_id, run.state) for run in history.ask(runs, hours(0, 12), Scope(user="user-a"), **options)]

    assert found(progress="never-started") == [("pulling", "starting"), ("killed", "deleted"), ("held", "queued")]
    assert found(progress="partly-started") == [("partly", "queued")]
    assert found(limit=2, offset=3) == [("ran", "succeeded"), ("partly", "queued")]


def test_a_run_is_found_by_each_of_its_projects_and_workflows(history):
    history.task("a", run_id="7", engine="flyte", project="cpu", workflow="inner")
    history.task("b", run_id="7", engine="flyte", project="gpu", workflow="outer")
    history.task("c", run_id="7", project="other", **FLOW)
    for scope in (Scope(project="cpu"), Scope(project="gpu"), Scope(workflow="inner"), Scope(workflow="outer")):
        assert [(run.engine, run.tasks) for run in history.ask(runs, hours(0, 9), scope)] == [("flyte", 2)]


def test_workflows_that_share_a_run_id_are_different_runs(history):
    history.task("a", run_id="7", **FLOW)
    history.task("b", run_id="7", **FLOW | {"workflow": "Score"})
    assert [run.workflow for run in history.ask(runs_named, "7")] == ["Score", "Train"]
    assert ids(history.ask(where, "7")) == ["a", "b"]
    assert ids(history.ask(where, "Score/7")) == ["b"]


def test_where_finds_a_pod_by_any_of_its_names(history):
    history.price(2)
    history.node("n", 0, 5)
    history.task("a", "n", 0, 2, released_at=0.25, scheduled_at=0.5, started_at=1, **WHOLE_G5)
    for name in ("a", "pod-a", "team-a/pod-a"):
        [task] = history.ask(where, name)
        assert (task.instance_id, task.cost) == ("i-n", 3)
        assert (task.queued_seconds, task.startup_seconds, task.run_seconds) == (900, 1800, 3600)
    assert history.ask(where, "pod-a", namespace="team-b") == []
    for odd in ("' OR true --", "%", ":name", "\0", "\udcff"):
        assert history.ask(where, odd, Scope(user=odd)) == history.ask(who, odd) == history.ask(search, odd) == []


def test_who_tells_apart_two_machines_of_one_name(history):
    history.node("n", 0, 5, instance_id="i-first")
    history.task("a", "n", 1, 2)
    history.task("b", "n", 3, 4)
    history.node("n", 6, instance_id="i-second")
    history.task("c", "n", 7)
    assert ids(history.ask(who, "n")) == ["c", "b", "a"]
    assert ids(history.ask(who, "i-first")) == ["b", "a"]
    assert ids(history.ask(who, "i-first", period=hours(1.5, 1.501))) == ["a"]
    assert ids(history.ask(who, "n", period=hours(2.5, 2.501))) == []
    assert ids(history.ask(who, "n", period=hours(99, 99.001))) == ids(history.ask(running)) == ["c"]


def test_batch_jobs_are_found_like_pods(history):
    batch = Source("123456789012", "aws-batch")
    history.node("i-1", source=batch, instance_id="i-1")
    history.task("job:0", "i-1", 0, 1, source=batch, run_id="9", **FLOW)
    history.task("fargate:0", "x", 1, 2, source=batch, run_id="9", node_name=None, gpus=0, **FLOW)
    assert ids(history.ask(where, "9")) == ["job:0", "fargate:0"]
    assert ids(history.ask(who, "i-1")) == ids(history.ask(where, "job:0")) == ["job:0"]
    assert [run.tasks for run in history.ask(runs, hours(0, 9))] == [2]
    assert [(line.tasks, line.unpriced_hours) for line in history.ask(report, hours(0, 9)).lines] == [(2, 2)]


def test_a_batch_attempt_that_never_started_keeps_its_place_and_costs_nothing(history):
    batch = Source("123456789012", "aws-batch")
    history.price(1)
    history.node("i-1", source=batch)
    unstarted = {"scheduled_at": None, "started_at": None, "source": batch}
    history.task("failed", "i-1", 0, 1, state="failed", project="p", **unstarted)
    history.task("ran", "i-1", 2, 3, source=batch, **WHOLE_G5)
    history.task("starting", "i-1", 4, state="starting", project="p", **unstarted)
    assert [(task.id, task.cost) for task in history.ask(who, "i-1")] == [("starting", 0), ("ran", 1), ("failed", 0)]
    assert history.ask(report, hours(0, 9), scope=Scope(project="p")).total.cost == 0


def test_a_person_stands_for_all_their_ids(history):
    history.node("n", 0, 9)
    for username in ("a1b2", "deploy-bot"):
        history.person(username, "User A", "user-a@example.com")
        history.task(username, "n", 0, 1, username=username, run_id=username)
    history.task("c", "n", 0, 1, username="User A")
    for spelling in ("a1b2", "user a", "USER-A@example.com"):
        assert [run.person for run in history.ask(runs, hours(0, 9), Scope(user=spelling))] == ["User A"] * 2
    lines = history.ask(report, hours(0, 9)).lines
    assert [(line.keys[0], line.person, line.gpu_hours) for line in lines] == [
        ("a1b2, deploy-bot", "User A", 2),
        ("User A", None, 1),
    ]
    assert history.ask(search, "er a") == [Match("user", "user-a@example.com", "User A"), Match("user", "User A")]


def test_an_id_that_was_pasted_with_a_space_finds_its_runs_and_their_cost_alike(history):
    history.node("n", 0, 9)
    history.task("a", "n", 0, 1, run_id="7", **FLOW)
    scope = Scope(user="user-a ")
    assert [run.run_id for run in history.ask(runs, hours(0, 9), scope)] == ["7"]
    assert history.ask(report, hours(0, 9), scope=scope).total.gpu_hours == 1


def test_search_says_what_a_name_is(history):
    history.node("n")
    history.task("a", "n", run_id="7", **FLOW)
    kinds = {"7": "run", "Train/7": "run", "pod-a": "pod", "i-n": "machine", "n": "machine", "user-a": "user"}
    assert {text: history.ask(search, f" {text} ") for text in kinds} == {t: [Match(k, t)] for t, k in kinds.items()}


def test_wait_spot_share_and_utilisation(history):
    history.node("spot", capacity_type="spot")
    history.node("fixed")
    history.task("a", "spot", 0, 2, scheduled_at=1, started_at=1)
    history.task("b", "fixed", 0, 3)
    history.task("unmeasured", "fixed", 3, 7)
    history.task("gave-up", None, 0, 3)
    history.sql("INSERT INTO gpuledger.usage_rows (id, measured_at) VALUES ('unmeasured', now())")
    history.sql("INSERT INTO gpuledger.usage_rows VALUES (now(), 100, 1, 1, 1, 'a'), (now(), 20, 1, 1, 1, 'b')")
    [line] = history.ask(report, hours(0, 9)).lines
    assert (line.tasks, line.gpu_hours, line.mean_wait_seconds) == (4, 8, 3600)
    assert (line.spot_percent, line.gpu_utilisation_percent) == approx((12.5, 40))


def test_a_report_mentions_the_gaps_in_its_period(history):
    history.node("n", -100, seen=1)
    with history.database.transaction() as connection:
        write_gap(connection, MAIN, "pods", Gap("history-expired", hour(5).timestamp(), hour(6).timestamp()))
        write_checkpoint(connection, MAIN, "pods", Checkpoint(1, hour(20).timestamp()))

    def reasons(since, until):
        found = history.ask(report, hours(since, until))
        assert sum("Coverage gap" in note for note in notes_of(found)) == len(found.gaps)
        return [gap.reason for gap in found.gaps]

    assert reasons(0, 24) == ["not-yet-recording", "history-expired", "not-recording"]
    assert reasons(7, 19) == []


def test_each_cluster_has_its_own_start_of_recording(history):
    for name, created, seen in (("first", -100, 1), ("later", -50, 10), ("new", 5, 5)):
        history.node("old", created, seen=seen, source=Source(name))
        history.node("young", 12, source=Source(name))

    def starts(since):
        return [(gap.cluster, gap.ended_at) for gap in history.ask(report, hours(since, 24)).gaps]

    assert starts(0) == [("first", hour(1)), ("later", hour(10))]
    assert starts(2) == [("later", hour(10))]
