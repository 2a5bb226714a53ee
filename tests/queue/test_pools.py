"""Pools, orders, overrides and budgets, rule by rule."""

import pytest

from gpuledger.model.pods.controllers import Controller
from gpuledger.model.values import rfc3339
from tests.queue.world import MONDAY, RESERVE_AFTER, World

HOUR, DAY = 3600, 86_400


@pytest.fixture
def world():
    """Two teams, each guaranteed half of 8 GPUs."""
    world = World([1000])
    world.quota("main", 8)
    world.team("a", 4)
    world.team("b", 4)
    return world


def shares(world, quota):
    standing = world.standing(quota)
    return standing.guaranteed, standing.borrowed


def test_idle_gpus_are_lent_at_once_up_to_the_borrowers_limit(world):
    world.team("a", 4, limit=7)
    *_, last = world.run("a", count=8)
    assert (world.gated(), world.waits(last)[0].account.quota) == ([last], "a")
    assert [shares(world, name) for name in ("a", "b", "main")] == [(4, 3), (4, 0), (8, 3)]


def test_freed_gpus_are_kept_for_a_guarantee_from_the_start(world):
    borrowers = world.run("a", count=10)
    (large,) = world.run("b", 3)
    message = world.message(borrowers[-1])
    world.delete(*borrowers[:2])
    assert world.settle() == []
    assert (world.reason(borrowers[-1]), world.message(borrowers[-1])) == ("guarantee", message)
    world.delete(*borrowers[2:4])
    assert world.settle() == [large, borrowers[8]]


@pytest.mark.parametrize("obstacle", [{"perUserLimit": 2}, {"budget": {"gpuHours": 0}}, "another quota"])
def test_nothing_is_kept_for_a_pod_that_something_else_would_still_hold(world, obstacle):
    if obstacle == "another quota":
        world.quota("paused", 0, match={"domain": "x"})
    else:
        world.team("b", 4, **obstacle)
    borrowers = world.run("a", count=9)
    world.run("b", 3, domain="x")
    world.delete(borrowers[0])
    assert world.settle() == borrowers[8:]


def test_a_freed_batch_is_divided_by_weight_and_projects_of_no_member_borrow_too():
    world = World([1000])
    world.quota("main", 10)
    world.team("a", weight=3)
    (first,) = world.run("earlier", 10)
    for project in ("a", "c", "d"):
        world.run(project, count=10)
    world.delete(first)
    world.settle()
    assert [world.used(project) for project in "acd"] == [6, 2, 2]


@pytest.mark.parametrize(("pause", "expected"), [(HOUR, "b"), (100 * DAY, "a")])
@pytest.mark.parametrize("restart", [False, True])
def test_past_loans_count_until_they_are_forgotten(pause, expected, restart):
    world = World([1000])
    world.quota("main", 1)
    world.team("a")
    world.run("a", lasts=HOUR)
    world.wait(HOUR + pause)
    if restart:
        world.restart()
    world.add("a", name="a")
    world.add("b", name="b")
    assert world.settle() == [expected]


def test_priority_counts_only_within_a_team(world):
    first = world.run("a", count=4) + world.run("b", count=4)
    world.quota("main", 9)
    world.add("a", name="early")
    world.add("b", name="plain")
    world.add("b", name="urgent", priority=100_000)
    assert world.settle() == ["early"]
    world.delete(first[-1])
    assert world.settle() == ["urgent"]


@pytest.mark.parametrize(("order", "kept"), [("FirstCome", False), ("Priority", True), ("FairShare", True)])
@pytest.mark.parametrize("pooled", [False, True])
def test_priority_keeps_freed_gpus_at_once(order, kept, pooled):
    world = World([1000])
    world.quota("main", 4, order=order)
    if pooled:
        world.team("a", 4)
    small = world.run("a", count=8)
    (large,) = world.run("a", 4, priority=100_000)
    started = []
    for name in small[:4]:
        world.delete(name)
        started += world.settle()
    assert started == ([large] if kept else small[4:])


def test_fair_share_lets_a_teammate_pass_a_sweep():
    world = World([1000])
    world.quota("cap", 4, order="FairShare")
    sweep = world.run("a", count=20, user="sweeper")
    world.wait(HOUR)
    late = world.run("a", count=5, user="teammate")
    world.delete(*sweep[:4])
    assert world.settle() == [late[0], sweep[4], late[1], sweep[5]]


def test_under_fair_share_the_members_of_a_group_share_its_booking_whoever_their_users_are():
    world = World([1000])
    world.quota("cap", 2, order="FairShare")
    members = [world.add("a", user=user, group=("g", 2)) for user in "uv"]
    assert world.settle() == members


def test_a_bump_goes_to_the_front_of_its_own_team_only(world):
    holders = world.run("a", count=8)
    world.run("a", name="urgent", priority=10**9)
    world.run("a", name="bumped", bumped_at=world.now)
    world.run("b", name="guaranteed")
    world.delete(*holders[:2])
    assert world.settle() == ["guaranteed", "bumped"]


def test_a_large_borrower_that_the_guarantees_crowd_out_says_so_and_keeps_nothing(world):
    world.run("b", count=4)
    (large,) = world.run("c", 6)
    world.wait(2 * RESERVE_AFTER)
    assert world.reason(large) == "crowded-out"
    world.add("d", name="small")
    assert world.settle() == ["small"]


def test_too_many_guarantees_are_scaled_down_together(world):
    world.team("b", 12)
    assert [shares(world, name)[0] for name in ("a", "b", "main")] == [2, 6, 8]


def test_a_member_of_a_missing_pool_is_only_a_limit(world):
    world.delete_quota("main")
    world.team("a", 4, limit=10)
    world.run("a", count=11)
    assert (world.used(), shares(world, "a")) == (10, (None, None))


