"""Reclaim and time-outs, rule by rule."""

import pytest

from gpuledger.model.namespaces import Namespace
from gpuledger.model.pods.charge import Eviction
from gpuledger.queue.groups.bookings import LAPSE_SECONDS
from tests.queue.world import GRACE, MONDAY, World, only_on

AFTER, HOUR = 600, 3600


def pool(nodes=(8,), a=4, b=4, **spec):
    world = World(nodes)
    world.quota("main", sum(nodes), **{"reclaim": {"after": "10m"}} | spec)
    world.team("a", a)
    world.team("b", b)
    return world


def one_by_one(world, project, *pods):
    """Each a second younger than the last."""
    added = []
    for options in pods:
        added += world.run(project, **options)
        world.wait(1)
    return added


def test_reclaim_begins_after_the_wait_and_takes_the_youngest_and_no_more():
    world = pool()
    borrowers = one_by_one(world, "a", *[{}] * 8)
    (pod,), began_at = world.run("b", 2), world.now
    world.wait(HOUR)
    assert world.log[8:] == [
        (began_at + AFTER, "Reclaimed", borrowers[7]),
        (began_at + AFTER, "Reclaimed", borrowers[6]),
        (began_at + AFTER + GRACE, "release", pod),
    ]


@pytest.mark.parametrize("spec", [{"reclaim": None}, {"mode": "Observe"}])
def test_nothing_is_evicted_unless_it_is_switched_on(spec):
    world = pool(**spec)
    world.run("a", count=8)
    world.run("b")
    world.wait(HOUR)
    assert world.evicted() == []


def test_the_wait_is_counted_anew_when_guarantees_change():
    world = pool()
    world.run("a", count=8)
    world.run("b")
    world.wait(AFTER - 1)
    world.team("b", 3)
    world.wait(AFTER - 1)
    world.restart()
    assert world.evicted() == []
    world.wait(1)
    assert len(world.evicted()) == 1


def test_low_priority_goes_first_and_services_last():
    world = pool(a=0, b=8)
    low, high, service = one_by_one(world, "a", {"gpus": 2}, {"gpus": 2, "priority": 5}, {"gpus": 4, "kind": "service"})
    for gpus in (2, 2, 4):
        world.run("b", gpus)
        world.wait(HOUR)
    assert world.evicted() == [low, high, service]


def test_no_victim_is_taken_that_the_others_make_needless():
    world = pool(a=0)
    large, *_ = one_by_one(world, "a", {"gpus": 6}, {}, {})
    world.run("b", 4)
    world.wait(HOUR)
    assert world.evicted() == [large]


def test_a_pod_that_is_partly_borrowed_may_be_taken():
    world = pool()
    large = world.run("a", 8)
    world.run("b")
    world.wait(HOUR)
    assert world.evicted() == large


def test_what_was_evicted_for_a_pod_is_not_taken_by_an_older_one_of_the_victims_team():
    world = pool(a=2, b=6)
    world.run("a", 6)
    world.run("c", 2, priority=5)
    world.run("a", name="older")
    (pod,) = world.run("b", 6)
    world.wait(AFTER + GRACE)
    assert world.released_at(pod) == world.now


def test_victims_are_taken_on_one_node_that_the_pod_may_use():
    world = pool(nodes=(4, 4, 4), a=0)
    one_by_one(world, "a", *[{}] * 12)
    on_first = {name for name, pod in world.pods.items() if pod.node_name == "n0"}
    world.run("b", 4, footprint=only_on("n0"))
    world.wait(HOUR)
    assert set(world.evicted()) == on_first


@pytest.mark.parametrize("wish", [{"gpus": 4}, {"footprint": only_on("none")}])
def test_nothing_is_evicted_for_a_pod_that_no_node_could_take(wish):
    world = pool(nodes=(2, 2, 2, 2))
    world.run("a", count=8)
    world.run("b", **wish)
    world.wait(HOUR)
    assert world.evicted() == []


