"""Releases onto nodes, judged by the real scheduler."""

from random import Random

import pytest

from gpuledger.kube.api import NODES, pod_path
from gpuledger.model import names
from tests.queue.world import A100, H100, PRODUCT, accepting
from tests.support.autoscaler import autoscaler, is_unschedulable
from tests.support.builders import group, node, pod, quota
from tests.support.ledger import query
from tests.support.pools import AT_ONCE, change, condition, evictions_on_record, leaving, let_victims_exit, run
from tests.support.queue import gpuledger, wait_queued, wait_status
from tests.support.waiting import eventually

ZONE = "topology.kubernetes.io/zone"
TYPES = ("p4d.24xlarge", "p5.48xlarge", "g5.12xlarge", "g4dn.12xlarge")
SPOT = {"key": "spot", "value": "true", "effect": "NoSchedule"}


@pytest.fixture(scope="module", autouse=True)
def _operator(module_may_evict, module_cluster, module_database_url):
    module_cluster.start_operator("--reserve-after=1h", database_url=module_database_url)


def asking(name, gpus, cpus, memory_gib=1, **options):
    resources = {"requests": {"cpu": str(cpus), "memory": f"{memory_gib}Gi"}, "limits": {"nvidia.com/gpu": str(gpus)}}
    return pod(name, container={"resources": resources}, **options)


def node_of(cluster, name):
    return cluster.wait_bound(name)["spec"]["nodeName"]


def busy_node(dice, index):
    """A node, and the pods that are on it already."""
    body = node(
        name := f"n{index}", dice.choice(TYPES), zone=f"us-east-1{dice.choice('abc')}", taints=[SPOT] * (index % 7 == 0)
    )
    body["spec"]["unschedulable"] = index % 11 == 0
    gpus, cpus = (int(body["status"]["allocatable"][each]) for each in ("nvidia.com/gpu", "cpu"))
    yield body
    yield asking(f"on-{name}", gpus - dice.choice([0, 0, 0, 1, 2, 4]), 2, nodeName=name)
    if index % 3 == 0:
        yield asking(f"cpu-{name}", 0, cpus - dice.choice([3, 10]), nodeName=name)


def random_pod(dice, name):
    wishes = [
        {},
        {"nodeSelector": {ZONE: "us-east-1a"}},
        {"nodeSelector": {PRODUCT: H100}},
        {"affinity": accepting(H100, A100)},
        {"tolerations": [SPOT]},
        {"tolerations": [{"operator": "Exists"}]},
    ]
    return asking(
        name, dice.choice([1, 1, 2, 4, 8]), dice.choice([1, 6, 60]), dice.choice([1, 1, 400]), **dice.choice(wishes)
    )


def test_among_100_mixed_nodes_what_is_released_is_bound_and_what_is_held_would_not_be(cluster):
    dice, pods = Random(1), [f"p{index}" for index in range(80)]
    cluster.create(*(body for index in range(100) for body in busy_node(dice, index)))
    cluster.create(quota("all", 10_000, nodes="Fixed"), quota("h100", 10_000, match={"gpuModel": "H100"}))
    wait_status(cluster, "all", nodes="Fixed")
    cluster.create(*(random_pod(dice, name) for name in pods))

    def settled():
        bodies = [body for name, body in cluster.pods().items() if name in pods]
        assert not any(map(is_unschedulable, bodies))
        assert all("nodeName" in body["spec"] or "fixed nodes" in body["status"].get("message", "") for body in bodies)
        return cluster.held()

    held = eventually(settled)
    assert 20 < len(held) < 60
    gpuledger(cluster, "release", "--all")
    eventually(lambda: {name for name, body in cluster.pods().items() if is_unschedulable(body)}, held)
    assert not any("nodeName" in body["spec"] for name, body in cluster.pods().items() if name in held)


def test_small_pods_are_packed_so_that_large_ones_find_nodes(cluster):
    cluster.create(*(node(f"n{index}") for index in range(4)), quota("cap", 99))
    wait_status(cluster, "cap", nodes="Autoscaled")
    cluster.create(*(pod(f"small-{index}") for index in range(4)), *(pod(f"large-{index}", 8) for index in range(3)))
    assert len({node_of(cluster, f"small-{index}") for index in range(4)}) == 1
    assert len({node_of(cluster, f"large-{index}") for index in range(3)}) == 3


