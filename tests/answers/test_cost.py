"""How a machine's price is split among its tasks."""

from itertools import permutations

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pytest import approx

from gpuledger.answers.cost.report import report
from gpuledger.answers.cost.telling import notes_of
from gpuledger.answers.history.tasks import who
from gpuledger.answers.sql import Scope
from gpuledger.ledger.rows import NodeSighting, Source
from tests.answers.history import G5, GIB, WHOLE_G5, hour, hours

GPU_SHARE = 0.95 / (0.95 + 8 * 0.031611 + 32 * 0.004237)


def test_one_gpu_alone_is_71_percent_of_a_g5_2xlarge_and_the_rest_is_idle(history):
    history.split("weights")
    history.price(1.212)
    history.node("n", 0, 2)
    history.task("a", "n", 0, 1)
    assert history.costs() == {"a": approx(1.212 * 0.71, abs=0.002)}
    found = history.ask(report, hours(0, 24))
    assert found.lines[0].cost == approx(history.costs()["a"])
    assert (found.idle.cost, found.idle.gpu_hours) == approx((1.212 * (2 - GPU_SHARE), 1))
    assert (found.total.cost, found.total.gpu_hours, found.total.unpriced_hours) == approx((2.424, 2, 0))


def test_by_gpu_the_holders_of_a_machines_cards_pay_for_it_whatever_else_they_ask_for(history):
    p5 = {"node_gpus": 8, "node_gpu_cards": 8.0, "node_cpu_cores": 192.0, "node_memory_bytes": 2048 * GIB}
    history.price(55.04, "p5.48xlarge")
    history.price(0.192, "m5.xlarge")
    history.node("p5", 0, 2, instance_type="p5.48xlarge", **p5)
    history.node("m5", 0, 1, instance_type="m5.xlarge", node_gpus=0, node_gpu_cards=0.0, gpu_model=None)
    history.task("all", "p5", 0, 1, gpus=8)
    history.task("two", "p5", 1, 2, gpus=2, cpu_cores=150.0)
    history.task("beside", "p5", 0, 2, gpus=0, cpu_cores=40.0)
    history.task("half", "m5", 0, 1, gpus=0, cpu_cores=4.0, memory_bytes=16 * GIB)
    assert history.costs() == approx({"all": 55.04, "two": 13.76, "beside": 0, "half": 0.096})
    assert history.ask(report, hours(0, 9)).idle.cost == approx(55.04 * 6 / 8 + 0.096)
    history.split("weights")
    assert history.costs()["all"] == approx(18.72, abs=0.005)


def test_a_task_that_holds_nothing_in_a_period_has_no_row_in_it(history):
    history.price(1)
    history.node("gone", 0, 2)
    history.node("up")
    history.task("stranded", "gone")
    history.task("open", "up")
    held = "SELECT id FROM gpuledger.costs_between(:since, :until) WHERE id IS NOT NULL"
    assert history.sql(held, **hours(3, 4)._asdict()) == [("open",)]
    assert history.sql(held, **hours(10**6, 10**6 + 1)._asdict()) == []


def test_queued_time_is_free_and_image_pull_is_not(history):
    history.price(1)
    history.node("n")
    history.task("pulled", "n", 0, 5, scheduled_at=2, started_at=None, state="deleted", exit_code=None, **WHOLE_G5)
    history.task("held", None, 0, 5)
    assert history.costs() == {"pulled": 3, "held": 0}


def test_a_period_takes_its_own_part_of_a_long_task(history):
    history.price(2)
    history.node("n", 0, 1000)
    history.task("long", "n", 10, 900, **WHOLE_G5)
    assert [history.ask(report, hours(*span)).lines[0].cost for span in ((0, 24), (100, 101), (899, 999))] == [28, 2, 2]
    assert history.ask(report, hours(900, 999)).lines == []


def test_a_price_that_changes_inside_a_task(history):
    history.price(1, since=1)
    history.price(10, since=3)
    history.node("n", 0, 4)
    history.task("a", "n", 0, 4, **WHOLE_G5)
    assert history.sql("SELECT cost, unpriced_hours FROM gpuledger.costs") == [(12, 1)]
    total = history.ask(report, hours(0, 9)).total
    assert (total.cost, total.unpriced_hours) == (12, 1)


