"""Releasing onto nodes, rule by rule."""

from random import Random

import pytest

from gpuledger.model import names
from gpuledger.model.pods.constraints import Constraints
from gpuledger.model.pods.footprint import Footprint
from gpuledger.model.requirements import Requirement
from tests.queue.world import GRACE, RESERVE_AFTER, World, only_on

AFTER, HOUR, ZONE = 600, 3600, "topology.kubernetes.io/zone"


def fixed(count=4, **spec):
    world = World()
    world.fleet(count)
    world.quota("main", 8 * count, **spec)
    return world


def pool(nodes=2, a=0, b=16, **spec):
    world = fixed(nodes, **{"reclaim": {"after": "10m"}} | spec)
    world.team("a", a)
    world.team("b", b)
    return world


def scatter(world, project="a", **fields):
    return [world.hold(project, node, **fields) for node in world.nodes]


def cpus(count):
    return {"resources": {"limits": {"nvidia.com/gpu": "1"}, "requests": {"cpu": str(count)}}}


@pytest.mark.parametrize("has_a_quota", [True, False])
def test_small_pods_share_a_node_and_leave_the_others_to_a_large_one(has_a_quota):
    world = fixed()
    if not has_a_quota:
        world.delete_quota("main")
    small = world.run("a", count=4)
    large = world.run("a", 8, count=3)
    assert len(set(map(world.node_of, small))) == 1 and all(map(world.node_of, large))


def test_where_nodes_are_fixed_a_pod_waits_for_one_and_holds_no_quota():
    world = fixed()
    first, *_ = scatter(world)
    (large,) = world.run("a", 8)
    assert (world.reason(large), world.standing("main").used) == ("no-node", 4)
    assert world.explain().node_note(large) == "No node has 8 free."
    assert world.message(large) == 'Waiting for a node with room for 8 GPUs, among the fixed nodes of GpuQuota "main".'
    world.delete(first)
    assert world.settle() == [large]


@pytest.mark.parametrize(
    ("spec", "labels", "nodes"),
    [
        ({"limit": 16}, {}, "Fixed"),
        ({"limit": "50%"}, {}, "Fixed"),
        ({"limit": 17}, {}, "Autoscaled"),
        ({"limit": 16}, {"karpenter.sh/nodepool": "gpus"}, "Autoscaled"),
        ({"limit": 16, "match": {"gpuModel": "a100"}}, {}, "Fixed"),
        ({"limit": 16, "match": {"project": "a"}}, {}, None),
        ({"limit": 16, "nodes": "Autoscaled"}, {}, "Autoscaled"),
        ({"limit": 99, "nodes": "Fixed", "match": {"project": "a"}}, {}, "Fixed"),
    ],
)
def test_whether_nodes_are_fixed(spec, labels, nodes):
    world = World()
    world.fleet(2, labels=labels)
    world.quota("main", **spec)
    scatter(world, "other")
    world.node("n1", labels=labels, unschedulable=spec["limit"] != "50%")
    if spec["limit"] == "50%":
        world.quota("main", "100%")
    world.run("a", 8)
    assert (world.standing("main").nodes, bool(world.gated())) == (nodes, nodes == "Fixed")


@pytest.mark.parametrize("nodes", [None, "Fixed"])
@pytest.mark.parametrize("obstacle", ["size", "selector", "services", "cordon"])
def test_a_guess_never_holds_a_pod_that_only_a_new_node_could_take(nodes, obstacle):
    world = fixed(2, nodes=nodes)
    for node in world.nodes:
        if obstacle == "services":
            world.occupy(node, 90, is_lasting=True)
        elif obstacle == "cordon":
            world.node(node, unschedulable=True)
    wishes = {"size": {"container": cpus(100)}, "selector": {"nodeSelector": {"pool": "new"}}}
    world.create("pod", **wishes.get(obstacle, {"container": cpus(10)}))
    assert world.settle() == ([] if nodes else ["pod"])
    note = "Services" if obstacle == "services" else "No node could take it, even once all tasks"
    assert not nodes or world.explain().node_note("pod").startswith(note)


def test_a_pod_that_needs_a_new_node_still_gets_its_turn_by_count():
    world = fixed(1)
    world.run("a", count=8, lasts=100)
    (other,) = world.run("a", 4, footprint=only_on("new"))
    for _ in range(10):
        world.run("a", count=4, lasts=100)
        world.wait(60)
    assert world.released_at(other)


