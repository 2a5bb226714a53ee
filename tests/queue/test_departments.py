"""Nested pools, `lendingLimit`, `minRuntime`, `preempt`, and names that match nothing."""

import pytest

from gpuledger.queue import MAX_DEPTH
from tests.queue.world import GRACE, World

AFTER, HOUR = 600, 3600
RECLAIM = {"after": "10m"}


def company(reclaim=RECLAIM, **research):
    """Each department has 12 of 24 GPUs. `research` has three teams of 4, and `product` has one."""
    world = World([8, 8, 8])
    world.quota("main", 24, reclaim=reclaim)
    world.quota("research", **{"limit": 24, "pool": "main", "guaranteed": 12} | research)
    world.quota("product", 24, pool="main", guaranteed=12)
    for team in "abc":
        world.team(team, 4, pool="research")
    world.team("x", 4, pool="product")
    return world


def used(world):
    return {team: gpus for team in ("a", "b", "c", "x", "other") if (gpus := world.used(team))}


def test_a_department_has_its_members_pods_and_its_limit_caps_them():
    world = company(limit=14)
    world.run("a", count=20)
    world.run("other", count=3)
    assert used(world) == {"a": 14, "other": 3}
    standing = world.standing("research")
    assert (standing.used, standing.guaranteed, standing.borrowed, standing.overlaps) == (14, 12, 2, False)
    assert world.standing("a").path == ("main", "research", "a")


def test_a_department_with_no_team_has_no_pods():
    world = company(limit=5)
    for team in "abc":
        world.delete_quota(team)
    world.run("x", count=12)
    assert (world.used("x"), world.standing("research").used) == (12, 0)
    assert world.explain().unmatched() == {"research": "It has no `match`, and no quota names it as its pool."}


def test_a_guarantee_is_lent_to_siblings_first():
    world = company()
    filler = world.run("other", count=24)
    world.run("x", count=24)
    world.run("a", count=24)
    world.delete(*filler)
    world.settle()
    assert used(world) == {"a": 12, "x": 12}


def test_loans_are_shared_between_departments_however_many_teams_each_has():
    world = company(reclaim=None)
    world.quota("main", 48, nodes="Autoscaled")
    filler = world.run("other", count=48)
    for team in "abcx":
        world.run(team, count=30)
    world.delete(*filler)
    world.settle()
    assert used(world) == {"a": 8, "b": 8, "c": 8, "x": 24}


def test_a_department_takes_its_guarantee_back_and_then_a_team_takes_its_own():
    world = company()
    world.run("x", count=24)
    world.run("a", count=24)
    world.wait(AFTER + GRACE)
    assert used(world) == {"a": 12, "x": 12}
    world.run("b", count=24)
    world.wait(HOUR)
    assert (used(world), len(world.evicted())) == ({"a": 8, "b": 4, "x": 12}, 16)


def test_what_left_the_department_comes_back_before_a_siblings_loan():
    world = company()
    world.run("x", count=16)
    world.wait(1)
    world.run("a", count=8)
    world.run("b", 4)
    world.wait(HOUR)
    assert (used(world), len(world.evicted())) == ({"a": 8, "b": 4, "x": 12}, 4)


def test_a_full_department_holds_only_its_own_teams_and_reclaims_within_itself():
    world = company(reclaim=None, limit=12)
    world.quota("research", 12, pool="main", guaranteed=12, reclaim=RECLAIM)
    world.run("a", count=14)
    world.run("b", 4)
    world.run("x", count=12)
    assert used(world) == {"a": 12, "x": 12}
    world.wait(HOUR)
    assert used(world) == {"a": 8, "b": 4, "x": 12}


def test_a_departments_reclaim_does_not_reach_outside_it():
    world = company(reclaim=None)
    world.quota("research", 24, pool="main", guaranteed=12, reclaim=RECLAIM)
    world.run("x", count=24)
    world.run("a")
    world.wait(HOUR)
    assert world.evicted() == []


@pytest.mark.parametrize(("own", "guarantees"), [(None, (12, 4)), (6, (6, 2))])
def test_a_departments_guarantee_is_its_members_or_bounds_theirs(own, guarantees):
    world = company(guaranteed=own)
    assert (world.queue.guarantees["research"], world.queue.guarantees["a"]) == guarantees


