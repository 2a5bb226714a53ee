"""The answer commands on rows that the collector wrote."""

import json
from datetime import UTC, datetime

import pytest
from typer.testing import CliRunner

from gpuledger.answers.cost.report import report
from gpuledger.answers.sql import reading
from gpuledger.cli.main import app
from gpuledger.formats.periods import Period
from tests.batch.account import T0, attempt, job, metaflow, request
from tests.web.visiting import serving

HOUR = 3600
PRICES = "instance_type,region,capacity_type,price_per_hour\ng5.2xlarge,us-east-1,on-demand,1.2\n"


def test_who_where_compare_runs_and_report(batch, machines, ledger, tmp_path):
    def gpuledger(*words):
        done = CliRunner().invoke(app, [*words, "--database-url", ledger.url], catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.stdout

    def answer(*words):
        return json.loads(gpuledger(*words, "-o", "json"))

    (shared, shared_arn), (spot, spot_arn) = machines.launch(), machines.launch("g4dn.xlarge", spot=True)
    whole_machine = {"resourceRequirements": request(1, 8, 32 * 1024)}
    batch.queues["cpu"] = "ECS_FARGATE"
    batch.put(
        job("start", "SUCCEEDED", attempt(None, 1, 2), queue="cpu", parameters=metaflow(step_name="start")),
        job("a", "SUCCEEDED", attempt(shared_arn, 60, 60 + HOUR), parameters=metaflow(), container=whole_machine),
        job("b", "SUCCEEDED", attempt(spot_arn, 60, 2 * HOUR), parameters=metaflow(task_id="8")),
        job("c", "FAILED", attempt(shared_arn, 2 * HOUR, 3 * HOUR, 1), parameters=metaflow(user="user-b", run_id="2")),
        job("d", "RUNNABLE", parameters=metaflow(run_id="3")),
    )
    ledger.poll()
    (tmp_path / "prices.csv").write_text(PRICES)
    gpuledger("prices", "import", str(tmp_path / "prices.csv"))

    def time(seconds):
        return datetime.fromtimestamp(T0 + seconds, UTC).isoformat()

    assert [task["username"] for task in answer("who", shared)] == ["user-b", "user-a"]
    assert [task["username"] for task in answer("who", shared, "--at", time(100))] == ["user-a"]
    assert {task["pod_name"]: (task["instance_id"], task["cost"]) for task in answer("where", "TrainFlow/1842")} == {
        "start": (None, None),
        "a": (shared, pytest.approx(1.2)),
        "b": (spot, None),
    }
    assert all(name in json.dumps(answer("compare", "1842")) for name in ("g5.2xlarge", "g4dn.xlarge"))
    assert {run["run_id"]: run["tasks"] for run in answer("runs")} == {"1842": 3, "2": 1, "3": 1}
    assert [run["run_id"] for run in answer("runs", "--never-started")] == ["3"]
    user_a, user_b, idle, *_ = answer("report", "--since", time(0), "--until", time(60 + 4 * HOUR))
    assert (user_a["cost"], user_b["gpu_hours"], user_b["mean_wait_seconds"]) == pytest.approx((1.2, 1, 2 * HOUR))
    # The priced machine was up for four hours of the period.
    assert user_a["cost"] + user_b["cost"] + idle["cost"] == pytest.approx(4 * 1.2)
    assert idle["coverage_gaps"] == 1  # The period lies before the first poll.


def test_a_report_warns_of_the_time_before_the_first_poll(batch, ledger):
    ledger.poll(T0 + HOUR)
    ledger.poll()

    def gaps(since):
        period = Period(datetime.fromtimestamp(T0 + since, UTC), datetime.now(UTC))
        with reading(ledger.database) as connection:
            return [(gap.reason, gap.ended_at.timestamp() - T0) for gap in report(connection, period).gaps]

    assert gaps(0) == [("not-yet-recording", HOUR)]
    assert gaps(2 * HOUR) == []


def test_the_web_pages(batch, machines, ledger):
    instance, arn = machines.launch()
    batch.queues["cpu"] = "ECS_FARGATE"
    batch.put(
        job("start", "SUCCEEDED", attempt(None, 1, 2), queue="cpu", parameters=metaflow(step_name="start")),
        job("a", "SUCCEEDED", attempt(arn, 60, 60 + HOUR), parameters=metaflow()),
        job("b", "RUNNABLE", parameters=metaflow(task_id="8")),
    )
    ledger.poll()
    with serving(GPULEDGER_DATABASE_URL=ledger.url) as site:

        def found(text):
            return site.page(site.get("search", q=text).headers["Location"])

        tasks = {row["Task"]: row for row in found("TrainFlow/1842").table("tasks")}
        assert (set(tasks), tasks["a"]["Ran"]) == ({"start", "a", "b"}, "1h")
        assert instance in tasks["a"]["Machine"]
        assert tasks["b"]["Scheduling"].startswith("6h")
        assert [(row["Task"], row["User"]) for row in found(instance).table("tasks")] == [("a", "user-a")]
        assert found("b").texts("h1") == ["b"]
        assert [row["Run"] for row in site.page("runs", project="gpu").table("runs")] == ["TrainFlow/1842"]
        used = site.page("usage").table("usage")[0]
        assert (used["User"], used["GPU-hours"], used["Cost"]) == ("user-a", "1.00", "no price")