def test_the_most_exact_price_wins_and_spot_is_never_filled_from_on_demand(history):
    history.price(4, region="us-east-1", capacity_type="on-demand")
    history.price(3, capacity_type="on-demand")
    history.price(7, "rack")
    machines = {
        "exact": {},
        "elsewhere": {"region": "eu-west-1"},
        "spot": {"capacity_type": "spot"},
        "unknown": {"capacity_type": None},
        "own": {"instance_type": "rack", "region": None, "capacity_type": None},
    }
    for name, facts in machines.items():
        history.node(name, 0, 1, **facts)
        history.task(name, name, 0, 1, **WHOLE_G5)
    assert history.costs() == {"exact": 4, "elsewhere": 3, "spot": None, "unknown": None, "own": 7}


def test_a_reservation_that_ends_changes_the_price_from_then_on(history):
    history.price(1, capacity_type="reserved")
    history.price(5, capacity_type="on-demand")
    history.node("n", 0, capacity_type="reserved")
    history.task("a", "n", 0, 3, **WHOLE_G5)
    history.node("n", 0, 3, seen=2)
    assert history.costs() == {"a": 7}
    assert history.ask(report, hours(0, 9)).total.cost == 7


def test_unpriced_is_unknown_and_totals_say_how_much(history):
    history.price(1)
    history.node("priced", 0, 1)
    history.node("new", 0, 3, instance_type="g9.xlarge")
    history.task("a", "priced", 0, 1, username="user-a", **WHOLE_G5)
    history.task("b", "new", 0, 2, username="user-b")
    history.task("instant", "new", 2, 2, username="user-d")
    history.task("nowhere", "never-seen", 0, 4, username="user-c")
    assert history.costs() == {"a": 1, "b": None, "instant": None, "nowhere": None}
    found = history.ask(report, hours(0, 9))
    assert [(line.keys[0], line.cost, line.unpriced_hours) for line in found.lines] == [
        ("user-a", 1, 0),
        ("user-c", None, 4),
        ("user-b", None, 2),
        ("user-d", None, 0),
    ]
    assert (found.total.cost, found.idle.unpriced_hours, found.total.unpriced_hours) == (1, 1, 7)
    assert any("7.00 hours" in note for note in notes_of(found))


@pytest.mark.parametrize(
    ("facts", "request_"),
    [
        ({"node_gpus": 10, "cards_per_gpu": 0.1}, {"gpu_cards": 0.25}),
        ({"node_gpus": 4, "cards_per_gpu": 0.25}, {}),
    ],
    ids=["stated share", "time-sliced"],
)
def test_four_quarters_of_a_card_cost_one_card(history, facts, request_):
    history.price(1)
    history.node("n", **facts)
    for name in "abcd":
        history.task(name, "n", 0, 1, **request_)
    assert history.costs() == dict.fromkeys("abcd", 0.25)
    history.split("weights")
    assert history.costs() == dict.fromkeys("abcd", approx(GPU_SHARE / 4))


def test_requests_past_capacity_share_the_price_only_while_they_overlap(history):
    history.price(1)
    history.node("n", 0, 3)
    history.task("a", "n", 0, 2, **WHOLE_G5)
    history.task("b", "n", 1, 3, **WHOLE_G5)
    assert history.costs() == {"a": 1.5, "b": 1.5}
    assert history.ask(report, hours(0, 3)).idle.cost == 0


def test_a_task_that_was_not_seen_to_end_stops_with_its_machine(history):
    history.price(1)
    for name in ("open", "lost"):
        history.node(name, 0, 2)
    history.task("open", "open", 0, None, **WHOLE_G5)
    history.task("lost", "lost", 0, None, state="lost", closed_at=1, **WHOLE_G5)
    assert history.costs() == {"open": 2, "lost": 1}
    assert history.ask(report, hours(0, 99)).total.cost == 4


def test_each_part_of_a_resized_task_keeps_its_own_cost(history):
    history.split("weights")
    history.price(1)
    history.node("n", 0, 9)
    history.task("a", "n", 0)
    history.task("a", "n", 0, requested_at=2, **WHOLE_G5)
    history.task("a", "n", 0, 9, requested_at=5)
    assert history.costs() == {"a": approx(6 * GPU_SHARE + 3)}
    for span, cost in (((0, 9), 6 * GPU_SHARE + 3), ((0, 1), GPU_SHARE), ((3, 4), 1), ((4, 7), 1 + 2 * GPU_SHARE)):
        found, length = history.ask(report, hours(*span)), span[1] - span[0]
        assert (found.lines[0].cost, found.lines[0].gpu_hours, found.total.cost) == approx((cost, length, length))


