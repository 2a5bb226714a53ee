"""Pods that accept several GPU models, or name none."""

import pytest

from gpuledger.model.pods.constraints import read_constraints
from gpuledger.model.pods.controllers import Controller
from gpuledger.model.pods.footprint import Footprint
from tests.queue.world import A100, GRACE, H100, PRODUCT, RESERVE_AFTER, World, accepting

AFTER, HOUR = 600, 3600


def two_models(h100=8, a100=8, **spec):
    world = World()
    world.fleet(1, "p5.48xlarge", "h")
    world.fleet(1, "p4d.24xlarge", "a")
    world.quota("h100", h100, match={"gpuModel": "H100"}, **spec)
    world.quota("a100", a100, match={"gpuModel": "A100"}, **spec)
    return world


EITHER = {"affinity": accepting(H100, A100)}


@pytest.mark.parametrize("wish", [EITHER, {}])
@pytest.mark.parametrize(("full", "free"), ["ha", "ah"])
def test_a_pod_needs_room_under_one_model_and_is_pinned_to_it(wish, full, free):
    world = two_models()
    world.hold("other", f"{full}0", 8)
    for name in "pq":
        world.create(name, 8, **wish)
    assert world.settle() == ["p"] and world.node_of("p") == f"{free}0"
    labels = {name: node.machine.node_labels for name, node in world.nodes.items()}
    assert [name for name in labels if all(rule.holds(labels[name]) for rule in world.pins["p"])] == [f"{free}0"]
    assert [(world.standing(name).used, world.standing(name).queued_pods) for name in ("h100", "a100")] == [(8, 1)] * 2


def test_a_pod_that_names_no_model_is_held_by_a_limit_of_0_until_another_model_comes():
    world = World()
    world.fleet(1, "p5.48xlarge", "h")
    world.quota("h100", 0, match={"gpuModel": "H100"})
    world.create("any", 2)
    world.fleet(1, "g4dn.xlarge", "small")
    assert world.settle() == []
    world.fleet(1, "g4dn.12xlarge", "t")
    assert world.settle() == ["any"] and world.node_of("any") == "t0"


def test_a_pod_takes_its_guarantee_first_and_else_its_preference():
    world = two_models()
    prefers_h100 = {
        "weight": 9,
        "preference": {"matchExpressions": [{"key": PRODUCT, "operator": "In", "values": [H100]}]},
    }
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [prefers_h100]}}
    world.quota("b", 8, match={"project": "b", "gpuModel": "A100"}, pool="a100", guaranteed=1)
    for name in "pq":
        world.create(name, project="b", affinity=affinity)
    world.settle()
    assert (world.node_of("p"), world.node_of("q")) == ("a0", "h0")


def test_a_full_fixed_pool_overflows_to_an_autoscaled_one_at_zero():
    world = World()
    world.fleet(1, "p5.48xlarge", "h")
    world.quota("h100", 8, match={"gpuModel": "H100"})
    world.quota("a100", 8, match={"gpuModel": "A100"})
    for name in "pqr":
        world.create(name, 8, **EITHER)
    assert world.settle() == ["p", "q"]
    assert (world.node_of("p"), world.pods["q"].charge.model) == ("h0", "A100")


@pytest.mark.parametrize("other", ["NVIDIA-H200", "Tesla-T4"])
def test_a_pod_is_not_sent_to_a_model_that_could_never_take_it(other):
    world = two_models()
    world.fleet(8, "g4dn.xlarge", "t")
    world.quota("t4", 8, match={"gpuModel": "T4"})
    holder = world.hold("other", "h0", 8)
    world.create("pod", 8, affinity=accepting(H100, other))
    assert world.settle() == []
    world.delete(holder)
    assert world.settle() == ["pod"]


