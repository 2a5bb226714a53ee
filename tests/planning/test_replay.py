"""The simulator's clock, and the figures that it gives. The rules themselves are tested in tests/queue."""

import math
from collections import defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuledger.model.quotas.quota import read_quota
from gpuledger.planning.figures import figures_of, held, losses, means, wanted
from gpuledger.planning.fleet import Stay, read_fleet
from gpuledger.planning.replay import Policy, replay
from gpuledger.planning.workload import Attempt, QuotaChange
from gpuledger.queue import Queue
from tests.planning.workloads import policy, pool, task, workload
from tests.support.builders import quota

FIRST_MONDAY = 4 * 86400


def tries(run):
    found = defaultdict(list)
    for each in run.attempts:
        found[each.task.request.name].append((each.started_at, each.ended_at))
    return found


def starts(work, rules):
    return {name: spans[-1][0] for name, spans in tries(replay(work, rules)).items()}


def test_a_task_waits_until_the_limit_has_room_and_the_figures_follow():
    work = workload(task("a", 0, 3600, 2), task("b", 600, 1800, 2, "b"), task("huge", 700, 10, 3, "b"))
    run = replay(work, policy(quota("all", 2)))
    figures = figures_of(run.attempts)
    assert [each.request.name for each in run.releases] == ["a", "b"]
    assert figures.lines["b"] == ("b", 2, 1, 3000, 3000, 1, 0, 0)
    assert figures.total == (None, 3, 1, 1500, 3000, 3, 0, 0)
    assert means(held(run.attempts), [-1800, 1800, 7200]) == pytest.approx([1, 4 / 3])
    assert means(wanted(run.attempts), [600, 700]) == [4]


@pytest.mark.parametrize("seen_at", [100, 100.6])
def test_a_quota_holds_the_pods_that_were_created_in_its_own_second(seen_at):
    work = workload(task("earlier", 0, 1000), task("same-second", 100, 10))
    rules = Policy((), [QuotaChange(seen_at, "cap", read_quota(quota("cap", 1)))])
    assert starts(work, rules) == {"earlier": 0, "same-second": 1000}


def test_tasks_of_one_second_go_by_priority():
    work = workload(task("low", 0, 10), task("high", 0, 10, priority=5), task("last", 0, 10))
    assert starts(work, policy(quota("all", 1))) == {"high": 0, "last": 10, "low": 20}


def test_reclaim_comes_when_due_and_the_victim_starts_again_from_nothing():
    work = workload(task("borrower", 0, 7200, 4), task("owner", 1200, 1000, 2, "b"))
    run = replay(work, policy(*pool(4, {"a": 2, "b": 2}, reclaim={"after": "10m"})))
    assert tries(run) == {"borrower": [(0, 1800), (2800, 10_000)], "owner": [(1800, 2800)]}
    assert figures_of(run.attempts).lines["a"] == ("a", 1, 0, 1000, 1000, 10, 1, 2)


def test_a_task_that_really_was_evicted_is_not_retried_twice():
    work = workload(task("borrower", 0, 7200, 4, retried=True), task("owner", 1200, 1000, 2, "b"))
    assert tries(replay(work, policy(*pool(4, {"b": 2}, reclaim={"after": "10m"}))))["borrower"] == [(0, 1800)]


def test_a_time_out_counts_from_the_start_and_ends_the_task_for_good():
    run = replay(workload(task("a", 0, 100), task("b", 0, 9000)), policy(quota("all", 1, timeouts={"run": "1h"})))
    assert tries(run)["b"] == [(100, pytest.approx(3700))]
    assert figures_of(run.attempts).total[-2:] == (1, pytest.approx(1))


def test_a_released_task_waits_for_a_small_cluster_and_may_time_out_there():
    work = workload(task("a", 0, 100, 2), task("b", 1, 10, 2), task("c", 2, 10, 1), task("huge", 3, 10, 4)).on(3)
    assert starts(work, policy(quota("all", 99))) == {"a": 0, "b": 100, "c": 2, "huge": None}
    assert starts(work, policy(quota("all", 99, timeouts={"start": "30s"})))["b"] is None


def test_a_spent_budget_holds_until_the_next_week_and_what_never_fits_ends_the_replay():
    work = workload(task("a", 0, 7200), task("b", 8000, 60), task("huge", 0, 60, 9))
    budget = {"gpuHours": 1, "per": "week"}
    assert starts(work, policy(quota("all", 4, budget=budget))) == {"a": 0, "b": FIRST_MONDAY, "huge": None}