@pytest.mark.parametrize("obstacle", [{"perUserLimit": 1}, {"budget": {"gpuHours": 0}}])
def test_nothing_is_evicted_for_a_pod_that_its_own_quota_would_still_hold(obstacle):
    world = pool()
    world.team("b", 4, **obstacle)
    world.run("a", count=8)
    world.run("b", 2)
    world.wait(HOUR)
    assert world.evicted() == []


def test_nothing_is_evicted_for_a_pod_that_a_larger_one_of_its_team_would_hold_back():
    world = pool(b=2)
    world.run("a", count=8)
    first, _, _ = (world.run("b", gpus) for gpus in (1, 2, 1))
    world.wait(HOUR)
    assert (len(world.evicted()), world.running("b")) == (1, first)


def test_a_team_whose_released_pod_finds_no_node_reclaims_nothing_and_backs_off():
    world = pool(nodes=(8,))
    world.quota("main", 8, nodes="Autoscaled", reclaim={"after": "10m"})
    (lost,) = world.run("b", footprint=only_on("none"))
    world.run("a", count=7)
    world.run("b", 2)
    world.wait(HOUR)
    world.delete(lost)
    world.restart()
    world.wait(3 * AFTER - 1)
    assert world.evicted() == []
    world.wait(1)
    assert len(world.evicted()) == 1


def test_a_team_with_a_lapsed_booking_reclaims_nothing():
    world = pool()
    world.run("b", group=("g", 2))
    world.wait(LAPSE_SECONDS)
    world.run("a", count=7)
    world.run("b")
    world.wait(HOUR)
    assert world.evicted() == []


def test_gpus_on_their_way_back_count():
    world = pool()
    borrowers = world.run("a", count=8)
    world.run("b")
    world.wait(AFTER - 1)
    world.change(borrowers[0], deletion_deadline=world.now + 300)
    world.wait(300)
    assert world.evicted() == []


def test_an_eviction_that_never_shortened_a_long_exit_is_not_counted_on_for_ever():
    world = pool()
    slow, *_ = world.run("a", count=8)
    intent = world.pods[slow].charge._replace(eviction=Eviction("Reclaimed", world.now, "main", ""))
    world.change(slow, charge=intent, deletion_deadline=world.now + 10 * HOUR)
    (pod,) = world.run("b")
    world.wait(HOUR, tick=60)
    assert world.running("b") == [pod]


def test_a_group_goes_whole_and_its_replacement_keeps_no_place():
    world = pool()
    world.retries = True
    group = world.run("a", 2, count=4, group=("g", 4))
    (pod,) = world.run("b")
    world.wait(HOUR)
    assert (sorted(world.evicted()), world.running(), len(world.gated())) == (sorted(group), [pod], 4)


def test_unevictable_gpus_total_at_most_the_guarantee_and_are_never_taken():
    world = pool()
    evictable = world.run("a", count=2)
    world.wait(1)
    *_, fifth = world.run("a", count=5, asks_not_to_be_evicted=True)
    assert (world.gated(), world.reason(fifth)) == ([fifth], "unevictable-limit")
    world.change(evictable[0], asks_not_to_be_evicted=True)  # Too late.
    world.run("b", 4)
    world.wait(HOUR)
    assert sorted(world.evicted()) == evictable


def test_exempt_namespaces_and_daemon_sets_are_never_evicted():
    world = pool(timeouts={"run": "1m"})
    world.run("a", count=4, kind="daemon")
    for name in [world.add("a") for _ in range(4)]:
        world.change(name, namespace="exempt")
    world.settle()
    world.queue.set_namespace("exempt", Namespace(exempt=True))
    world.run("b")
    world.wait(HOUR)
    assert world.evicted() == []


def test_after_a_refusal_others_are_taken_and_that_team_borrows_no_more():
    world = pool(a=0)
    *others, youngest = one_by_one(world, "a", *[{}] * 8)
    world.protected.add(youngest)
    (borrower,) = world.run("a")
    world.run("b")
    world.wait(AFTER)
    assert world.evicted() == others[-1:]
    world.delete(*others[:2])
    world.restart()
    world.settle()
    assert world.reason(borrower) == "eviction-refused"