@pytest.mark.parametrize("order", ["".join(each) for each in permutations("OTN")])
def test_a_node_that_registers_again_under_a_task_is_one_machine(history, order):
    history.price(1)
    old = NodeSighting("old", 1, "n", hour(0).timestamp(), hour(0).timestamp(), G5._replace(instance_id="i-n"))
    gone = old._replace(version=3, seen_at=hour(2).timestamp(), gone=True)
    new = old._replace(id="new", version=4, created_at=hour(2.5).timestamp(), seen_at=hour(2.5).timestamp())
    writes = {
        "O": lambda: history.see(old, gone),
        "T": lambda: history.task("a", "n", 1, 5, bound_version=2, **WHOLE_G5),
        "N": lambda: history.see(new),
    }
    for step in order * 2:  # A second replica writes it all again.
        writes[step]()
    assert history.sql("SELECT id, created_at, deleted_at FROM gpuledger.machines") == [("new", hour(0), None)]
    assert (history.costs(), history.ask(report, hours(0, 6)).total.cost) == ({"a": 4}, 6)
    assert [task.id for task in history.ask(who, "i-n", period=hours(4, 4.001))] == ["a"]


@pytest.mark.parametrize(("instance_id", "task_end"), [("i-other", 5), ("i-n", 2)], ids=["replaced", "switched off"])
def test_a_name_that_comes_again_is_otherwise_two_machines(history, instance_id, task_end):
    history.price(1)
    history.node("n", 0)
    history.task("a", "n", 0, task_end, **WHOLE_G5)
    history.node("n", 2, instance_id=instance_id)
    history.node("n", 0, 4)  # The deletion is replayed, and so seen late.
    assert history.sql("SELECT deleted_at FROM gpuledger.machines ORDER BY created_at") == [(hour(2),), (None,)]
    assert (history.costs(), history.ask(report, hours(0, 6)).total.cost) == ({"a": 2}, 6)


def test_a_machine_that_was_off_for_long_is_not_joined_by_a_row_that_is_behind(history):
    history.price(1)
    history.node("n", 0, 2)
    history.task("a", "n", 0)
    history.node("n", 20, 21)
    history.task("a", "n", 0, 1)
    assert history.ask(report, hours(0, 24)).total.cost == approx(3)


def test_clusters_and_batch_share_a_database(history):
    batch = Source("123456789012", "aws-batch")
    history.price(1)
    history.node("n", 0, 1)
    history.node("n", 0, 4, source=batch)
    history.task("pod", "n", 0, 1, **WHOLE_G5)
    history.task("job", "n", 0, 2, source=batch, **WHOLE_G5)
    assert history.costs() == {"pod": 1, "job": 2}
    found = history.ask(report, hours(0, 9), "cluster", Scope(cluster=batch.cluster))
    assert ([line.cost for line in found.lines], found.idle.cost, found.total.cost) == ([2], 2, 4)


_SPLITS = st.sampled_from(["gpu", "weights"])
_HOURS = st.integers(0, 60)
_TASKS = st.lists(st.tuples(_HOURS, _HOURS, st.integers(0, 2), st.integers(0, 12)), max_size=8)


@settings(max_examples=40, suppress_health_check=list(HealthCheck))
@given(_TASKS, st.dictionaries(_HOURS, st.integers(0, 9), max_size=3), st.integers(1, 59), _SPLITS)
def test_every_figure_agrees_with_adding_up_hour_by_hour(history, tasks, prices, cut, split):
    history.split(split)
    history.sql("DELETE FROM gpuledger.task_rows; DELETE FROM gpuledger.price_keys")
    history.node("n", 0, 60)
    for since, price in prices.items():
        history.price(price, since=since)
    shares = {}
    for index, (one, other, gpus, cores) in enumerate(tasks):
        since, until = sorted((one, other))
        history.task(str(index), "n", since, until, gpus=gpus, cpu_cores=cores, memory_bytes=GIB, project=str(index))
        share = min(1, gpus if split == "gpu" else (gpus * 0.95 + cores * 0.031611 + 0.004237) * GPU_SHARE / 0.95)
        shares[str(index)] = [share * (since <= at < until) for at in range(60)]
    price_at = [prices.get(max((since for since in prices if since <= at), default=-1), 0) for at in range(60)]
    load = [max(1, sum(share[at] for share in shares.values())) for at in range(60)]

    def expected(id, since, until):
        return approx(sum(shares[id][at] / load[at] * price_at[at] for at in range(since, until)), abs=1e-6)

    assert {id: cost or 0 for id, cost in history.costs().items()} == {id: expected(id, 0, 60) for id in shares}
    for since, until in ((0, cut), (cut, 60)):
        found = history.ask(report, hours(since, until), "project")
        costs = {line.keys[0]: line.cost or 0 for line in found.lines}
        assert all(costs.get(id, 0) == expected(id, since, until) for id in shares)
        assert sum(costs.values()) + (found.idle.cost or 0) == approx(sum(price_at[since:until]), abs=1e-6)