def test_a_guarantee_is_not_given_up_for_full_nodes_that_no_quota_describes():
    world = two_models(reclaim={"after": "10m"})
    world.delete_quota("a100")
    world.quota("b", 8, match={"project": "b"}, pool="h100", guaranteed=8)
    borrower, _ = (world.hold("a", node, 8) for node in ("h0", "a0"))
    world.create("guaranteed", 8, project="b")
    world.create("other", 8, project="c")
    assert world.settle() == ["other"]
    world.wait(HOUR)
    assert (world.evicted(), world.node_of("guaranteed")) == ([borrower], "h0")


def test_a_group_gets_one_model():
    world = two_models()
    world.hold("other", "h0", 2)
    first = world.hold("other", "a0", 2)
    for name in "pq":
        world.create(name, 4, group=("g", 2), **EITHER)
    assert world.settle() == []
    world.delete(first)
    assert world.step() == "p"
    world.restart()
    assert world.settle() == ["q"] and world.node_of("p") == world.node_of("q") == "a0"


@pytest.mark.parametrize(("lent", "evictions"), [("a", 0), ("ah", 1)])
def test_a_pod_with_a_choice_evicts_last_and_under_only_one_model(lent, evictions):
    world = two_models(reclaim={"after": "10m"})
    for model in ("A100", "H100"):
        world.quota(f"b-{model}", 8, match={"project": "b", "gpuModel": model}, pool=model.lower(), guaranteed=8)
    for node in lent:
        world.hold("a", f"{node}0", 8)
    world.create("pod", 8, project="b", **EITHER)
    world.wait(HOUR)
    assert len(world.evicted()) == evictions and world.node_of("pod")


def test_a_pod_that_has_evicted_under_one_model_takes_no_kept_node_of_another():
    world = two_models(reclaim={"after": "10m"})
    for model, guaranteed in (("A100", 0), ("H100", 8)):
        match = {"project": "b", "gpuModel": model}
        world.quota(f"b-{model}", 8, match=match, pool=model.lower(), guaranteed=guaranteed)
    for project, node, gpus in (("a", "h0", 8), ("b", "a0", 4)):
        world.hold(project, node, gpus)
    world.create("keeper", 8, project="c", affinity=accepting(A100))
    world.wait(AFTER)
    world.create("pod", 2, project="b", **EITHER)
    world.wait(AFTER)
    assert world.evicted() and world.reason("pod")
    world.wait(GRACE)
    assert world.node_of("pod") == "h0"


def test_a_pod_that_names_no_model_is_kept_off_a_node_that_was_reclaimed_for_another():
    world = two_models(a100=0, reclaim={"after": "10m"})
    world.quota("b", 8, match={"project": "b"}, pool="h100", guaranteed=8)
    first, _ = (world.hold("a", "h0", 4) for _ in range(2))
    world.create("any", project="c")
    world.create("guaranteed", 8, project="b")
    world.wait(AFTER)
    world.delete(first)
    world.wait(GRACE)
    assert (world.node_of("guaranteed"), world.gated()) == ("h0", ["any"])


def test_a_group_gets_a_model_that_all_its_members_accept():
    world = two_models(h100=8)
    holder = world.hold("other", "h0", 4)
    world.create("launcher", group=("g", 2))
    world.create("trainer", 4, group=("g", 2), nodeSelector={PRODUCT: H100})
    assert world.settle() == []
    world.delete(holder)
    assert world.settle() == ["launcher", "trainer"] and world.node_of("launcher") == "h0"


def test_a_group_that_started_before_the_quotas_on_models_goes_on_where_it_is():
    world = World()
    world.fleet(1, "p5.48xlarge", "h")
    world.quota("all", 99)
    world.create("p", group=("g", 2))
    world.settle()
    world.fleet(1, "p4d.24xlarge", "a")
    for model in ("A100", "H100"):
        world.quota(model, 8, match={"gpuModel": model})
    world.create("q", group=("g", 2))
    assert world.settle() == ["q"] and world.node_of("q") == "h0"


