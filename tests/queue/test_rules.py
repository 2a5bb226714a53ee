"""Each rule of the queue, on a cluster in memory."""

import pytest

from gpuledger.kube import patches
from gpuledger.model import names
from gpuledger.model.values import rfc3339
from gpuledger.queue.groups.bookings import LAPSE_SECONDS
from tests.queue.world import READER, RESERVE_AFTER, World


@pytest.fixture
def world():
    return World()


def test_order_is_priority_then_creation_then_name(world):
    world.create("old")
    world.create("tie-b")
    world.now -= 1
    world.create("tie-a", 2)
    world.create("urgent", priority=10)
    assert world.settle() == ["urgent", "old", "tie-a", "tie-b"]


@pytest.mark.parametrize(
    ("match", "held"),
    [
        ({"project": "vision"}, True),
        ({"project": "speech"}, False),
        ({"project": "vision", "domain": "production"}, False),
        ({"namespaces": ["other", "team"]}, True),
        ({"namespaces": ["other"]}, False),
        ({"selector": {"matchLabels": {"tier": "research"}}}, True),
        ({"selector": {"matchLabels": {"tier": "serving"}}}, False),
        ({"selector": {"matchExpressions": [{"key": "tier", "operator": "NotIn", "values": ["research"]}]}}, False),
        ({"selector": {"matchExpressions": [{"key": "team", "operator": "NotIn", "values": ["a"]}]}}, True),
        ({"selector": {"matchExpressions": [{"key": "tier", "operator": "Exists"}]}}, True),
        ({"selector": {"matchExpressions": [{"key": "tier", "operator": "DoesNotExist"}]}}, False),
        ({"gpuModel": "h100"}, True),
        ({"gpuModel": "A100"}, False),
    ],
)
def test_every_field_of_a_match_must_hold(world, match, held):
    world.quota("paused", 0, match=match)
    selector = {"node.kubernetes.io/instance-type": "p5.48xlarge"}
    world.create("a", project="vision", labels={"tier": "research"}, nodeSelector=selector)
    assert world.settle() == ([] if held else ["a"])


@pytest.mark.parametrize("quotas", [3, 40])
def test_room_in_several_quotas_at_once_goes_to_the_oldest_pods_that_no_large_one_holds_back(world, quotas):
    projects = [f"project-{number}" for number in range(quotas)]
    for project in projects:
        world.quota(project, 2, match={"project": project})
        world.create(f"{project}-stays", project=project)
        world.create(f"{project}-ends", project=project)
    world.settle()
    world.create("large", 2, project=projects[1])
    for project in reversed(projects):
        world.create(project, project=project)
    world.now += RESERVE_AFTER
    assert world.settle() == []
    world.finish(*(f"{project}-ends" for project in projects))
    assert world.settle() == [project for project in reversed(projects) if project != projects[1]]


def test_a_pod_needs_room_in_every_quota_and_names_the_full_one(world):
    world.quota("cap", 3)
    world.quota("vision", 1, match={"project": "vision"})
    for name, project in (("v1", "vision"), ("v2", "vision"), ("s1", "speech"), ("s2", "speech"), ("s3", "speech")):
        world.create(name, project=project)
    assert world.settle() == ["v1", "s1", "s2"]
    assert world.messages("s3") == ['Waiting for 1 GPU within the limit of 3 in GpuQuota "cap".']


def test_pods_with_no_user_share_one_allowance(world):
    world.quota("cap", 9, perUserLimit=1)
    for name, user in (("a1", "a"), ("a2", "a"), ("b1", "b"), ("x1", None), ("x2", None)):
        world.create(name, user=user)
    assert world.settle() == ["a1", "b1", "x1"]
    assert 'per-user limit of 1 for user "a"' in world.message("a2")
    assert "no known user" in world.message("x2")


def test_a_per_project_limit_is_a_default_for_every_project(world):
    world.quota("cap", 9, perProjectLimit="2")
    for name in ("a1", "a2", "a3", "b1"):
        world.create(name, project=name[0])
    assert world.settle() == ["a1", "a2", "b1"]


