"""Random histories, judged by a plain recount of the pods that shares no code with the queue."""

import copy
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from gpuledger.model import names
from gpuledger.model.values import rfc3339, seconds
from tests.queue.world import RESERVE_AFTER, World
from tests.support.leaks import items_in

PROJECTS = st.sampled_from(["p", "q"])
LIMITS = st.integers(0, 6)
SELECTORS = [
    {"matchLabels": {"tier": "x"}},
    {"matchExpressions": [{"key": "tier", "operator": "Exists"}]},
    {"matchExpressions": [{"key": "tier", "operator": "In", "values": ["x", "y"]}]},
]
MATCHES = st.sampled_from(
    [
        {},
        {},
        {"project": "p"},
        {"project": "q"},
        *({"selector": each} for each in SELECTORS),
        {"project": "p", "namespaces": ["team", "other"], "selector": SELECTORS[0]},
    ]
)


def histories(groups):
    pods = st.fixed_dictionaries(
        {
            "gpus": st.sampled_from([1, 1, 1, 2, 3, 4]),
            "project": PROJECTS,
            "user": st.sampled_from(["a", "b", None]),
            "priority": st.sampled_from([0, 0, 0, 5]),
            "labels": st.sampled_from([{}, {"tier": "x"}]),
            "group": st.sampled_from(groups),
        }
    )
    quotas = st.fixed_dictionaries(
        {"name": st.sampled_from("xyz"), "limit": LIMITS, "match": MATCHES},
        optional={"perUserLimit": LIMITS, "perProjectLimit": LIMITS, "mode": st.just("Observe")},
    )
    set_quota, add, pick = st.tuples(st.just("quota"), quotas), st.tuples(st.just("add"), pods), st.integers(0, 50)
    others = (
        st.tuples(st.sampled_from(["finish", "delete"]), pick),
        st.tuples(st.just("wait"), st.sampled_from([RESERVE_AFTER, 2 * RESERVE_AFTER])),
        st.tuples(st.just("delete_quota"), st.sampled_from("xyz")),
    )
    weighted = st.sampled_from([add] * 8 + [others[0]] * 4 + [others[1]] * 2 + [set_quota, others[2]])
    steps = st.lists(weighted.flatmap(lambda step: step), min_size=15, max_size=60)
    return st.tuples(st.lists(set_quota, min_size=1, max_size=3), steps).map(lambda parts: parts[0] + parts[1])


SINGLES = histories([None])
WITH_GROUPS = histories([None, None, ("g", 2), ("h", 3)])


def apply(world, kind, value):
    live = [name for name in world.bodies if kind == "delete" or name in running(world)]
    if kind == "add":
        world.create(f"pod-{world.now}", **value)
    elif kind == "quota":
        world.quota(**value)
    elif kind == "delete_quota":
        world.delete_quota(value)
    elif kind == "wait":
        world.now += value
    elif live:
        getattr(world, kind)(live[value % len(live)])


def held(world):
    return [name for name, pod in world.bodies.items() if pod["spec"]["schedulingGates"]]


def running(world):
    return [
        n
        for n, pod in world.bodies.items()
        if not pod["spec"]["schedulingGates"] and pod["status"]["phase"] == "Pending"
    ]


def gpus(world, name):
    return int(world.bodies[name]["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"])


def limits(world, name):
    labels, found = world.bodies[name]["metadata"]["labels"], {}
    for quota, body in world.quotas.items():
        spec, match = body["spec"], body["spec"]["match"]
        # A pod stays charged to a quota whose selector it matched on release.
        charged = f'"{quota}"' in world.bodies[name]["metadata"]["annotations"].get(names.CHARGE, "")
        selected = "selector" not in match or "tier" in labels or charged
        if spec.get("mode") != "Observe" and selected and match.get("project") in (None, labels[names.PROJECT]):
            holders = {"limit": None, "perUserLimit": labels.get(names.USER), "perProjectLimit": labels[names.PROJECT]}
            found |= {(quota, field, holder): spec[field] for field, holder in holders.items() if field in spec}
    return found


