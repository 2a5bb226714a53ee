"""`gpuledger retire`."""

import time

from pytest import approx

from gpuledger.answers.cost.report import report
from gpuledger.answers.demand.lines import demand
from gpuledger.answers.history.gaps import gaps_in
from gpuledger.ledger.coverage import Checkpoint, write_checkpoint
from gpuledger.ledger.rows import Source
from tests.answers.history import MAIN, WHOLE_G5, hour, hours
from tests.support.builders import node
from tests.support.ledger import wait_recorded_until, wait_row


def heard(history, source, at, resource="pods"):
    with history.database.transaction() as connection:
        write_checkpoint(connection, source, resource, Checkpoint(1, at))


def test_it_ends_a_cluster_when_that_was_last_heard_from_and_no_other(history, gpuledger):
    history.price(1)
    for source in (Source("old"), Source("kept")):
        history.node("n", source=source)
        history.task(source.cluster, "n", source=source, started_at=5, **WHOLE_G5)  # The node's clock is fast.
        history.quota("cap", 0, {"limit": 1}, source=source)
        heard(history, source, hour(3 if source.cluster == "old" else 24).timestamp())
    ended = "1 task, 1 machine and 1 quota at 2025-03-03 03:00 UTC"
    assert "It has: kept, old." in gpuledger("retire", "odl").err
    assert f"Would end {ended}" in gpuledger("retire", "old", "--dry-run").out
    assert f"Ended {ended}" in gpuledger("retire", "old").out
    assert gpuledger("retire", "old")[:2] == (0, "Nothing of that cluster is open.\n")

    costs = "SELECT machine_id, sum(cost) FROM gpuledger.costs_between(:since, :until) GROUP BY 1"
    assert dict(history.sql(costs, **hours(0, 24)._asdict())) == {"old/n/0": 3, "kept/n/0": 24}
    assert [gap.cluster for gap in history.ask(gaps_in, hours(0, 25), None)] == ["kept"]
    assert dict(history.sql("SELECT id, state FROM gpuledger.placements")) == {"old": "lost", "kept": "running"}
    for view in ("usable_gpus", "quota_history"):
        assert dict(history.sql(f"SELECT cluster, valid_until FROM gpuledger.{view}")) == {"old": hour(3), "kept": None}


def test_a_cluster_that_is_no_longer_heard_from_adds_nothing_until_it_is_again(history):
    history.price(1)
    history.quota("cap", 0, {"limit": 1, "budget": {"gpuHours": 100, "per": "week"}})
    history.node("n")
    history.node("empty")
    history.task("a", "n", quotas=("cap",), **WHOLE_G5)

    def figures():
        found, wanted = history.ask(report, hours(0, 10), "team"), history.ask(demand, [hour(0), hour(10)], "quota")
        [line], whole = found.lines, wanted.total.whole
        return line.cost, found.idle.cost, line.team.gpu_hours, 10 * whole.wanted_gpus, 5 * whole.present_gpus

    heard(history, MAIN, hour(3).timestamp())
    assert (figures(), history.costs()) == (approx((3,) * 5), {"a": 3})
    heard(history, MAIN, time.time())
    assert figures() == approx((10,) * 5)


def test_with_no_checkpoint_the_rows_tell_the_time_and_a_collector_that_has_just_polled_needs_force(history, gpuledger):
    history.node("n")
    history.task("a", "n", 1, 2)
    assert gpuledger("retire", "main").code == 0
    assert history.sql("SELECT deleted_at FROM gpuledger.machines") == [(hour(2),)]
    batch = Source("123456789012", "aws-batch")
    history.node("i-1", source=batch)
    heard(history, batch, time.time() - 60, "arn:aws:batch:us-east-1:123456789012:job-queue/gpu")
    assert "--force" in gpuledger("retire", batch.cluster).err
    assert "Ended 0 tasks, 1 machine" in gpuledger("retire", batch.cluster, "--force").out


def test_it_refuses_until_the_operator_has_stopped(cluster, history, database_url, gpuledger, monkeypatch):
    machine = cluster.create(node("n1"))
    operator = cluster.start_operator(database_url=database_url)
    name = wait_row(database_url, machine, "machines")["cluster"]
    wait_recorded_until(database_url, hour(0))
    assert "still being recorded" in gpuledger("retire", name).err
    assert operator.terminate() == 0
    monkeypatch.setattr("gpuledger.cli.retire.OPERATOR_SILENCE_SECONDS", 1)
    assert gpuledger("retire", name).code == 0
    assert wait_row(database_url, machine, "machines")["deleted_at"]
