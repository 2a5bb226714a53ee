"""Random histories of a shared pool, judged by a plain recount of the pods that shares no code with the queue."""

from collections import Counter
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuledger.queue import Evict, Release
from tests.queue.world import GRACE, RESERVE_AFTER, World
from tests.support.leaks import items_in

POOL, AFTER = 12, 120
TEAMS = ("a", "b", "c")
NODES = st.sampled_from([(POOL,), (4, 4, 4), (8, 4)])
ORDERS = st.sampled_from(["FirstCome", "Priority", "FairShare"])
MEMBER = st.fixed_dictionaries(
    {
        "guaranteed": st.integers(0, 4),
        "limit": st.sampled_from([POOL, POOL, 6, 4]),
        "weight": st.sampled_from([1, 1, 3]),
        "order": ORDERS,
    },
    optional={"perUserLimit": st.sampled_from([3, 6])},
)
MEMBERS = st.tuples(MEMBER, MEMBER, MEMBER)
EXAMPLES = settings(max_examples=30)
RANDOM = st.integers(0, 10_000).map(Random)


def histories(sizes=(1, 1, 1, 2, 3, 4, 8), groups=False, others=()):
    """`d` is a project of no member."""
    kinds = ["add"] * 8 + ["end"] * 3 + ["wait"] * 3 + ["group"] * 2 * groups + list(others)
    event = st.tuples(
        st.sampled_from(kinds), st.sampled_from((*TEAMS, "d")), st.sampled_from(sizes), st.integers(0, 59)
    )
    return st.lists(event, min_size=15, max_size=50)


EVERYTHING = histories(groups=True, others=("guarantee", "unevictable", "bump", "protect"))


def world_of(members, nodes=(POOL,), reclaim=True, **pool):
    world = World(nodes)
    world.quota("main", POOL, halfLife="10m", **({"reclaim": {"after": f"{AFTER}s"}} if reclaim else {}), **pool)
    for name, member in zip(TEAMS, members, strict=True):
        world.team(name, **member)
    return world


def apply(world, kind, project, gpus, pick):
    whose = {"user": "uv"[pick % 2], "priority": 5 if pick % 5 == 0 else 0}
    if kind in ("add", "unevictable"):
        world.add(project, gpus, asks_not_to_be_evicted=kind == "unevictable", **whose)
    elif kind == "group":
        for _ in range(size := 2 + pick % 2):
            world.add(project, min(gpus, 2), group=(f"{project}-{world.now}", size), **whose)
    elif kind == "wait":
        world.wait((10, AFTER, RESERVE_AFTER)[pick % 3])
    elif kind == "guarantee" and project in TEAMS:
        world.quota(project, **world.quotas[project]["spec"] | {"guaranteed": pick % 5})
    elif kind == "bump" and (held := world.gated()):
        world.change(held[pick % len(held)], bumped_at=world.now)
    elif kind in ("end", "protect") and (running := world.running()):
        (world.delete if kind == "end" else world.protected.add)(running[pick % len(running)])
    world.wait(1)


def spec_of(world, project):
    return world.quotas[project]["spec"] if project in world.quotas else {"limit": POOL, "guaranteed": 0}


def within_own_limits(world, pod):
    spec, fellows = spec_of(world, pod.project), [world.pods[name] for name in world.running(pod.project)]
    own = sum(each.gpus for each in fellows if each.user == pod.user)
    return world.used(pod.project) + pod.gpus <= spec["limit"] and own + pod.gpus <= spec.get("perUserLimit", POOL)


def fits_guarantee(world, pod):
    return world.used(pod.project) + pod.gpus <= spec_of(world, pod.project)["guaranteed"]


def entitled(world):
    """Waiting pods that fit their guarantee and limits, with no larger pod of their team that could keep a limit."""
    waiting = [world.pods[name] for name in world.gated()]
    return [
        pod
        for pod in waiting
        if fits_guarantee(world, pod)
        and all(within_own_limits(world, other) for other in waiting if other.project == pod.project and other.gpus > 1)
        and within_own_limits(world, pod)
    ]