def test_a_borrower_is_told_beforehand():
    world = pool()
    (within,) = world.run("a", 4)
    waiting = world.add("a", 2)
    assert world.explain().loan_warning(within) is None
    assert world.explain().loan_warning(waiting).startswith('If it started now, its team "a" would borrow 2 GPUs')
    world.settle()
    assert world.explain().loan_warning(within).startswith('Its team "a" borrows 2 GPUs from pool "main"')


def capped(**timeouts):
    world = World([1000])
    world.quota("cap", 2, timeouts=timeouts)
    return world


def test_start_and_run_time_outs():
    world = capped(start="30m", run="1h")
    world.never_start.add("typo")
    for name in ("typo", "long", "next"):
        world.add("a", name=name, lasts=2 * HOUR if name != "next" else 60)
    world.wait(3 * HOUR)
    assert [(round(at - MONDAY), what, name) for at, what, name in world.log[2:]] == [
        (1800, "StartTimeout", "typo"),
        (1800 + GRACE, "release", "next"),
        (HOUR, "RunTimeout", "long"),
    ]


def test_a_pod_keeps_the_shortest_time_outs_that_it_was_released_under():
    world = capped(run="12h")
    world.quota("other", 2, timeouts={"run": "2h"})
    world.run("a")
    world.quota("cap", 2, timeouts={"run": "12m"})
    world.restart()
    world.wait(2 * HOUR - 1)
    assert world.evicted() == []
    world.wait(2)
    assert len(world.evicted()) == 1


@pytest.mark.parametrize("spec", [{}, {"timeouts": {"run": "1h"}, "mode": "Observe"}])
def test_removing_a_time_out_or_only_observing_calls_it_off(spec):
    world = capped(run="1h")
    pods = world.run("a")
    world.quota("cap", 2, **spec)
    world.wait(2 * HOUR)
    reported = [request.id for request, _ in world.queue.explain().timed_out_under_observation()]
    assert (world.evicted(), reported) == ([], pods if spec else [])


def test_a_group_is_idle_only_if_all_its_members_are_and_only_while_that_is_known():
    world = capped(idle={"belowPercent": 5, "for": "1h", "action": "Evict"})
    group = world.run("a", count=2, group=("g", 2))
    world.queue.set_idle(group[:1], world.now, until=world.now + 60)
    world.wait(10)
    world.queue.set_idle(group, world.now, until=world.now)
    world.wait(10)
    assert world.evicted() == []
    world.queue.set_idle(group, world.now, until=world.now + 60)
    world.settle()
    assert world.evicted() == group


def test_with_no_time_out_a_holder_that_never_starts_is_still_named():
    world = capped()
    world.never_start.add("typo")
    world.run("a", name="typo")
    assert world.standing("cap").stuck == []
    world.change("typo", obstacle="ImagePullBackOff")
    assert [each.id for each in world.standing("cap").stuck] == ["typo"]


def test_a_shorter_max_grace_does_not_take_new_victims_for_those_that_are_exiting():
    world = pool()
    world.run("a", count=8)
    (pod,) = world.run("b", 2)
    world.wait(AFTER + 10)
    world.quota("main", 8, reclaim={"after": "10m", "maxGrace": "2s"})
    world.wait(HOUR)
    assert len(world.evicted()) == 2 and world.released_at(pod)


def test_a_victim_that_hangs_is_followed_by_another_a_minute_after_its_grace():
    world = pool()
    *_, second, youngest = one_by_one(world, "a", *[{}] * 8)
    world.hanging.add(youngest)
    (pod,), due_at = world.run("b"), world.now + AFTER
    world.wait(HOUR)
    assert world.log[8:] == [
        (due_at, "Reclaimed", youngest),
        (due_at + GRACE + 60, "Reclaimed", second),
        (due_at + GRACE + 60 + GRACE, "release", pod),
    ]