def test_overrides_edits_and_percentages_take_effect_at_their_times():
    day = 1_798_761_600  # 2027-01-01
    work = workload(task("a", day, 60, 4))
    override = {"limit": 4, "from": "2027-01-02T00:00:00Z", "until": "2027-01-03T00:00:00Z"}
    assert starts(work, policy(quota("q", 2, overrides=[override]))) == {"a": day + 86400}
    changes = [QuotaChange(day, "q", read_quota(quota("q", 2))), QuotaChange(day + 50, "q", None)]
    assert starts(work, Policy((), changes)) == {"a": day + 50}
    assert starts(work._replace(nodes=[Stay("n", 4), Stay("later", 4, since=day + 70)]), policy(quota("q", "50%"))) == {
        "a": day + 70
    }


def test_a_group_starts_together_and_its_name_can_be_used_again():
    members = [task(f"{n}-{at}", at, 50, 2, group=("g", 2)) for at in (10, 500) for n in "xy"]
    found = starts(workload(task("a", 0, 100), *members), policy(quota("all", 4)))
    assert found == {"a": 0, "x-10": 100, "y-10": 100, "x-500": 500, "y-500": 500}


def on(nodes, *tasks):
    return workload(*tasks)._replace(nodes=read_fleet(nodes), is_trace=True)


def test_packing_leaves_a_node_for_a_large_task_and_spreading_does_not():
    work = on("4x8", *(task(f"small-{n}", n, 1000) for n in range(4)), task("large", 10, 60, 8))
    assert starts(work, policy(quota("all", 32)))["large"] == 10
    assert starts(work, policy(quota("all", 32), spread=True))["large"] == 1000


@pytest.mark.parametrize("spread", [False, True])
def test_a_row_larger_than_a_node_is_a_group_that_begins_with_its_last_pod(spread):
    work = on("3x8", task("a", 0, 100, 6), task("wide", 1, 50, 20), task("too-wide", 2, 50, 25))
    run = replay(work, policy(quota("all", 99), spread=spread))
    assert tries(run) == {"a": [(0, 100)], "wide": [(100, 150)], "too-wide": [(None, 2)]}
    assert [each.request.name for each in run.unfit] == ["too-wide"]


def test_pods_let_a_row_use_the_gaps_on_several_nodes():
    busy = [task(f"busy-{n}", 0, 100, 6) for n in range(2)]
    for pods, start in ((None, 100), (2, 1)):
        assert starts(on("2x8", *busy, task("x", 1, 10, 4, pods=pods)), policy(quota("all", 16)))["x"] == start
    assert starts(on("2x8", task("x", 0, 10, 16, pods=1)), policy(quota("all", 16))) == {"x": None}


def test_a_task_runs_only_on_a_model_that_it_accepts():
    asks = {"first": ("H100",), "second": ("H100",), "either": ("A100", "H100"), "absent": ("L4",)}
    work = on("1x8:H100,1x8:A100", *(task(name, at, 100, 8, gpu_models=asks[name]) for at, name in enumerate(asks)))
    by_model = [quota(model.lower(), 8, match={"gpuModel": model}) for model in ("H100", "A100")]
    for quotas in (by_model, [quota("all", 16)]):
        assert starts(work, policy(*quotas)) == {"first": 0, "second": 100, "either": 2, "absent": None}


def test_a_reclaimed_group_goes_whole_and_comes_back_whole():
    work = on("2x8", task("borrower", 0, 7200, 16), task("owner", 1200, 1000, 2, "b"))
    run = replay(work, policy(*pool(16, {"b": 8}, reclaim={"after": "10m"})))
    assert tries(run) == {"borrower": [(0, 1800), (2800, 10_000)], "owner": [(1800, 2800)]}


def test_nothing_is_evicted_for_a_task_that_no_node_ever_took():
    stuck = task("stuck", 10, 0, 6, "b", stuck=True, never_ran=True, deleted_at=5000)
    work = on("1x8", task("borrower", 0, 7200, 4), stuck)
    run = replay(work, policy(*pool(16, {"b": 8}, reclaim={"after": "10m"})))
    assert tries(run) == {"borrower": [(0, 7200)], "stuck": [(None, 5000)]}


@pytest.mark.parametrize("spread", [False, True])
def test_a_guarantee_frees_a_node_where_small_borrowers_are_on_all(spread):
    work = on("2x8", task("x", 0, 9000, 5), task("y", 1, 9000, 5), task("owner", 100, 60, 8, "b"))
    run = replay(work, policy(*pool(32, {"b": 8}, reclaim={"after": "10m"}), spread=spread))
    assert tries(run)["owner"] == [(700, 760)] and sum(each.evicted for each in run.attempts) == 1