def test_observe_counts_and_holds_nothing_until_it_is_enforced(world):
    world.quota("cap", 1, mode="Observe")
    world.create("a", 4)
    assert world.settle() == ["a"]
    assert world.standing("cap").used == 4
    world.quota("cap", 1)
    world.create("b")
    assert world.settle() == []


def test_a_percentage_follows_ready_schedulable_gpus_and_rounds_down(world):
    world.quota("share", "30%")
    world.node("up")
    world.node("down", ready="False")
    world.node("cordoned", unschedulable=True)
    assert world.standing("share").limit == 2
    world.node("cordoned")
    assert world.standing("share").limit == 4


def test_small_pods_pass_a_large_one_only_for_a_while(world):
    world.quota("cap", 2)
    world.create("first")
    world.create("large", 2)
    world.create("passes")
    assert world.settle() == ["first", "passes"]
    world.now += RESERVE_AFTER
    world.create("late")
    world.finish("first")
    assert world.settle() == []
    assert world.waits("late")[0].reason == "reserved"
    assert world.standing("cap").reserved_for == "team/large"
    world.finish("passes")
    assert world.settle() == ["large"]


def test_a_reservation_does_not_hold_back_a_higher_priority(world):
    world.quota("cap", 2)
    world.create("first")
    world.create("large", 2)
    world.settle()
    world.now += RESERVE_AFTER
    world.create("urgent", priority=1)
    assert world.settle() == ["urgent"]


def test_a_large_pod_reserves_nothing_where_it_has_room_or_while_its_user_is_at_the_limit(world):
    world.quota("cap", 6, perUserLimit=4)
    world.create("a1", 3, user="a")
    world.create("a2", 3, user="a")
    world.settle()
    world.now += RESERVE_AFTER
    for name in ("a3", "b1", "b2", "b3"):
        world.create(name, user=name[0])
    assert world.settle() == ["b1", "b2", "b3"]


def test_an_oversize_pod_blocks_nobody_and_starts_when_the_limit_is_raised(world):
    world.quota("cap", 3)
    world.create("huge", 5)
    world.now += RESERVE_AFTER
    world.create("small", 2)
    assert world.settle() == ["small"]
    assert world.message("huge").startswith("Needs 5 GPUs, which exceeds the limit of 3")
    world.quota("cap", 7)
    assert world.settle() == ["huge"]


def test_a_pod_behind_another_gate_waits_uncounted(world):
    world.quota("cap", 1)
    world.create("gated", gates=("example.com/data", names.GATE))
    world.create("not-by-us", gates=("example.com/data",))
    assert world.settle() == []
    assert world.standing("cap")[:5] == (1, 0, 0, 0, 0)
    assert "example.com/data" in world.message("gated")
    world.edit("gated", spec={"schedulingGates": [{"name": names.GATE}]})
    assert world.settle() == ["gated"]


def test_a_terminating_pod_counts_until_its_deadline_has_passed_on_a_dead_node(world):
    world.quota("cap", 1)
    world.node("n")
    world.create("old", gates=(), nodeName="n")
    world.create("new")
    world.edit("old", metadata={"deletionTimestamp": rfc3339(world.now + 30)})
    world.node("n", ready="Unknown")
    assert world.settle() == []
    world.node("n")
    world.now += 60
    assert world.settle() == []
    world.node("n", ready="Unknown")
    assert world.settle() == ["new"]


def test_a_held_pod_that_is_being_deleted_leaves_the_queue(world):
    world.quota("cap", 0)
    world.create("a")
    world.edit("a", metadata={"deletionTimestamp": rfc3339(world.now)})
    assert world.standing("cap").queued_pods == 0
    world.delete_quota("cap")
    assert world.settle() == []


def test_relabelling_frees_nothing(world):
    world.quota("q", 9, perUserLimit=1, match={"project": "vision", "selector": {"matchLabels": {"tier": "x"}}})
    for name in ("a", "b"):
        world.create(name, project="vision", user="u", labels={"tier": "x"})
    assert world.settle() == ["a"]
    world.edit("a", metadata={"labels": {names.PROJECT: "other", names.USER: "other"}})
    world.restart()
    assert world.settle() == []