@EXAMPLES
@given(MEMBERS, NODES, EVERYTHING)
def test_no_limit_is_passed_and_every_waiting_pod_has_a_reason(members, nodes, history):
    world = world_of(members, nodes)

    def check(action):
        if isinstance(action, Release):
            pod = action.request
            assert world.used() + pod.gpus <= POOL and within_own_limits(world, pod)
            fellows = [pod, *map(world.pods.get, world.running(pod.project))]
            unevictable = sum(each.gpus for each in fellows if each.asks_not_to_be_evicted)
            assert not pod.asks_not_to_be_evicted or unevictable <= spec_of(world, pod.project)["guaranteed"]

    world.before_action = check
    for event in history:
        apply(world, *event)
        for name in world.gated():
            assert world.message(name)


@EXAMPLES
@given(MEMBERS, st.booleans(), histories())
def test_no_gpu_stays_free_unless_it_is_kept_for_a_pod_that_lacks_room(members, reclaim, history):
    world = world_of(members, reclaim=reclaim)

    def has_room(pod):
        return world.used() + pod.gpus <= POOL and within_own_limits(world, pod)

    for event in history:
        apply(world, *event)
        for pod in filter(has_room, map(world.pods.get, world.gated())):
            keeper = world.pods[world.waits(pod.id)[0].kept_for.id]
            assert keeper.is_gated and not has_room(keeper)
            by_priority = spec_of(world, keeper.project).get("order", "FirstCome") != "FirstCome"
            assert fits_guarantee(world, keeper) or by_priority or world.now - keeper.created_at >= RESERVE_AFTER


@EXAMPLES
@given(MEMBERS, st.booleans(), histories(others=("guarantee",)))
def test_no_borrower_starts_while_a_pod_waits_within_its_guarantee(members, reclaim, history):
    world = world_of(members, reclaim=reclaim)

    def check(action):
        if isinstance(action, Release) and not fits_guarantee(world, action.request):
            assert [pod for pod in entitled(world) if pod.project != action.request.project] == []

    world.before_action = check
    for event in history:
        apply(world, *event)


@EXAMPLES
@given(MEMBERS, st.integers(1, 4), histories(groups=True), histories(groups=True))
def test_with_reclaim_a_pod_within_its_guarantee_starts_in_time(members, gpus, before, after):
    world = world_of([{"guaranteed": 4, "limit": 4}, *members[1:]])
    for event in before:
        apply(world, *event) if event[1] != "a" else None
    (pod,), due = world.run("a", gpus), world.now + AFTER + GRACE
    for event in after:
        apply(world, *event) if event[1] != "a" else None
    world.wait(AFTER + GRACE)
    assert world.released_at(pod) <= due


@EXAMPLES
@given(MEMBERS, histories(others=("guarantee",)))
def test_left_alone_a_reclaiming_pool_ends_with_no_pod_waiting_within_its_guarantee(members, history):
    world = world_of(members)
    for event in history:
        apply(world, *event)
    world.wait(10 * (AFTER + GRACE))
    for pod in entitled(world):
        # Its team's guarantee is then kept for a larger pod of the team's own, which is ahead of it.
        larger = [each for each in map(world.pods.get, world.gated(pod.project)) if not fits_guarantee(world, each)]
        assert any(each.gpus <= spec_of(world, pod.project)["guaranteed"] for each in larger)


def units_of(requests):
    """GPUs by team, and by pod or group."""
    units = {}
    for each in requests:
        units.setdefault(each.project, Counter())[each.group or each.id] += each.gpus
    return units


@EXAMPLES
@given(MEMBERS, NODES, histories(groups=True, others=("guarantee", "unevictable", "protect")))
def test_only_what_is_borrowed_is_evicted_and_groups_go_whole(members, nodes, history):
    world = world_of(members, nodes)

    def check(action):
        if not isinstance(action, Evict):
            return
        staying = [pod for pod in map(world.pods.get, world.running()) if not pod.is_leaving]
        assert {each.id for each in action.requests} <= {pod.id for pod in staying if not pod.asks_not_to_be_evicted}
        for project, units in units_of(action.requests).items():
            own = units_of(staying)[project]
            assert all(own[unit] == gpus for unit, gpus in units.items())
            # It was still above its guarantee when the last of them was taken.
            assert own.total() - units.total() + max(units.values()) > spec_of(world, project)["guaranteed"]

    world.before_action = check
    for event in history:
        apply(world, *event)


