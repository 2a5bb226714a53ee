"""Random histories of two departments on nodes of two models, judged by a plain recount of the pods."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuledger.model.pods.constraints import read_constraints
from gpuledger.model.pods.footprint import Footprint
from gpuledger.queue import Evict, Release, scheduler, skipping
from gpuledger.queue.lanes import lane
from tests.queue.world import A100, GRACE, H100, RESERVE_AFTER, World, accepting
from tests.support.leaks import items_in

AFTER, POOL = 120, 16
DEPARTMENTS = {"d1": "ab", "d2": "cd"}
PROJECTS = "abcde"
"""`e` is in no department."""
EXAMPLES = settings(max_examples=25)

TEAM = st.fixed_dictionaries(
    {"guaranteed": st.integers(0, 4), "limit": st.sampled_from([POOL, POOL, 6])},
    optional={"order": st.sampled_from(["Priority", "FairShare"]), "lendingLimit": st.integers(0, 2)},
)
COMPANY = st.fixed_dictionaries(
    {
        "teams": st.fixed_dictionaries(dict.fromkeys("abcd", TEAM)),
        "limits": st.tuples(*[st.sampled_from([POOL, 10, 8])] * 2),
        "nodes": st.sampled_from([(8, 8), (4, 4, 4, 4), (8, 4, 4)]),
    }
)
POD_IN_A_DOMAIN = st.tuples(*map(st.sampled_from, (PROJECTS, (2, 3, 4), "uvw", ("x", "x", "y", None))))


def histories(*others, sizes=(1, 1, 1, 2, 4)):
    kinds = ["add"] * 7 + ["group"] * 2 + ["end"] * 3 + ["wait"] * 3 + list(others)
    event = st.tuples(st.sampled_from(kinds), st.sampled_from(PROJECTS), st.sampled_from(sizes), st.integers(0, 59))
    return st.lists(event, min_size=15, max_size=35)


def world_of(company, *, models=False, **rules):
    """With `models`, every other node is an H100 with a quota of its own, outside the pool."""
    world = World(company["nodes"])
    world.quota("main", POOL, **rules)
    for (department, teams), limit in zip(DEPARTMENTS.items(), company["limits"], strict=True):
        world.quota(department, limit, pool="main", guaranteed=8)
        for team in teams:
            world.team(team, pool=department, **company["teams"][team])
    for index, gpus in list(enumerate(company["nodes"]))[::2] if models else ():
        world.node(f"n{index}", "p5.48xlarge", gpus=gpus, labels={"name": f"n{index}"})
        world.quota("h100", 6, match={"gpuModel": "H100"})
    return world


def apply(world, kind, project, gpus, pick):
    products = ((), (), (H100,), (A100,), (H100, A100))[pick % 5] if "h100" in world.quotas else ()
    constraints = read_constraints({"affinity": accepting(*products)} if products else {})
    footprint = Footprint((("cpu", 60_000 if pick % 7 == 0 else 1000),), constraints)
    fields = {"priority": 5 * (pick % 4 == 0), "footprint": footprint, "gpu_models": constraints.models()}
    fields["user"] = f"user-{pick % 3}"
    node = sorted(world.nodes)[pick % len(world.nodes)]
    if kind == "add":
        world.add(project, gpus, **fields)
    elif kind == "group":
        for _ in range(2):
            world.add(project, min(gpus, 2), group=(f"{project}-{world.now}", 2), **fields)
    elif kind == "wait":
        world.wait((10, AFTER, RESERVE_AFTER)[pick % 3])
    elif kind == "end" and (running := world.running()):
        unit = world.pods[running[pick % len(running)]]
        world.delete(
            *[name for name in running if name == unit.id or (unit.group and world.pods[name].group == unit.group)]
        )
    elif kind == "cordon":
        world.cordon(node, bool(pick % 3))
    elif kind == "service":
        world.occupy(node, 10 * (pick % 6), is_lasting=True)
    elif kind == "restart":
        world.restart()
    world.wait(1)


def used_by(world, projects):
    return sum(world.used(project) for project in projects)


@EXAMPLES
@given(COMPANY, histories("cordon", "restart"))
def test_no_limit_at_any_level_is_passed_and_what_waits_has_a_true_reason(company, history):
    world = world_of(company, models=True, nodes="Fixed", reclaim={"after": f"{AFTER}s"}, preempt={"after": "1m"})
    for event in history:
        apply(world, *event)
        for name, projects in {"main": PROJECTS, **DEPARTMENTS, **{team: team for team in "abcd"}}.items():
            assert used_by(world, projects) <= world.quotas[name]["spec"]["limit"]
        running = [world.pods[name] for name in world.running()]
        assert all(pod.node_name for pod in running)
        assert sum(pod.gpus for pod in running if world.nodes[pod.node_name].machine.gpu_model == "H100") <= 6
        explainer = world.explain()
        for pod in map(world.pods.get, world.gated()):
            waits = explainer.verdict(pod.id).waits
            assert waits and explainer.message(pod.id, waits[0])
            assert explainer.node_note(pod.id) or not waits[0].on_nodes
            assert not (pod.group and any(each.group == pod.group for each in running))
            if {wait.reason for wait in waits} == {"no-node"} and not pod.group:
                assert not any(world.can_take(node, pod) for node in world.nodes)
        assert len(explainer.line_up()) == len(world.gated()) and explainer.standings()


@EXAMPLES
@given(COMPANY, st.booleans(), st.sampled_from([(4, 1), (4, 2), (4, 4), (0, 4)]), histories(), histories())
def test_a_guarantee_at_any_level_is_met_in_time(company, models, sizes, before, after):
    """With no guarantee of its own, the team has its department's, in which nobody else runs."""
    (guaranteed, gpus), teams = sizes, company["teams"]
    teams = teams | {"a": {"guaranteed": guaranteed, "limit": 4}, "b": teams["b"] | {"lendingLimit": 4}}
    world = world_of(company | {"teams": teams, "nodes": (4, 4, 4, 4)}, models=models, reclaim={"after": f"{AFTER}s"})
    for model in ("H100", "A100") if models else ():
        world.quota(model.lower(), 8, match={"gpuModel": model})
    for team in "cd":  # Their guaranteed pods could otherwise stand on every node.
        world.team(team, pool="d2")
    world.quota("d2", POOL, pool="main")
    quiet = "a" if guaranteed else "ab"
    for event in before:
        apply(world, *event) if event[1] not in quiet and not (event[1] == "b" and gpus > 1) else None
    (pod,), due = world.run("a", gpus), world.now + AFTER + GRACE
    for event in after:
        apply(world, *event) if event[1] not in "ab" else None
    world.wait(AFTER + GRACE)
    assert world.released_at(pod) <= due