def test_a_pod_that_hangs_after_its_owner_deleted_it_is_no_victim():
    world = pool()
    *_, second, youngest = one_by_one(world, "a", *[{}] * 8)
    world.change(youngest, deletion_deadline=world.now + GRACE)
    world.run("b")
    world.wait(HOUR)
    assert world.evicted() == [second]


@pytest.mark.parametrize("needed", [1, 4, 5])
def test_the_pods_beyond_a_groups_size_are_reclaimed_singly(needed):
    world = pool(nodes=(6,), a=0, b=6)
    members = one_by_one(world, "a", *[{"group": ("g", 2)}] * 6)
    world.run("b", needed)
    world.wait(HOUR)
    assert len(world.evicted()) == needed
    assert (members[0] in world.evicted()) == (members[1] in world.evicted()) == (needed == 5)


def test_a_pod_beyond_its_groups_size_times_out_alone():
    world = pool(timeouts={"start": "5m"})
    world.never_start.add("spare")
    one_by_one(world, "a", {"group": ("g", 2)}, {"group": ("g", 2)}, {"group": ("g", 2), "name": "spare"})
    world.wait(HOUR)
    assert world.evicted() == ["spare"]


def test_what_has_been_due_longest_is_evicted_first():
    """The operator waits until its rate limit allows the first, so later time-outs cannot starve a large reclaim."""
    world = World([8, 100])
    world.quota("main", 8, match={"domain": "shared"}, reclaim={"after": "10m"})
    world.team("a")
    world.team("b", 8)
    world.quota("other", 100, match={"project": "c"}, timeouts={"run": "5m"})
    world.evicts = False
    world.run("a", count=8, domain="shared")
    world.run("b", 8, domain="shared")
    for _ in range(2):
        world.run("c")
        world.wait(AFTER)
    due = [(each.eviction.reason, len(each.requests)) for each in world.queue.explain().evictions_due()]
    assert due == [("RunTimeout", 1), ("Reclaimed", 8), ("RunTimeout", 1)]


def test_nothing_is_reclaimed_that_a_later_time_out_frees():
    world = pool(timeouts={"run": "15m"})
    (old,) = world.run("a")
    world.wait(120)
    world.run("a", count=7)
    world.run("b")
    world.evicts = False
    world.wait(800)
    assert [[each.id for each in due.requests] for due in world.queue.explain().evictions_due()] == [[old]]


def test_asking_what_would_be_evicted_changes_no_order():
    def order(asks):
        world = pool(b=2)
        world.team("c", 1, perUserLimit=0)
        world.team("a", 0)
        world.evicts = False
        borrowers = world.run("a", count=8)
        world.run("c", name="older")
        world.wait(1)
        world.run("b", name="newer")
        world.wait(AFTER)
        assert not asks or list(world.queue.explain().evictions_due())
        world.team("c", 1)
        world.delete(*borrowers[:2])
        return world.settle()

    assert order(asks=True) == order(asks=False) == ["older", "newer"]


def test_a_quota_that_is_deleted_while_its_pods_time_out_calls_the_evictions_off():
    world = World([500])
    world.quota("cap", 500, timeouts={"run": "1m"})
    world.evicts = False
    world.run("a", count=3)
    world.wait(61)
    assert len(list(world.queue.explain().evictions_due())) == 3
    world.delete_quota("cap")
    assert list(world.queue.explain().evictions_due()) == []


def test_a_pod_whose_claim_another_uses_is_no_victim():
    world = pool()
    *_, second, youngest = one_by_one(world, "a", *[{}] * 8)
    world.change(youngest, shares_its_gpus=True)
    world.run("b")
    world.wait(HOUR)
    assert world.evicted() == [second]


def test_nothing_is_reclaimed_for_a_group_that_waits_for_another_to_settle():
    world = pool(nodes=(8, 8), a=8, b=8)
    world.run("b", group=("started", 3))
    world.run("borrower", count=13)
    (member,) = world.run("a", group=("waiting", 3))
    world.quota("main", 16, reclaim={"after": "30s"})
    world.wait(LAPSE_SECONDS / 2)
    assert (world.evicted(), world.gated()) == ([], [member])