@EXAMPLES
@given(MEMBERS, NODES, histories(groups=True))
def test_no_eviction_is_in_vain(members, nodes, history):
    """From the first eviction on, nothing else happens. All that is evicted must then be explained by what starts."""
    world = world_of(members, nodes, reclaim=False)
    for event in history:
        apply(world, *event)
    world.quota("main", POOL, halfLife="10m", reclaim={"after": f"{AFTER}s"})
    evictions, served = [], []

    def note(action):
        if isinstance(action, Evict):
            evictions.append(action)
        elif isinstance(action, Release) and evictions and fits_guarantee(world, action.request):
            served.append(action.request.id)

    world.before_action = note
    world.wait(10 * (AFTER + GRACE))
    assert len(evictions) <= len([name for name in served if name not in world.pods or world.pods[name].node_name])


@settings(max_examples=20)
@given(MEMBERS, histories(sizes=(1,)))
def test_one_gpu_is_evicted_for_each_that_is_needed_however_often_the_leader_changes(members, history):
    world = world_of(members)

    def check(action):
        if isinstance(action, Evict):
            leaving = sum(world.pods[name].is_leaving for name in world.running())
            unmet = (min(spec_of(world, t)["guaranteed"] - world.used(t), len(world.gated(t))) for t in TEAMS)
            assert POOL - world.used() + leaving + len(action.requests) <= sum(max(gpus, 0) for gpus in unmet)

    world.before_action = check
    for event in history:
        apply(world, *event)
        world.restart()


@EXAMPLES
@given(MEMBERS, NODES, histories(groups=True))
def test_teams_do_not_evict_each_other_in_turn_though_every_victim_comes_back(members, nodes, history):
    world = world_of(members, nodes)
    world.retries = True
    for event in history:
        apply(world, *event)
    world.wait(10 * (AFTER + GRACE))
    so_far = world.evicted()
    world.wait(20 * (AFTER + GRACE))
    assert world.evicted() == so_far


@settings(max_examples=3)
@given(st.lists(st.sampled_from([1, 2, 3]), min_size=3, max_size=3), RANDOM)
def test_under_steady_demand_lent_gpus_converge_to_the_weights(weights, random):
    world, lent = World([1000]), Counter()
    world.quota("main", 24, halfLife="30m")
    for guaranteed, (name, weight) in enumerate(zip(TEAMS, weights, strict=True)):
        world.team(name, 2 * guaranteed, weight=weight)
        world.run(name, count=24 - world.used(), lasts=600)  # The first team begins with all.
    for minute in range(240):
        for name in TEAMS:
            world.run(name, count=8 - len(world.gated(name)), lasts=random.randint(120, 900))
            lent[name] += (world.used(name) - spec_of(world, name)["guaranteed"]) * (minute >= 120) / 120
        world.wait(60)
    assert [lent[name] for name in TEAMS] == pytest.approx([18 * w / sum(weights) for w in weights], abs=0.5)


@settings(max_examples=20)
@given(MEMBERS, st.integers(2, POOL), st.sets(st.sampled_from((*TEAMS, "d"))), RANDOM)
def test_a_large_pod_starts_in_the_end_if_it_fits_beside_the_guarantees_in_demand(members, gpus, busy, random):
    world = world_of([{"guaranteed": each["guaranteed"], "order": each["order"]} for each in members], reclaim=False)
    large = None
    for minute in range(90):
        for name in sorted(busy):
            world.run(name, count=5 - len(world.gated(name)), lasts=random.randint(100, 400), user="small")
        large = large or (minute == 5 and world.add("a", gpus, user="large"))
        world.wait(60)
    in_demand = sum(spec_of(world, name)["guaranteed"] for name in busy)
    if gpus <= max(POOL - in_demand, spec_of(world, "a")["guaranteed"]):
        assert world.released_at(large)
    else:
        assert world.released_at(large) or world.reason(large) == "crowded-out"


CROSSED = [
    ({"match": {"domain": "x"}}, {"domain": "y"}, {"domain": "x"}),
    ({"match": {"selector": {"matchLabels": {"tier": "x"}}}}, {}, {"labels": {"tier": "x"}}),
    ({"limit": 100, "perUserLimit": None}, {"user": "other"}, {"user": "u"}),
]
"""A limit that overlaps a project's, what puts a pod outside it, and what puts one inside."""