@EXAMPLES
@given(COMPANY, st.booleans(), histories())
def test_nothing_is_evicted_in_a_cycle_though_every_victim_comes_back(company, models, history):
    world = world_of(company, models=models, reclaim={"after": f"{AFTER}s"}, preempt={"after": "1m"})
    world.retries = True
    for event in history:
        apply(world, *event)
    world.wait(15 * (AFTER + GRACE))
    so_far = world.evicted()
    world.wait(15 * (AFTER + GRACE))
    assert world.evicted() == so_far


@EXAMPLES
@given(COMPANY, st.booleans(), histories())
def test_no_eviction_starts_nobody(company, models, history):
    world = world_of(company, models=models)
    for event in history:
        apply(world, *event)
    world.quota("main", POOL, reclaim={"after": f"{AFTER}s"}, preempt={"after": "1m"})
    actions = []
    world.before_action = actions.append
    world.wait(15 * (AFTER + GRACE))
    for index, action in enumerate(actions):
        assert not isinstance(action, Evict) or any(isinstance(later, Release) for later in actions[index:])


@EXAMPLES
@given(COMPANY, histories())
def test_priority_never_costs_another_team_a_gpu(company, history):
    world = world_of(company)
    for event in history:
        apply(world, *event)
    world.wait(RESERVE_AFTER)
    before = Counter({project: world.used(project) for project in PROJECTS})

    def check(action):
        if isinstance(action, Evict):
            heir = world.pods[action.eviction.for_pod]
            assert all(each.project == heir.project and each.priority < heir.priority for each in action.requests)

    world.before_action = check
    world.quota("main", POOL, preempt={"after": "1m"})
    world.wait(10 * (AFTER + GRACE))
    assert all(world.used(project) >= before[project] for project in PROJECTS if not world.evicted(project))


@EXAMPLES
@given(COMPANY, st.booleans(), histories("cordon"))
def test_the_order_that_is_kept_between_decisions_is_that_of_a_new_leader(company, models, history):
    steady, restarted = (world_of(company, models=models) for _ in range(2))
    for event in history:
        restarted.restart()
        for world in (steady, restarted):
            apply(world, *event)
        assert steady.log == restarted.log


@EXAMPLES
@given(COMPANY, st.booleans(), st.sampled_from(["FirstCome", "Priority", "FairShare"]), histories("cordon", "service"))
def test_the_lanes_that_a_step_leaves_out_change_no_decision(company, in_pool, order, history):
    def log():
        world = world_of(company, nodes="Fixed")
        for team, spec in company["teams"].items():
            share = {"pool": "main", "guaranteed": spec["guaranteed"]} if in_pool else {}
            world.quota(team, 6, match={"project": team}, order=order, **share)
        for department in DEPARTMENTS:
            world.delete_quota(department)
        for event in history:
            apply(world, *event)
        return world.log, world.nominees

    with_short_cuts = log()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scheduler, "skip_until_room_changes", lambda *_: None)
        for module in (scheduler, skipping):
            patch.setattr(module, "accounts_closed_to", lambda *_: ())
        if order != "FairShare":  # There, the first of each size keeps a node, whatever its CPUs.
            patch.setattr(lane, "without_amounts", lambda want: want)
        assert log() == with_short_cuts


@settings(max_examples=60)
@given(COMPANY, st.booleans(), st.lists(POD_IN_A_DOMAIN, min_size=12, max_size=24))
def test_whatever_the_orders_and_overlaps_every_pod_starts_in_the_end(company, models, pods):
    world = world_of(company, models=models, order="FairShare")
    for domain in "xy":
        world.quota(domain, 4, match={"domain": domain})
    for project, gpus, user, domain in pods:
        world.run(project, gpus, user=user, domain=domain, lasts=2 * RESERVE_AFTER)
        world.wait(10)
    world.wait(len(pods) * 2 * RESERVE_AFTER)
    assert not world.pods


@settings(max_examples=10)
@given(COMPANY, histories("cordon"))
def test_a_fork_decides_the_same_and_nothing_is_kept_once_all_is_gone(company, history):
    world = world_of(company, models=True, reclaim={"after": f"{AFTER}s"})
    world.occupy("n0", 10)
    for event in history:
        apply(world, *event)
    world.delete(*world.running()[:2])
    fork, actions = world.queue.fork(), []
    world.before_action = actions.append
    world.step()
    assert fork.step(world.now) == (actions[0] if actions else None)
    world.delete(*list(world.pods))
    world.wait(60)
    world.queue.set_occupant("on-n0", None)
    for name in list(world.quotas):
        world.delete_quota(name)
    for name in world.nodes:
        world.queue.set_node(name, None)
    assert items_in(world.queue) == {}