def test_a_ban_on_one_model_does_not_keep_a_cluster_at_zero():
    world = World()
    world.quota("h100", 0, match={"gpuModel": "H100"})
    world.create("any")
    world.create("h100", nodeSelector={PRODUCT: H100})
    assert world.settle() == ["any"]


def test_the_node_that_is_kept_does_not_depend_on_what_changed_last():
    world = two_models()
    for node in world.nodes:
        world.hold("other", node)
    world.create("large", 8, **EITHER)
    world.wait(HOUR)
    for model in ("H100", "A100"):
        for limit in (0, 8):
            world.quota(model.lower(), limit, match={"gpuModel": model})
        assert "a0 is kept for it" in world.explain().node_note("large")


@pytest.mark.parametrize(("preferred", "other"), [(H100, A100), (A100, H100)])
def test_of_two_pools_that_rank_a_pod_alike_that_of_its_preferred_model_keeps_a_node(preferred, other):
    world = two_models()
    for model, node in (("A100", "a0"), ("H100", "h0")):
        world.quota(f"b-{model}", 8, match={"project": "b", "gpuModel": model}, pool=model.lower())
        world.hold("a", node, 4)
    wish = {
        "weight": 1,
        "preference": {"matchExpressions": [{"key": PRODUCT, "operator": "In", "values": [preferred]}]},
    }
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [wish]}}
    world.create("large", 8, project="c", affinity=affinity)
    world.wait(AFTER)
    for product in (preferred, other):
        world.create(product, project="d", affinity=accepting(product))
    assert world.settle() == [other]


def one_pool_over_two_models():
    world = two_models()
    world.quota("main", 16, reclaim={"after": "10m"})
    world.team("a", 0, 16)
    world.team("b", 8)
    return world


def asking_for(*products, **fields):
    constraints = read_constraints({"affinity": accepting(*products)})
    return {"footprint": Footprint((), constraints, **fields), "gpu_models": constraints.models()}


@pytest.mark.parametrize(("gpus", "has_whole_gpus"), [(1, True), (4, True), (1, False)])
def test_quotas_that_only_describe_the_models_do_not_put_a_borrowers_backlog_before_a_guarantee(gpus, has_whole_gpus):
    world = one_pool_over_two_models()
    world.run("a", count=40, **asking_for(H100, has_whole_gpus=has_whole_gpus))
    world.wait(AFTER)
    (guaranteed,), due = world.run("b", gpus, **asking_for(H100)), world.now + AFTER + GRACE
    world.wait(HOUR)
    assert (world.released_at(guaranteed), len(world.evicted())) == (due, gpus)


def test_a_claim_that_waits_for_a_full_model_does_not_use_up_its_teams_turn():
    world = one_pool_over_two_models()
    world.run("a", count=9, **asking_for(H100, has_whole_gpus=False))
    assert world.released_at(*world.run("a", **asking_for(A100)))


@pytest.mark.parametrize("model", ["H100", "A100"])
@pytest.mark.parametrize("fields", [{}, {"kind": "service", "controller": Controller("Deployment", "d")}])
def test_in_one_pool_over_two_models_a_pod_gets_the_one_that_it_prefers(model, fields):
    world = one_pool_over_two_models()
    pods = world.run("a", count=4, **asking_for(H100, A100, preferred_models=(model,)), **fields)
    assert [world.pods[each].charge.model for each in pods] == [model] * 4


def test_under_fair_share_a_pod_may_keep_room_for_two_models_at_once():
    world = World()
    world.quota("team", 4, match={"project": "a"}, order="FairShare")
    for model in ("H100", "A100"):
        world.quota(model.lower(), 4, match={"project": "a", "gpuModel": model})
    world.run("a", **asking_for(H100))
    world.run("a", 4, **asking_for(H100, A100))
    world.wait(RESERVE_AFTER)
    assert world.reason(*world.run("a", **asking_for(A100))) == "reserved"