@settings(max_examples=60)
@given(st.sampled_from(CROSSED), st.sampled_from([(1, 1), (4, 1), (4, 2), (4, 4)]), RANDOM)
def test_other_pods_cannot_starve_one_by_filling_two_overlapping_limits_in_turn(crossed, sizes, random):
    (spec, outside, inside), (limit, gpus), world = crossed, sizes, World([1000])
    world.quota("project", limit, match={"project": "a"})
    world.quota("other", **{"limit": limit} | {key: value or limit for key, value in spec.items()})
    streams = [("a", outside), ("b", inside)]
    world.run("a", count=limit, lasts=100, **outside)
    (large,) = world.run("a", gpus, **inside)
    world.wait(50)
    for turn in range(1, 30):  # Each quota is empty for a while, and never both at once.
        project, fields = streams[turn % 2]
        world.run(project, count=limit, lasts=random.randint(70, 100), **fields)
        world.wait(60)
    waits = 2 if "perUserLimit" in spec else 1  # Room in a quota is kept only once the allowance has some.
    assert world.released_at(large) <= world.pods[large].created_at + RESERVE_AFTER + 100 * waits


@settings(max_examples=15)
@given(MEMBERS, NODES, EVERYTHING)
def test_given_the_saved_status_a_restart_changes_no_decision(members, nodes, history):
    limits = {"budget": {"gpuHours": 3}, "timeouts": {"run": "15m"}}
    steady, restarted = (world_of(members, nodes, **limits) for _ in range(2))
    for event in history:
        restarted.restart()
        apply(steady, *event)
        apply(restarted, *event)
        assert [entry[1:] for entry in restarted.log] == [entry[1:] for entry in steady.log]


@settings(max_examples=10)
@given(MEMBERS, histories(groups=True))
def test_nothing_is_evicted_sooner_by_looking_every_few_seconds_than_when_it_is_due(members, history):
    lazy, eager = (world_of(members, timeouts={"run": "10m"}) for _ in range(2))
    for world, tick in ((lazy, 1000), (eager, 3)):
        for event in history:
            apply(world, *event) if event[0] != "wait" else None
        world.wait(RESERVE_AFTER - len(history), tick)
    assert [(round(at), *rest) for at, *rest in lazy.log] == [(round(at), *rest) for at, *rest in eager.log]


@settings(max_examples=15)
@given(MEMBERS, NODES, histories(groups=True, others=("unevictable", "protect")))
def test_nothing_is_kept_of_a_pool_and_its_pods_once_they_are_gone(members, nodes, history):
    world = world_of(members, nodes, budget={"gpuHours": 3}, timeouts={"run": "15m"})
    for event in history:
        apply(world, *event)
    world.delete(*list(world.pods))
    world.wait(60)
    for name in list(world.quotas):
        world.delete_quota(name)
    for name in world.nodes:
        world.queue.set_node(name, None)
    assert items_in(world.queue) == {}


LIMITS = st.integers(0, 10)
OTHER_QUOTA = st.fixed_dictionaries(
    {"limit": LIMITS, "match": st.sampled_from([{}, {}, {"project": "a"}, {"project": "d"}, {"domain": "x"}])},
    optional={"perUserLimit": LIMITS, "order": ORDERS, "budget": st.just({"gpuHours": 1})},
)


@EXAMPLES
@given(
    MEMBERS, st.booleans(), st.lists(OTHER_QUOTA, min_size=4, max_size=8), histories(groups=True, others=["edit"] * 3)
)
def test_no_pod_that_fits_is_left_waiting_however_quotas_overlap_and_change(members, pooled, others, history):
    world = world_of(members, reclaim=False) if pooled else World([1000])
    for name, spec in zip("xyz", others, strict=False):
        world.quota(name, **spec)
    for kind, project, gpus, pick in history:
        if kind == "edit":
            world.quota("xyz"[pick % 3], **others[pick % len(others)])
        elif kind == "add":
            world.add(project, gpus, user="uv"[pick % 2], domain="xy"[pick // 2 % 2])
        apply(world, kind if kind != "add" else "none", project, gpus, pick)
        assert [name for name in world.gated() if world.explain().verdict(name).fits] == []