def lacking(world, name, more):
    """The limits that `more` GPUs for this pod would pass."""
    used = Counter()
    for other in running(world):
        used.update(dict.fromkeys(limits(world, other), gpus(world, other)))
    return {account for account, limit in limits(world, name).items() if used[account] + more > limit}


def first_that_may_start(world):
    def created(name):
        return seconds(world.bodies[name]["metadata"]["creationTimestamp"])

    kept = set()
    for name in sorted(held(world), key=lambda name: (-world.bodies[name]["spec"]["priority"], created(name))):
        short = lacking(world, name, gpus(world, name))
        if not short and not kept & limits(world, name).keys():
            return name
        can_ever_fit = all(gpus(world, name) <= limit for limit in limits(world, name).values())
        if can_ever_fit and world.now - created(name) >= RESERVE_AFTER and gpus(world, name) > 1:
            kept |= {account for account in short if account[1] != "limit"} or short
    return None


@settings(max_examples=150)
@given(SINGLES)
def test_releases_come_in_order_and_nothing_that_may_start_is_left_waiting(history):
    world = World()
    for step in history:
        apply(world, *step)
        while (expected := first_that_may_start(world)) is not None:
            assert world.step() == expected
        assert world.step() is None


@settings(max_examples=150)
@given(WITH_GROUPS)
def test_no_limit_is_passed_each_waiting_pod_has_a_reason_and_all_that_can_fit_start_in_the_end(history):
    world = World()
    for step in history:
        apply(world, *step)
        while name := world.step():
            assert not lacking(world, name, 0)
        assert all(world.message(name) for name in held(world))
    while running(world):
        world.finish(running(world)[0])
        world.settle()

    def group_of(name):
        return world.bodies[name]["metadata"]["labels"].get(names.GROUP, name)

    def too_large(name):
        size = int(world.bodies[name]["metadata"]["labels"].get(names.GROUP_SIZE, 1))
        return lacking(world, name, size * gpus(world, name))

    assert {group_of(name) for name in held(world)} == {group_of(name) for name in held(world) if too_large(name)}


@settings(max_examples=20)
@given(st.integers(2, 8), st.lists(st.integers(0, 50), min_size=30, max_size=30))
def test_a_stream_of_small_pods_cannot_starve_a_large_one(limit, picks):
    world = World()
    world.quota("cap", limit)
    for index in range(limit):
        world.create(f"first-{index}")
    world.create("large", limit)
    world.settle()
    for index, pick in enumerate(picks):
        world.now += RESERVE_AFTER // 10
        world.create(f"small-{index}")
        apply(world, "finish", pick)
        world.settle()
    assert "large" not in held(world)


@settings(max_examples=40)
@given(WITH_GROUPS)
def test_a_restart_changes_no_decision(history):
    steady, restarted = World(), World()
    for step in history:
        apply(steady, *step)
        apply(restarted, *copy.deepcopy(step))
        restarted.restart()
        assert steady.settle() == restarted.settle()
        assert [steady.standing(name) for name in steady.quotas] == [restarted.standing(n) for n in steady.quotas]


@settings(max_examples=40)
@given(WITH_GROUPS, st.lists(st.integers(0, 50), max_size=5))
def test_nothing_is_kept_in_any_index_of_pods_and_quotas_that_are_gone(history, terminating):
    world = World()
    for step in history:
        apply(world, *step)
        world.settle()
    for pick in terminating if running(world) else ():
        name, deadline = running(world)[pick % len(running(world))], rfc3339(world.now + 30)
        world.edit(name, spec={"nodeName": "n"}, metadata={"deletionTimestamp": deadline})
    assert items_in(world.queue) or not (world.quotas or running(world))
    for name in list(world.quotas):
        world.delete_quota(name)
    for name in list(world.bodies):
        world.delete(name)
    assert items_in(world.queue) == {}