def test_a_group_waits_whole_for_nodes_in_one_zone(cluster, module_database_url):
    cluster.create(
        *(node(f"{zone}{index}", zone=f"us-east-1{zone}") for zone in "ab" for index in range(2)), quota("all", 32)
    )
    first = cluster.create(pod("on-b", nodeName="b0"), pod("on-a", nodeName="a0"))
    wait_status(cluster, "all", usedGpus=2)
    cluster.create(*(pod(name, 8, labels=group("g", 2), annotations={names.GROUP_TOPOLOGY: ZONE}) for name in "pq"))
    uid = wait_queued(cluster, "q", 'nodes with room for 16 GPUs for group "g"')["metadata"]["uid"]
    assert f"do not all find a node within one {ZONE}" in " ".join(
        gpuledger(cluster, "why", "q", "-n", cluster.namespace).split()
    )
    statement = "SELECT wait_reason FROM gpuledger.placements WHERE id = %s"
    eventually(lambda: query(module_database_url, statement, uid), [{"wait_reason": "no-node"}])
    cluster.remove(first)
    assert {node_of(cluster, name) for name in "pq"} == {"a0", "a1"}


@pytest.mark.parametrize("nodes", ["Fixed", "Autoscaled"])
def test_a_guarantee_frees_a_node_and_shrinks_with_a_drain(cluster, nodes):
    cluster.create(node("n0"), node("n1"), quota("main", 16, nodes=nodes))
    cluster.create(quota("b", 16, match={"project": "b"}, pool="main", guaranteed=16))
    wait_status(cluster, "b", guaranteedGpus=16)
    for name in ("n0", "n1"):
        run(cluster, pod(f"on-{name}", project="a", nodeSelector={"kubernetes.io/hostname": name}))
    cluster.create(pod("large", 8, project="b"))
    eventually(lambda: "/large" in condition(cluster, "b", "GuaranteeUnmet"))
    change(cluster, "main", reclaim=AT_ONCE)
    eventually(lambda: leaving(cluster), {"on-n1"})
    let_victims_exit(cluster)
    assert node_of(cluster, "large") == "n1" and not leaving(cluster)
    cluster.api.patch(f"{NODES}/n0", {"spec": {"unschedulable": True}})
    wait_status(cluster, "b", guaranteedGpus=8 if nodes == "Fixed" else 16)


def test_a_guarantee_is_reclaimed_beside_full_quotas_that_describe_the_models(cluster):
    cluster.create(node("n0", "p5.48xlarge"), node("n1"), quota("main", 16, reclaim=AT_ONCE))
    cluster.create(*(quota(model.lower(), 8, match={"gpuModel": model}) for model in ("H100", "A100")))
    cluster.create(quota("b", 16, match={"project": "b"}, pool="main", guaranteed=8))
    wait_status(cluster, "b", guaranteedGpus=8)
    for name in ("n0", "n1"):
        run(cluster, pod(f"on-{name}", 8, project="a", nodeSelector={"kubernetes.io/hostname": name}))
    cluster.create(pod("guaranteed", project="b", affinity=accepting(H100)))
    eventually(lambda: leaving(cluster), {"on-n0"})
    let_victims_exit(cluster)
    assert node_of(cluster, "guaranteed") == "n0"