@pytest.mark.parametrize("charge", ['{"project": "other"}', "[" * 100_000, "null", '{"project": 1, "booking": 3}'])
def test_a_charge_written_by_a_held_pods_author_is_ignored(world, charge):
    world.quota("q", 0, match={"project": "team"})
    world.create("a", annotations={names.CHARGE: charge})
    assert world.settle() == []


def test_the_namespace_pins_the_project_and_can_exempt(world):
    world.quota("vision", 0, match={"project": "vision"})
    world.create("a", project="elsewhere")
    world.label_namespace(project="vision")
    assert world.settle() == []
    world.label_namespace(project="vision", exempt=True)
    assert world.settle() == ["a"]
    assert world.standing("vision").used == 1


def test_a_refused_pod_blocks_nobody_and_reserves_nothing(world):
    world.quota("cap", 4)
    world.create("holder")
    world.create("large", 4)
    world.settle()
    world.now += RESERVE_AFTER
    world.create("small")
    assert world.settle() == []
    mark = patches.mark(READER.read(world.bodies["large"]), f"{names.REFUSED} HTTP 403: no", "refused", None)
    world.edit("large", status=mark["status"])
    assert world.settle() == ["small"]
    assert [wait.reason for wait in world.waits("large")] == ["refused"]
    assert world.message("large").endswith("HTTP 403: no")
    assert world.standing("cap").queued_pods == 1


def test_groups_that_come_in_stages_do_not_deadlock(world):
    world.quota("cap", 4)
    world.create("a0", group=("a", 3))
    world.create("b0", group=("b", 3))
    world.create("single")
    world.create("one-too-many")
    assert world.settle() == ["a0", "single"]
    assert world.standing("cap")[:3] == (4, 2, 2)
    world.restart()
    world.create("a1", group=("a", 3))
    world.create("a2", group=("a", 3))
    world.create("surplus", group=("a", 3))
    assert world.settle() == ["a1", "a2"]
    world.delete("surplus")
    world.finish("a0", "a1", "a2")
    assert world.settle() == ["b0"]


def test_a_booking_lapses_and_a_late_member_then_books_only_what_is_missing(world):
    world.quota("cap", 3)
    world.create("g0", group=("g", 3))
    world.create("single")
    assert world.settle() == ["g0"]
    world.now += LAPSE_SECONDS - 1
    assert world.settle() == []
    world.now += 1
    assert world.settle() == ["single"]
    world.create("g1", group=("g", 3))
    assert world.settle() == []
    world.finish("single")
    assert world.settle() == ["g1"]
    assert world.standing("cap").booked == 1


def test_deleting_members_does_not_reopen_a_spent_booking(world):
    world.quota("cap", 3)
    for name in ("g0", "g1", "g2"):
        world.create(name, group=("g", 3))
    world.settle()
    world.delete("g2")
    world.delete("g1")
    world.create("other", 2)
    assert world.settle() == ["other"]


def test_a_booking_covers_no_member_of_other_quotas_and_ends_with_its_members(world):
    world.quota("a", 2, match={"project": "a"})
    world.quota("b", 0, match={"project": "b"})
    world.create("g0", project="a", group=("g", 2))
    world.create("g1", project="b", group=("g", 2))
    assert world.settle() == ["g0"]
    world.finish("g0")
    assert world.standing("a").booked == 0


@pytest.mark.parametrize("sizes", [(5, 2), (2, 5)])
def test_an_oversize_group_waits_whole_and_blocks_nobody(world, sizes):
    world.quota("cap", 3)
    for name, gpus in zip("ab", sizes, strict=True):
        world.create(name, gpus, group=("g", 2))
    world.now += RESERVE_AFTER
    world.create("other", 3)
    assert world.settle() == ["other"]
    assert [world.waits(name)[0].reason for name in "ab"] == ["too-large", "too-large"]


def test_a_half_started_group_passes_a_reservation_that_waits_for_its_gpus(world):
    world.quota("cap", 2)
    world.create("g0", group=("g", 2))
    world.create("large", 2)
    world.settle()
    world.now += LAPSE_SECONDS
    world.create("g1", group=("g", 2))
    assert world.settle() == ["g1"]