def test_a_cycle_drops_nobodys_limit():
    world = company(limit=5, pool="product")
    world.quota("product", 7, pool="research")
    world.run("a", count=9)
    world.run("x", count=9)
    world.run("other", count=9)
    assert [world.standing(name).misfit for name in ("research", "product", "a")] == ["Cycle", "Cycle", None]
    assert used(world) == {"a": 5, "other": 9}


def test_too_great_a_depth_drops_nobodys_limit():
    world = World([100])
    for depth in range(MAX_DEPTH + 1):
        world.quota(f"level-{depth}", 10 - depth, pool=f"level-{depth - 1}" if depth else None)
    world.team("a", pool=f"level-{MAX_DEPTH}")
    world.run("a", count=20)
    assert (world.standing("a").misfit, world.used()) == ("TooDeep", 10 - MAX_DEPTH)


def test_what_is_not_lent_stays_free_for_its_owner():
    world = company(reclaim=None)
    world.team("a", 4, pool="research", lendingLimit=1)
    *_, held = world.run("b", count=24)
    assert (used(world), world.reason(held)) == ({"b": 21}, "not-lent")
    world.run("a", count=4)
    assert used(world) == {"a": 3, "b": 21}


def test_a_department_lends_to_its_own_teams_what_it_keeps_from_others():
    world = company(lendingLimit=0)
    world.run("x", count=24)
    world.run("a", count=24)
    assert used(world) == {"a": 12, "x": 12}


def test_nothing_is_reclaimed_before_it_has_run_long_enough():
    world = company(reclaim=RECLAIM | {"minRuntime": "30m"})
    began_at = world.now
    world.run("x", count=24)
    (pod,) = world.run("a")
    world.wait(HOUR)
    assert world.released_at(pod) == began_at + 1800 + GRACE


def capped(limit=4, **preempt):
    world = World([100])
    world.quota("a", limit, match={"project": "a"}, preempt={"after": "2m"} | preempt)
    return world


def test_an_urgent_pod_evicts_the_lowest_priorities_of_its_own_quota():
    world = capped()
    world.run("b", priority=-5)
    lowest = world.run("a", 2, priority=-1)
    world.run("a", 2)
    waiting = world.run("a")
    (pod,), began_at = world.run("a", 2, priority=5), world.now
    world.wait(HOUR)
    assert world.log[3:] == [(began_at + 120, "Preempted", *lowest), (began_at + 120 + GRACE, "release", pod)]
    assert world.gated() == waiting


@pytest.mark.parametrize("holder", [{"priority": 5}, {"asks_not_to_be_evicted": True}])
def test_nothing_is_preempted_unless_the_pod_would_then_start(holder):
    world = capped()
    world.run("a", 2)
    world.run("a", 2, **holder)
    world.run("a", 3, priority=5)
    world.wait(HOUR)
    assert world.evicted() == []


def test_preemption_heeds_min_runtime():
    world = capped(1, minRuntime="30m")
    world.run("a")
    (pod,), began_at = world.run("a", priority=5), world.now
    world.wait(HOUR)
    assert world.released_at(pod) == began_at + 1800 + GRACE


def test_what_the_victims_free_one_by_one_is_kept_for_the_urgent_pod():
    world = capped(after="0s")
    first, *_ = world.run("a", count=4)
    world.run("a", count=4)
    (pod,) = world.run("a", 4, priority=5)
    world.delete(first)
    world.wait(HOUR)
    assert (world.running(), len(world.evicted())) == ([pod], 4)


@pytest.mark.parametrize("on", ["main", "a"])
def test_in_a_pool_a_team_swaps_its_own_gpus_and_gains_none(on):
    world = World([8])
    world.quota("main", 8)
    world.team("a")
    world.team("b")
    world.quota(on, **world.quotas[on]["spec"], preempt={"after": "2m"})
    world.run("a", 2, count=2)
    world.run("b", 3, priority=-1)
    world.run("b", 8)
    (pod,) = world.run("a", 3, priority=5)
    world.wait(130 + GRACE)
    assert (world.running("a"), world.used("b")) == ([pod], 3)