def test_a_preempted_task_first_has_its_min_runtime_and_then_starts_again():
    work = workload(task("low", 0, 7200, 4), task("urgent", 60, 100, 4, priority=9))
    run = replay(work, policy(quota("all", 4, preempt={"after": "1m", "minRuntime": "30m"})))
    assert tries(run) == {"low": [(0, 1800), (1900, 9100)], "urgent": [(1800, 1900)]}


def test_what_is_not_lent_stays_free_for_its_owner():
    keeper = quota("b", 4, match={"project": "b"}, pool="main", guaranteed=2, lendingLimit=1)
    work = workload(*(task(f"a-{n}", n, 100) for n in range(4)), task("b", 50, 10, project="b"))
    assert starts(work, policy(quota("main", 4), keeper)) == {"a-0": 0, "a-1": 1, "a-2": 2, "a-3": 100, "b": 50}


def test_a_task_counts_for_the_model_that_it_had_once_it_runs():
    work = workload(task("any", 0, 100, model="H100"), task("asks", 1, 10, gpu_models=("H100",)))
    assert starts(work, policy(quota("h", 1, match={"gpuModel": "H100"}))) == {"any": 0, "asks": 100}


def test_what_was_under_way_is_not_held_and_what_was_deleted_leaves():
    work = workload(task("old", 0, 100, 4, under_way=True), task("gone", 1, 9, deleted_at=50), task("new", 2, 10))
    run = replay(work, policy(quota("all", 2)))
    assert tries(run) == {"old": [(0, 100)], "gone": [(None, 50)], "new": [(100, 110)]}
    assert figures_of(run.attempts).total[1:4] == (3, 1, 98)


def test_worse_off_takes_a_noticeable_change():
    tasks = [task(f"{n}", 0, 1, project=f"p{n}") for n in range(6)]

    def waits(*seconds):
        return [Attempt(each, 0, at, (at or 0) + 1) for each, at in zip(tasks, seconds, strict=True)]

    assert set(losses(waits(0, 0, 9000, 9000, 0, None), waits(59, 60, 9400, 9500, None, 500))) == {"p1", "p3", "p4"}


def test_work_that_a_time_out_ends_is_a_loss_though_nothing_waits_longer():
    work = workload(task("long", 0, 36_000), task("short", 0, 1800))
    before, after = (replay(work, policy(quota("all", 2, timeouts=each))).attempts for each in ({}, {"run": "1h"}))
    assert losses(before, after) == {"a": ((10.5, 0.5), 0, None, None)}
    assert not losses(after, before)


def test_progress_rises_to_the_end():
    seen = []
    replay(workload(*(task(f"{n}", n, 1) for n in range(5000))), policy(quota("all", 1)), seen.append)
    assert seen == sorted(set(seen)) and len(seen) > 3 and 0.75 < seen[-1] <= 1


TASKS = st.lists(
    st.tuples(st.integers(0, 60), st.integers(0, 80), st.sampled_from([1, 1, 2, 4, 6]), st.sampled_from("abc")),
    min_size=1,
    max_size=25,
).map(lambda rows: workload(*(task(f"{n:02}", *row) for n, row in enumerate(rows))))
SPECS = st.sampled_from([{}, {"reclaim": {"after": "7s"}}, {"reclaim": {"after": "0s"}, "order": "Priority"}])


@given(TASKS, SPECS, st.sampled_from(["1x6", "3x2", "1x4,1x2", "2x4"]))
def test_every_task_runs_once_to_its_end_within_the_limit(work, spec, nodes):
    run = replay(on(nodes, *work.tasks), policy(*pool(6, {"a": 4, "b": 2}, **spec), reserve_after=10))
    finished = [each for each in run.attempts if not each.evicted]
    assert sorted(each.task.request.id for each in finished) == sorted(each.request.id for each in work.tasks)
    assert all(each.queued_at <= each.started_at for each in run.attempts)
    assert all(math.isclose(each.ended_at - each.started_at, each.task.seconds, abs_tol=1e-6) for each in finished)
    assert max(gpus for _, gpus in held(run.attempts)) <= 6


@settings(max_examples=60)
@given(TASKS, st.sampled_from([[quota("all", 6)], pool(6, {"a": 6}, reclaim={"after": "7s"})]))
def test_jumping_between_events_is_the_same_as_stepping_every_second(work, bodies):
    rules = policy(*bodies, reserve_after=10)
    jumping = tries(replay(work, rules))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Queue, "next_due", lambda queue: queue.now + 1 if queue.entries else math.inf)
        assert tries(replay(work, rules)) == jumping