def test_a_node_is_freed_only_where_the_pods_volume_is(cluster):
    cluster.create(node("n0", zone="us-east-1a"), node("n1", zone="us-east-1b"), quota("main", 16, reclaim=AT_ONCE))
    cluster.create(quota("b", 16, match={"project": "b"}, pool="main", guaranteed=16))
    wait_status(cluster, "b", guaranteedGpus=16)
    for name in ("n0", "n1"):
        run(cluster, pod(f"on-{name}", project="a", nodeSelector={"kubernetes.io/hostname": name}))
    in_zone_a = {
        "nodeSelectorTerms": [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["us-east-1a"]}]}]
    }
    both = {"accessModes": ["ReadWriteOnce"]}
    volume = both | {
        "capacity": {"storage": "1Gi"},
        "local": {"path": "/data"},
        "nodeAffinity": {"required": in_zone_a},
    }
    claim = both | {"resources": {"requests": {"storage": "1Gi"}}, "volumeName": cluster.namespace}
    cluster.api.create("/api/v1/persistentvolumes", {"metadata": {"name": cluster.namespace}, "spec": volume})
    cluster.api.create(
        f"/api/v1/namespaces/{cluster.namespace}/persistentvolumeclaims", {"metadata": {"name": "data"}, "spec": claim}
    )
    cluster.create(
        pod("large", 8, project="b", volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])
    )
    eventually(lambda: leaving(cluster), {"on-n0"})


def test_another_teams_priority_kills_no_holder_but_its_own_team_may_preempt(cluster, module_database_url):
    urgent = {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": "urgent"},
        "value": 1000,
    }
    cluster.create(urgent, node("n0"), quota("main", 99, nodes="Fixed"), quota("research", 99, pool="main"))
    cluster.create(
        *(quota(team, 99, match={"project": team}, pool="research", guaranteed=4, preempt=AT_ONCE) for team in "ab")
    )
    wait_status(cluster, "b", guaranteedGpus=4, tree="main/research/b")
    run(cluster, asking("holder", 4, 90, project="a"))
    cluster.create(asking("other-team", 1, 50, project="b", priorityClassName="urgent"))
    wait_queued(cluster, "other-team", "fixed nodes")
    assert not leaving(cluster)
    cluster.api.delete(pod_path(cluster.namespace, "other-team"))
    cluster.create(asking("own-team", 1, 50, project="a", priorityClassName="urgent"))
    eventually(lambda: leaving(cluster), {"holder"})
    let_victims_exit(cluster)
    assert node_of(cluster, "own-team") == "n0"
    eventually(lambda: evictions_on_record(cluster, module_database_url), [("holder", "Preempted")])
    change(cluster, "main", nodes="Autoscaled")
    wait_status(cluster, "main", nodes="Autoscaled")
    assert "PriorityClass urgent" in gpuledger(cluster, "doctor", "-o", "json", check=False)


def test_an_autoscaler_serves_from_zero_an_overflow_and_a_pod_under_a_wrong_guess(cluster):
    cluster.create(quota("a100", 8, match={"gpuModel": "A100"}), quota("h100", 16, match={"gpuModel": "H100"}))
    wait_status(cluster, "h100", nodes="Autoscaled")
    with autoscaler(cluster, "p4d.24xlarge", "p5.48xlarge") as added:
        cluster.create(pod("from-zero", 7, nodeSelector={PRODUCT: A100}))
        assert node_of(cluster, "from-zero") == "for-from-zero"
        wait_status(cluster, "a100", nodes="Fixed")
        cluster.create(pod("overflow", 8, affinity=accepting(A100, H100)))
        assert node_of(cluster, "overflow") == "for-overflow"
        cluster.create(asking("service", 0, 90, nodeName="for-from-zero", restartPolicy="Always"))
        cluster.create(asking("crowded", 1, 50, nodeSelector={PRODUCT: A100}))
        assert node_of(cluster, "crowded") == "for-crowded"
    assert added == {"from-zero": "p4d.24xlarge", "overflow": "p5.48xlarge", "crowded": "p4d.24xlarge"}


def test_a_name_that_matches_nothing_and_a_cycle_are_conditions(cluster):
    cluster.create(quota("typo", 0, match={"project": "vison"}), quota("x", 1, pool="y"), quota("y", 1, pool="x"))
    cluster.create(pod("a", project="vision"))
    eventually(
        lambda: condition(cluster, "typo", "MatchesNothing"),
        'No project "vison" has been seen. The nearest is "vision".',
    )
    eventually(lambda: "cycle" in condition(cluster, "x", "PoolMissing"))
    change(cluster, "typo", match={"project": "vision"})
    wait_status(cluster, "typo", seen=["project/vision"])
    assert not condition(cluster, "typo", "MatchesNothing")