def test_the_cpus_of_pods_without_gpus_count():
    world = fixed(1)
    world.occupy("n0", 90)
    world.create("heavy", container=cpus(10))
    world.create("light", container=cpus(6))
    assert world.settle() == ["light"]
    assert world.explain().node_note("heavy") == "The nodes with 1 free lack CPU."
    world.queue.set_occupant("on-n0", None)
    del world.occupants["on-n0"]
    assert world.settle() == ["heavy"]


@pytest.mark.parametrize("make_world", [fixed, pool])
def test_pods_that_differ_only_in_their_cpus_each_fare_by_their_own(make_world):
    world = make_world(1)
    world.occupy("n0", 80)
    world.create("heavy", container=cpus(20), project="a")
    world.create("too-large", container=cpus(100), project="a")
    world.create("light", container=cpus(10), project="a")
    assert world.settle() == ["too-large", "light"]
    assert world.reason("heavy") == "no-node"


def test_a_host_port_is_there_once_on_each_node():
    world = fixed(2)
    for name in "abc":
        world.create(name, container={"ports": [{"containerPort": 80, "hostPort": 80}]})
    assert world.settle() == ["a", "b"] and world.node_of("a") != world.node_of("b")
    assert world.explain().node_note("c") == "The nodes with 1 free lack host port 80/TCP."