def test_an_account_tells_its_use_by_resource(world):
    world.quota("cap", 8)
    world.create("green", 2)
    world.create("red", 3, resource="amd.com/gpu")
    world.settle()
    assert world.standing("cap").used_by_resource == {"amd.com/gpu": 3, "nvidia.com/gpu": 2}
    world.finish("green")
    assert world.standing("cap").used_by_resource == {"amd.com/gpu": 3}


def test_a_verdict_says_by_how_much_and_for_whom(world):
    world.quota("cap", 4)
    world.create("holder", 3)
    world.create("large", 4)
    world.create("huge", 6)
    world.now += RESERVE_AFTER
    world.create("small")
    assert world.settle() == ["holder"]
    told = {name: world.waits(name)[0] for name in ("large", "huge", "small")}
    assert [(wait.reason, wait.lacks) for wait in told.values()] == [("full", 3), ("too-large", 2), ("reserved", 0)]
    assert told["small"].kept_for.name == "large"


def test_a_limit_can_be_lowered_below_a_large_pod_that_waits_under_an_allowance(world):
    world.quota("cap", 4, perUserLimit=4)
    world.run("p", 4, user="a")
    (large,) = world.run("p", 2, user="b")
    world.quota("cap", 1, perUserLimit=4)
    assert world.reason(large) == "too-large"


def test_a_pod_ahead_of_a_keeper_starts_once_its_own_limit_allows(world):
    world.quota("all", 4)
    world.quota("a", 0, match={"project": "a"})
    world.run("other", 2)
    (oldest,) = world.run("a")
    world.run("large", 4)
    world.wait(RESERVE_AFTER)
    assert world.reason(*world.run("later")) == "reserved"
    world.quota("a", 1, match={"project": "a"})
    assert world.settle() == [oldest]


def test_quotas_that_an_edit_has_crossed_keep_room_for_the_pods_that_already_wait(world):
    selector = {"selector": {"matchLabels": {"tier": "x"}}}
    world.quota("project", 1, match={"project": "a"})
    world.quota("tier", 1, match=selector | {"project": "a"})
    world.run("a")
    world.run("a", count=2, labels={"tier": "x"})
    world.quota("tier", 1, match=selector)
    world.wait(RESERVE_AFTER)
    assert world.reason(*world.run("b", labels={"tier": "x"})) == "reserved"


def test_fair_share_and_age_do_not_make_pods_wait_for_each_other_in_a_circle(world):
    world.quota("a", 100, match={"project": "a"}, order="FairShare")
    world.quota("b", 100, match={"project": "b"})
    world.quota("x", 4, match={"domain": "x"})
    (holder,) = world.run("c", 4, domain="x")
    world.run("a", user="heavy")
    waiting = [world.add(team, 4, domain="x", user=user) for team, user in (("a", "heavy"), ("b", "z"), ("a", "light"))]
    world.wait(RESERVE_AFTER)
    world.delete(holder)
    assert world.settle() == waiting[:1]


def test_a_light_users_younger_pod_does_not_hide_an_older_keeper_from_other_lines(world):
    world.quota("all", 4)
    world.quota("a", 100, match={"project": "a"}, order="FairShare")
    holders = world.run("a", count=4, user="heavy")
    world.run("a", 4, user="heavy")
    (small,) = world.run("b")
    world.run("a", 4, user="light")
    world.wait(RESERVE_AFTER)
    world.delete(holders[0])
    assert (world.settle(), world.reason(small)) == ([], "reserved")


def test_under_fair_share_an_older_backlog_cannot_refill_two_overlapping_limits_in_turn(world):
    world.quota("all", 100, order="FairShare")
    world.quota("a", 2, match={"project": "a"})
    world.quota("x", 2, match={"domain": "x"})
    in_a = world.run("a", 2, count=3, user="heavy", domain="y")[0]
    in_x = world.run("b", 2, count=3, user="heavy", domain="x")[0]
    light = world.run("a", 2, user="light", domain="x")
    world.wait(RESERVE_AFTER)
    world.delete(in_a)
    assert world.settle() == []
    world.delete(in_x)
    assert world.settle() == light