def test_a_name_that_nothing_bears_is_told_with_the_nearest():
    world = World([8])
    world.label_namespace("research")
    pod = world.add("vision")
    world.quota("project", 1, match={"project": "vison"})
    world.quota("model", 1, match={"gpuModel": "A10"})
    world.quota("namespace", 1, match={"namespaces": ["reserch"]})
    world.quota("right", 1, match={"project": "vision", "gpuModel": "a100", "namespaces": ["research", "to-come"]})
    assert world.explain().unmatched() == {
        "project": 'No project "vison" has been seen. The nearest is "vision".',
        "model": 'No model "A10" has been seen. The nearest is "A100".',
        "namespace": 'No namespace "reserch" has been seen. The nearest is "research".',
    }
    world.queue.seen.update(world.explain().seen_names("right"))
    world.delete(pod)
    assert "right" not in world.explain().unmatched()


def test_nothing_is_kept_for_a_pod_that_what_is_not_lent_leaves_no_room_for():
    world = company(reclaim=None, limit=12)
    world.team("a", 8, pool="research", lendingLimit=0)
    world.team("b", pool="research")
    world.team("c", pool="research")
    world.run("b", 8)
    world.run("b")
    assert used(world) == {"b": 1}


def test_a_preemption_within_a_teams_own_limit_holds_no_other_team():
    world = company()
    world.team("a", 4, 4, pool="research", preempt={"after": "0s"})
    world.run("a", 4)
    world.run("a", 4, priority=5)
    world.run("x", count=4)
    assert (len(world.evicted()), world.used("x")) == (1, 4)


def test_what_an_urgent_pod_has_freed_is_not_kept_for_one_that_it_makes_fit_the_guarantee():
    world = World([4, 4])
    world.quota("main", 8, preempt={"after": "1m"})
    world.team("a", 5)
    world.hold("a", "n0", priority=9)
    world.hold("a", "n0")
    world.hold("b", "n0", 2)
    world.hold("b", "n1", 4)
    world.run("a", 4, priority=5)
    (pod,) = world.run("a", priority=5)
    world.wait(60 + GRACE)
    assert world.evicted() and world.released_at(pod)


def test_what_was_reclaimed_for_a_pod_is_not_taken_by_its_own_team():
    world = company(guaranteed=6)
    world.run("x", 8, count=3)
    (pod,) = world.run("a", 6)
    world.wait(AFTER)
    world.run("a")
    world.run("b", 2, count=3)
    world.wait(GRACE)
    assert pod in world.running("a")


def test_one_users_futile_preemption_does_not_stop_anothers():
    world = capped(3)
    world.quota("a", **world.quotas["a"]["spec"], perUserLimit=1)
    world.run("a", user="u", priority=9)
    for user in "wx":
        world.run("a", user=user)
    world.run("a", user="u", priority=5)
    (pod,) = world.run("a", user="v", priority=5)
    world.wait(HOUR)
    assert world.released_at(pod)


def test_a_project_whose_only_pod_has_ended_is_no_typing_error():
    world = World()
    world.quota("a", 1, match={"project": "a"})
    world.delete(world.add("a"))
    assert world.explain().unmatched() == {}


def test_a_teams_large_pod_keeps_the_pool_though_a_younger_one_keeps_only_their_department():
    world = World()
    world.quota("main", 16)
    world.quota("d1", 8, pool="main", guaranteed=8)
    world.quota("d2", 16, pool="main")
    for team, guaranteed, department in (("a", 4, "d1"), ("b", 4, "d1"), ("e", 0, "d1"), ("c", 0, "d2")):
        world.team(team, guaranteed, pool=department)
    for team, gpus in (("a", 2), ("e", 3), ("c", 10)):
        world.run(team, gpus)
    large = world.add("a", 3)
    world.wait(400)
    for team, gpus in (("b", 4), ("a", 2)):
        world.add(team, gpus)
    (borrower,) = world.run("c")
    assert [(wait.reason, wait.kept_for.id) for wait in world.waits(borrower)] == [("guarantee", large)]