@pytest.mark.parametrize(
    "wish",
    [
        {"schedulerName": "volcano"},
        {"topologySpreadConstraints": [{"topologyKey": ZONE, "whenUnsatisfiable": "ScheduleAnyway"}]},
        {"affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1}]}}},
        {"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1}]}}},
        {"gpus": 0, "annotations": {"gpu-fraction": "0.5"}},
    ],
)
def test_no_node_is_named_for_a_pod_with_wishes_of_its_own(wish):
    world = fixed()
    world.create("plain")
    world.create("picky", **wish)
    assert world.settle() == ["plain", "picky"]
    assert world.nominees == {"plain": "n0", "picky": None}


def test_the_replicas_of_a_service_are_not_packed_together():
    world = fixed(2)
    for name in "abc":
        world.create(name, restartPolicy="Always")
        owner = {"kind": "StatefulSet", "name": "server", "controller": True, "uid": "u"}
        world.edit(name, metadata={"ownerReferences": [owner]})
    world.settle()
    assert world.nominees == {"a": "n0", "b": "n1", "c": None}


def test_one_node_is_kept_for_a_large_pod_and_small_ones_fill_the_others():
    world = fixed(2)
    on_first = [world.hold("a", "n0") for _ in range(2)]
    world.hold("a", "n1", 7)
    (large,) = world.run("a", 8)
    assert (world.reason(large), world.explain().node_note(large)) == ("full", None)
    world.wait(RESERVE_AFTER)
    assert world.explain().node_note(large) == "No node has 8 free; n0 is kept for it, and has 2 pods left."
    passing, held = world.run("a", count=2)
    assert (world.node_of(passing), world.reason(held)) == ("n1", "reserved")
    assert world.explain().node_note(held).startswith("The free room on n0 is kept for ns/")
    assert world.standing("main").reserved_for == f"ns/{world.pods[large].name}"
    world.restart()
    world.delete(*on_first)
    assert world.settle() == [large]


def test_a_pod_that_may_take_a_kept_node_goes_elsewhere_if_it_can():
    world = pool(b=4)
    world.hold("c", "n0", 2, kind="service")
    world.hold("c", "n1", 3)
    world.run("a", 8)
    world.wait(RESERVE_AFTER)
    (guaranteed,) = world.run("b")
    assert world.node_of(guaranteed) == "n0"


@pytest.mark.parametrize("seed", range(5))
def test_a_large_borrower_does_not_lose_its_turn_to_its_own_teams_small_pods(seed):
    world, dice = pool(nodes=3, b=0), Random(seed)

    def keep_busy(minutes):
        for _ in range(minutes):
            for team in "abc":
                for _ in range(8 - len(world.gated(team))):
                    world.add(team, lasts=dice.randrange(150, 450))
            world.wait(60)

    keep_busy(5)
    large = world.add("a", 8)
    keep_busy(20)
    assert world.released_at(large)


def test_a_node_on_which_a_service_runs_is_not_the_one_kept():
    world = fixed(2)
    world.hold("a", "n0", kind="service")
    world.hold("a", "n1", 4)
    (large,) = world.run("a", 8)
    world.wait(RESERVE_AFTER)
    assert "n1 is kept for it" in world.explain().node_note(large)


def test_a_pod_keeps_the_room_in_its_own_quota_while_it_waits_for_a_node():
    world = fixed(2)
    world.quota("a", 8, match={"project": "a"})
    first, _ = scatter(world, "other")
    (large,) = world.run("a", 8)
    world.wait(RESERVE_AFTER)
    world.run("a")
    world.delete(first)
    assert world.settle() == [large]


def test_it_also_keeps_that_room_while_the_node_that_could_take_it_is_kept_for_another():
    world = fixed(2)
    world.quota("a", 4, match={"project": "a"})
    world.hold("other", "n0", 4)
    on_second = [world.hold("other", "n1", gpus) for gpus in (3, 4)]
    world.run("other", 8)
    world.wait(RESERVE_AFTER)
    (medium,) = world.run("a", 4)
    world.wait(RESERVE_AFTER)
    (small,) = world.run("a")
    assert world.reason(small) == "reserved"
    world.delete(on_second[0])
    assert world.settle() == [medium]


def test_it_gives_that_room_up_when_a_service_takes_the_last_node_that_it_could_have():
    world = fixed(1, nodes="Fixed")
    world.quota("a", 8, match={"project": "a"})
    world.hold("other", "n0")
    world.run("a", 8, footprint=Footprint((("cpu", 90_000),)))
    world.wait(RESERVE_AFTER)
    (small,) = world.run("a")
    assert world.gated()[-1] == small
    world.occupy("n0", 10, is_lasting=True)
    assert world.settle() == [small]


def test_a_group_starts_whole_or_not_at_all():
    world = fixed()
    first, *_ = (world.hold("a", node) for node in ("n0", "n1", "n2"))
    group = world.run("b", 8, count=2, group=("g", 2))
    assert world.gated() == group and 'for group "g" of 2 pods' in world.message(group[1])
    assert world.explain().node_note(group[1]) == "The 2 pods of its group do not all find a node."
    world.delete(first)
    assert world.settle() == group and all(map(world.node_of, group))


def test_nodes_are_kept_for_members_that_are_yet_to_be_created():
    world = fixed(3)
    world.hold("a", "n2", 7)
    world.run("b", 6, group=("g", 2))
    others = world.run("a", 3)
    (late,) = world.run("b", 6, group=("g", 2))
    assert world.node_of(late) and world.gated() == others


def test_a_drain_does_not_leave_half_of_a_group_running():
    world = fixed(2)
    world.node("n1", unschedulable=True)
    group = world.run("a", 8, count=2, group=("g", 2))
    assert world.gated() == group
    world.node("n1")
    assert world.settle() == group


def test_a_group_with_a_topology_stays_within_one_value_of_it():
    world = World()
    for zone in "xy":
        world.fleet(2, prefix=zone, zone=zone)
    world.quota("main", 32)
    first, _ = world.hold("a", "x0"), world.hold("a", "y0")
    for name in "pq":
        world.create(name, 8, group=("g", 2), annotations={names.GROUP_TOPOLOGY: ZONE})
    assert world.settle() == [] and f"within one {ZONE}" in world.explain().node_note("q")
    world.delete(first)
    assert world.step() == "p"
    world.restart()
    assert world.settle() == ["q"] and {world.node_of(name) for name in "pq"} == {"x0", "x1"}
    assert world.pins["p"] == world.pins["q"] == (Requirement(ZONE, "In", ("x",)),)


@pytest.mark.parametrize("nodes", ["Fixed", "Autoscaled"])
def test_a_guarantee_frees_a_node_whatever_is_free_by_count(nodes):
    world = pool(nodes=2)
    world.quota("main", 16, nodes=nodes, reclaim={"after": "10m"})
    _, younger = scatter(world)
    (pod,) = world.run("b", 8)
    world.wait(AFTER - 1)
    assert world.standing("b").unmet == []
    world.wait(1)
    assert world.evicted() == [younger] and [each.id for each in world.standing("b").unmet] == [pod]
    world.run("a", count=12)
    world.wait(GRACE)
    assert (world.evicted(), world.node_of(pod)) == ([younger], "n1")


def test_a_team_goes_on_elsewhere_while_its_large_pod_waits_but_leaves_it_the_guarantee():
    world = pool(b=9, reclaim=None)
    scatter(world)
    (large,) = world.run("b", 8)
    _, held = world.run("b", count=2)
    world.wait(10)
    assert world.gated() == [large, held] and [each.id for each in world.standing("b").unmet] == [large]


def test_guarantees_shrink_together_after_a_drain_and_hold():
    world = pool(nodes=4, a=16, b=16)
    world.node("n3", unschedulable=True)
    assert (world.standing("main").limit, dict(world.queue.guarantees)) == (24, {"a": 12, "b": 12})
    world.run("a", count=32)
    assert world.used() == 24
    world.run("b", count=16)
    world.wait(HOUR)
    assert (world.used("a"), world.used("b"), len(world.evicted())) == (12, 12, 12)


@pytest.mark.parametrize("needed", ["amd.com/gpu", "nvidia.com/gpu"])
def test_victims_hold_the_resource_that_the_pod_needs(needed):
    world = World()
    kinds = ("amd.com/gpu", "nvidia.com/gpu", "nvidia.com/mig-1g.5gb")
    world.fleet(1, gpus=0, capacity=dict.fromkeys(kinds, "1"))
    world.quota("main", 3, reclaim={"after": "10m"})
    world.team("b", 1)
    holders = {kind: world.hold("a", "n0", amounts=((kind, 1),)) for kind in kinds}
    (pod,) = world.run("b", amounts=((needed, 1),))
    world.wait(HOUR)
    assert (world.evicted(), world.node_of(pod)) == ([holders[needed]], "n0")


def test_victims_are_also_taken_for_their_cpus():
    world = pool(nodes=1, b=8)
    heavy = world.hold("a", "n0", footprint=Footprint(takes=(("cpu", 90_000),)))
    world.hold("a", "n0")
    (pod,) = world.run("b", footprint=Footprint(takes=(("cpu", 10_000),)))
    world.wait(HOUR)
    assert (world.evicted(), world.node_of(pod)) == ([heavy], "n0")


def test_a_group_reclaims_all_its_nodes_at_once_or_none():
    world = pool(nodes=3, b=24)
    borrowers = scatter(world)
    world.protected.add(borrowers[0])
    group = world.run("b", 8, count=3, group=("g", 3))
    world.wait(HOUR)
    assert world.evicted() == []
    world.protected.clear()
    world.wait(HOUR)
    assert sorted(world.evicted()) == borrowers and all(map(world.node_of, group))


def test_nothing_is_evicted_for_a_pod_whose_affinity_to_other_pods_leaves_its_fit_unsure():
    world = pool()
    scatter(world)
    (pod,) = world.run("b", 8, footprint=Footprint(depends_on_pods=True))
    world.wait(HOUR)
    assert world.evicted() == [] and [each.id for each in world.standing("b").unmet] == [pod]


def test_a_pod_with_volumes_reclaims_only_where_they_are():
    world = pool()
    older, _ = scatter(world)
    world.queue.await_volumes()
    (pod,) = world.run("b", 8, footprint=Footprint(has_volumes=True))
    world.wait(HOUR)
    assert (world.evicted(), world.explain().volumes_to_look_up()) == ([], [pod])
    world.queue.set_volumes(pod, [Constraints(terms=((Requirement("name", "In", ("n0",)),),))])
    world.wait(HOUR)
    assert world.evicted() == [older]


def test_a_released_pod_that_an_eviction_did_not_help_evicts_no_more():
    world = pool(nodes=1, b=8)
    world.quota("main", 99, reclaim={"after": "10m"})
    world.retries = True
    world.run("a", count=8)
    pod = world.add("b", 4)
    world.step()
    world.pins[pod] = (Requirement("unknown-to-us", "Exists"),)
    world.wait(5 * HOUR)
    assert len(world.evicted()) == 4


def test_another_teams_priority_does_not_get_a_pod_released_onto_a_holders_node():
    world = pool(nodes=1, a=4, b=4)
    world.quota("main", 99, nodes="Fixed")
    world.hold("a", "n0", 4, kind="service")
    world.create("urgent", 8, project="b", priority=1000)
    assert world.settle() == []


@pytest.mark.parametrize(
    ("filler", "holder", "policy", "starts"),
    [(-10, 0, None, True), (0, 1000, None, True), (0, 0, None, False), (5, 0, None, False), (-10, 0, "Never", False)],
)
def test_pods_without_quota_are_room_only_if_the_scheduler_would_kill_them_first(filler, holder, policy, starts):
    world = fixed(1)
    world.occupy("n0", 90, priority=filler)
    world.hold("a", "n0", priority=holder)
    world.create("urgent", container=cpus(10), priority=1000, preemptionPolicy=policy)
    assert world.settle() == (["urgent"] if starts else [])


def test_borrowed_services_are_reclaimed_for_a_node():
    world = pool()
    world.quota("main", 16, nodes="Fixed", reclaim={"after": "10m"})
    _, younger = scatter(world, kind="service")
    (pod,) = world.run("b", 8)
    world.wait(AFTER + GRACE)
    assert (world.evicted(), world.node_of(pod)) == ([younger], "n1")


def test_nodes_that_come_and_go_do_not_put_reclaim_off():
    world = pool(nodes=4, a=16, b=16)
    world.run("a", count=32)
    (pod,) = world.run("b")
    for turn in range(4):
        world.cordon("n0", not turn % 2)
        world.wait(AFTER / 3)
    assert world.released_at(pod)


def test_a_group_that_no_nodes_could_take_does_not_stop_its_teams_reclaim():
    world = pool(b=8, nodes=2)
    world.quota("main", 16, nodes="Fixed", reclaim={"after": "10m"})
    scatter(world, gpus=8)
    world.run("b", 4, count=2, group=("g", 2), footprint=Footprint(topology="mistyped"))
    (pod,) = world.run("b", 8)
    world.wait(AFTER + GRACE)
    assert world.running("b") == [pod]


def test_a_released_pod_with_a_mistyped_selector_does_not_stop_its_teams_reclaim():
    world = pool(nodes=1, b=8)
    world.run("b", footprint=only_on("typo"))
    world.run("a", count=7)
    (pod,) = world.run("b", 4)
    world.wait(HOUR)
    assert world.node_of(pod)


@pytest.mark.parametrize("fields", [{"has_wishes": True}, {"has_whole_gpus": False}])
def test_a_pod_for_which_no_node_is_named_stays_off_a_kept_one(fields):
    world = fixed(2)
    world.hold("a", "n0")
    for _ in range(6):
        world.hold("a", "n1")
    world.run("a", 8)
    world.wait(RESERVE_AFTER)
    small = world.run("a", 2, count=2, footprint=Footprint(**fields))
    assert list(map(world.node_of, small)) == ["n1", None] and world.gated()[-1] == small[1]


def test_a_node_whose_cpus_other_pods_hold_is_not_the_one_kept():
    world = fixed(2)
    world.occupy("n0", 90)
    world.hold("a", "n1", 4)
    (large,) = world.run("a", 8, footprint=Footprint(takes=(("cpu", 50_000),)))
    world.wait(RESERVE_AFTER)
    assert "n1 is kept for it" in world.explain().node_note(large)


def test_the_member_that_fewer_nodes_allow_is_placed_first():
    world = fixed(2, nodes="Fixed")
    group = [world.add("a", 8, group=("g", 2)), world.add("a", 4, group=("g", 2), footprint=only_on("n0"))]
    assert world.settle() == group and list(map(world.node_of, group)) == ["n1", "n0"]


@pytest.mark.parametrize(("nodes", "evicted"), [("Autoscaled", 4), (None, 0)])
def test_where_a_node_will_come_a_guarantee_is_reclaimed_by_count(nodes, evicted):
    world = World([1] * 8)
    world.quota("main", 8, nodes=nodes, reclaim={"after": "10m"})
    world.team("b", 4)
    world.run("a", count=8)
    world.run("b", 4)
    world.wait(HOUR)
    assert len(world.evicted()) == evicted


def test_a_pod_with_volumes_is_not_pinned_away_from_a_kept_node_which_it_may_need():
    world = fixed(2)
    world.hold("a", "n0")
    world.hold("a", "n1", 6)
    world.run("a", 8)
    world.wait(RESERVE_AFTER)
    (pod,) = world.run("a", footprint=Footprint(has_wishes=True, has_volumes=True))
    assert (world.pins[pod], world.nominees[pod]) == ((), "n1")


def test_an_urgent_pod_takes_the_node_that_is_kept_for_its_own_team():
    world = World([8])
    world.quota("main", 8)
    world.team("a")
    world.hold("b", "n0", 4)
    world.run("a", 8)
    world.wait(RESERVE_AFTER + 1)
    ordinary, urgent = world.add("a"), world.add("a", priority=5)
    assert world.settle() == [urgent] and world.reason(ordinary) == "reserved"