def test_a_team_is_the_first_member_by_name_and_is_fixed_at_release(world):
    (pod,) = world.run("b", 5, domain="x")
    world.quota("ab", 8, pool="main", match={"domain": "x"})
    (later,) = world.run("b", domain="x")
    assert [world.pods[name].charge.team for name in (pod, later)] == ["b", "ab"]
    assert (shares(world, "b"), shares(world, "ab")) == ((4, 1), (0, 1))


def test_an_override_begins_and_ends_by_itself():
    world = World([1000])
    world.quota("cap", 1, overrides=[{"limit": 2, "from": rfc3339(MONDAY + 100), "until": rfc3339(MONDAY + 200)}])
    first, second, third = world.run("a", count=3, lasts=300)
    world.wait(HOUR)
    assert [world.released_at(name) - MONDAY for name in (first, second, third)] == [0, 100, 400]


@pytest.mark.parametrize(("per", "next_period"), [("week", 7 * DAY), ("month", 28 * DAY)])
def test_a_spent_budget_holds_new_pods_until_the_next_period(per, next_period):
    world = World([1000])
    world.quota("cap", 8, budget={"gpuHours": 4, "per": per})
    world.run("a", 2, lasts=3 * HOUR)
    world.wait(2 * HOUR)
    (late,) = world.run("a")
    world.wait(DAY)
    world.restart()
    assert (world.reason(late), world.standing("cap").budget_used_gpu_hours, world.evicted()) == ("budget", 6, [])
    world.wait(40 * DAY)
    assert world.released_at(late) == MONDAY + next_period


def test_a_budget_that_only_warns_holds_nothing():
    world = World([1000])
    world.quota("cap", 8, budget={"gpuHours": 0, "action": "Warn"})
    assert world.run("a") == world.running()


def test_a_spent_budget_lets_a_started_group_complete():
    world = World([1000])
    world.quota("cap", 8, budget={"gpuHours": 0.1})
    world.run("a", 2, group=("g", 2))
    world.wait(400)
    world.add("a", name="other")
    world.add("a", 2, name="member", group=("g", 2))
    assert world.settle() == ["member"]


def test_use_during_an_outage_is_made_up_from_the_pods():
    world = World([1000])
    world.quota("cap", 8, budget={"gpuHours": 100})
    stays, ends = world.run("a", count=2)
    world.wait(HOUR)
    saved, ended = world.save(), world.pods[ends]._replace(ended_at=MONDAY + 2 * HOUR)
    world.delete(ends)
    world.now += 2 * HOUR
    world.restart(saved, [ended])
    assert (world.running(), world.standing("cap").budget_used_gpu_hours) == ([stays], 5)


def test_what_is_saved_is_bounded():
    world = World([1000])
    world.quota("cap", 1000, order="FairShare")
    for user in range(600):
        world.add("a", user=f"user-{user}")
    world.wait(60)
    assert len(world.save()["cap"]["saved"]["users"]) == 500


@pytest.mark.parametrize("restarts", [False, True])
def test_only_time_on_a_node_spends_a_budget(restarts):
    world = World([1])
    world.quota("cap", 2, budget={"gpuHours": 10})
    first, second = world.run("a", count=2)
    saved = world.save()
    world.wait(3600)
    world.delete(first)
    world.wait(1800)
    if restarts:
        world.restart(saved)
    assert world.pods[second].node_name
    assert world.standing("cap").budget_used_gpu_hours == pytest.approx(0.5 if restarts else 1.5)


def test_use_from_earlier_in_the_period_can_spend_a_budget():
    world = World([8])
    world.quota("cap", 1, budget={"gpuHours": 10})
    running, waiting = world.run("a", count=2)
    world.wait(3600)
    world.queue.spend("cap", 9)
    world.delete(running)
    assert world.settle() == [] and world.reason(waiting) == "budget"


@pytest.mark.parametrize(
    ("days", "before", "after", "kept"),
    [(84, "week", "month", 0), (28, "month", "week", 72), (7, "week", "month", 72), (7, "month", "week", 0)],
)
def test_a_budget_with_another_period_keeps_only_what_surely_lies_within_it(days, before, after, kept):
    """Day 84 is Monday 29 March, and day 28 is Monday 1 February."""
    world = World([1])
    world.wait(days * 86_400)
    world.quota("cap", 1, budget={"gpuHours": 1000, "per": before})
    world.run("a")
    world.wait(3 * 86_400)
    world.quota("cap", 1, budget={"gpuHours": 1000, "per": after})
    assert world.queue.budget_used("cap") == pytest.approx(kept)


def test_a_pool_may_be_deleted_while_room_in_it_is_kept_for_a_replacement():
    world = World()
    for pool, project in (("main", "a"), ("other", "b")):
        world.quota(pool, 2, match={"project": project})
        world.team(project, pool=pool)
    (replica,) = world.run("a", kind="service", controller=Controller("Deployment", "web", "r1"))
    world.delete(replica)
    world.delete_quota("main")
    world.run("b")
    world.wait(60)
    assert world.released_at(*world.run("b"))


def test_a_new_node_that_raises_a_lending_limit_in_percent_lets_a_large_borrower_keep_room():
    world = World()
    world.node("n0", gpus=8)
    world.quota("main", 16, nodes="Autoscaled")
    world.team("a", 8, lendingLimit="50%")
    world.team("c", 4)
    for team in "cb":
        world.run(team, 4)
    large = world.add("b", 10)
    world.wait(400)
    assert world.reason(large) == "crowded-out"
    world.node("n1", gpus=8)
    assert world.reason(large) == "full"
