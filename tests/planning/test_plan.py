"""`gpuledger plan`: on a queue in memory, and beside what the real operator then does."""

import json
import random
import re

import pytest

from gpuledger.answers.live.cluster import LiveCluster
from gpuledger.errors import UserError
from gpuledger.model.engines import job
from gpuledger.model.gpus.resources import GpuResources
from gpuledger.model.nodes.node import read_node
from gpuledger.model.operator_settings import OperatorSettings
from gpuledger.model.quotas.quota import read_quota
from gpuledger.model.requests import request_of
from gpuledger.planning.plan import Change, plan_of
from gpuledger.queue import Queue
from tests.planning.workloads import pool
from tests.queue import test_company_properties as company
from tests.support.builders import node, pod, quota
from tests.support.waiting import consistently, eventually

BEGAN = 1_798_761_600  # 2027-01-01
RECLAIM = {"reclaim": {"after": "10m"}}
JOB = [{"apiVersion": "batch/v1", "kind": "Job", "name": "job", "uid": "job", "controller": True}]


def cluster_of(quotas, pods, nodes=2, **settings):
    """Nodes of 4 GPUs. The pods came in order an hour ago, and run if they could."""
    queue, read = Queue(), {}
    queue.advance(BEGAN)
    for number in range(1, nodes + 1):
        queue.set_node(f"n{number}", read_node(node(f"n{number}", gpus=4), GpuResources(())))
    for body in quotas:
        queue.set_quota(body["metadata"]["name"], read_quota(body))
    for at, body in enumerate(pods):
        uid = body["metadata"]["name"]
        body["metadata"] |= {"uid": uid, "namespace": "ns", "creationTimestamp": f"2027-01-01T00:00:{at:02}Z"}
        body["spec"] |= {
            "schedulingGates": [{"name": "gpuledger.io/quota"}],
            "tolerations": [{"operator": "Exists", "key": "nvidia.com/gpu"}],
        }
        read[uid] = OperatorSettings().reader().read(body)
        queue.put(request_of(read[uid]))
        while release := queue.step(BEGAN + at, evict=False):
            running = release.request._replace(node_name=release.charge.node, bound_at=BEGAN, started_at=BEGAN)
            queue.put(running if running.node_name else release.request._replace(unschedulable=True))
    queue.advance(BEGAN + 3600)
    return LiveCluster(queue, read, {}, **settings)


def planned(cluster, *bodies, **options):
    return plan_of(cluster, Change(list(map(read_quota, bodies)), **options))


def of_a_job(body):
    body["metadata"] |= {"ownerReferences": JOB, "labels": body["metadata"]["labels"] | {job.NAME: "job"}}
    return body


def pods_in(rows):
    return [row.pod for row in rows]


@pytest.fixture
def full():
    """Team a has both nodes within its guarantee, and b waits."""
    pods = [pod("a-1", 4, project="a"), of_a_job(pod("a-2", 4, project="a")), pod("b-1", 4, project="b")]
    return cluster_of(pool(8, {"a": 8, "b": 0}, **RECLAIM), pods)


def test_a_moved_guarantee_names_its_victim_and_the_work_that_is_lost(full):
    before = dict(full.state.entries)
    plan = planned(full, *pool(8, {"a": 4, "b": 4}, **RECLAIM))
    assert plan.evicted == [("ns", "a-2", "a", 4, 600, False, "Reclaimed", "ns/b-1", pytest.approx(4 * 7 / 6), "waits")]
    assert plan.released == [("ns", "b-1", "b", 4, 600, False, "n2")]
    assert plan.quotas == [("a", "changed", 8, 4, 4, 8, 8, 8), ("b", "changed", 8, 4, 4, 8, 0, 0)]
    assert full.state.entries == before and full.state.guarantees["a"] == 8


def test_the_same_quotas_change_nothing(full):
    assert planned(full, *pool(8, {"a": 8, "b": 0}, **RECLAIM), prune=True)[:5] == ([], [], [], [], [])


@pytest.mark.parametrize("hindrance", [{"eviction": "dry-run"}, {"conditions": {"main": {"CannotEvict"}}}])
def test_an_operator_that_does_not_evict_is_not_said_to(full, hindrance):
    plan = planned(full._replace(**hindrance), *pool(8, {"a": 4, "b": 4}, **RECLAIM))
    assert (plan.evicted, plan.released, plan.evicts) == ([], [], False)


def test_what_is_due_without_the_change_is_told_apart():
    pods = [pod("a-1", 4, project="a"), pod("a-2", 4, project="a"), pod("b-1", 4, project="b")]
    plan = planned(cluster_of(pool(8, {"a": 4, "b": 4}, **RECLAIM), pods), quota("other", 99))
    assert [(row.pod, row.anyway) for row in (*plan.evicted, *plan.released)] == [("a-2", True), ("b-1", True)]


def test_a_released_pod_with_no_node_takes_the_one_that_is_freed_for_it():
    pods = [pod("a-1", 3, project="a"), of_a_job(pod("a-2", 3, project="a")), pod("b-1", 4, project="b")]
    cluster = cluster_of(pool(16, {"b": 4}), pods)
    plan = planned(cluster, quota("main", 16, **RECLAIM), quota("slow", 99, preempt={"after": "9h"}))
    assert [(row.pod, row.for_pod, row.replacement) for row in plan.evicted] == [("a-2", "ns/b-1", "waits")]


def test_min_runtime_and_preemption_are_waited_for():
    pods = [pod("low", 4, project="a"), pod("urgent", 4, project="a", priority=9)]
    cluster = cluster_of([quota("all", 4)], pods)
    plan = planned(cluster, quota("all", 4, preempt={"after": "1m", "minRuntime": "3h"}))
    assert [(row.pod, row.reason, row.after_seconds) for row in plan.evicted] == [("low", "Preempted", 7200)]


def test_a_misspelt_project_releases_the_backlog_and_is_named():
    pods = [pod(f"v-{n}", project="vision") for n in range(3)]
    cluster = cluster_of([quota("all", 8), quota("vision", 1, match={"project": "vision"})], pods)
    plan = planned(cluster, quota("vision", 1, match={"project": "vison"}))
    assert pods_in(plan.released) == ["v-1", "v-2"]
    assert plan.uncovered == [("ns", f"v-{n}", "vision", 1, ["vision"], ["all"]) for n in range(3)]
    assert [(row.quota, '"vision"' in row.message, row.anyway) for row in plan.unmatched] == [("vision", True, False)]

    lost_pool = planned(cluster, quota("vision", 1, match={"project": "vision"}, pool="al")).unmatched
    assert ["names a pool that is missing" in row.message for row in lost_pool] == [True]
    renamed = quota("seeing", 1, match={"project": "vision"})
    assert planned(cluster, quota("all", 8), renamed, prune=True).uncovered == []
    assert {row.lost_quotas[0] for row in planned(cluster, quota("all", 8), prune=True).uncovered} == {"vision"}
    assert len(planned(cluster, quota("all", 8, mode="Observe")).uncovered) == 3


def test_a_drain_evicts_a_nodes_pods_and_their_replacements_may_reclaim():
    pods = [of_a_job(pod("owner", 2, project="a")), pod("bare", 2, project="a"), pod("borrower", 4, project="b")]
    cluster = cluster_of(pool(8, {"a": 8}, **RECLAIM), pods)
    plan = planned(cluster, drain=["n1"])
    assert {row.pod: (row.reason, row.after_seconds, row.replacement) for row in plan.evicted} == {
        "owner": ("Drained", 0, "starts"),
        "bare": ("Drained", 0, None),
        "borrower": ("Reclaimed", 600, None),
    }
    assert plan.released == [] and plan.quotas[0] == ("a", "unchanged", 8, 4, 2, 8, 8, 4)
    with pytest.raises(UserError, match=r'no node "n11"\. Did you mean n1'):
        planned(cluster, drain=["n11"])


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [("", "--drain NODE, or both"), ("--prune --drain n", "Pass -f"), ("--drain n --fail-on evicted", "evictions, ")],
)
def test_a_wrong_call_is_refused_before_the_cluster_is_read(gpuledger, arguments, problem):
    printed = gpuledger("plan", *arguments.split())
    assert printed.code == 1 and problem in printed.err


TEAMS = "abc"
ROUNDS = 6
READER = ("--clusterrole=gpuledger-queue-reader", "--user=pipeline")


def edited(quotas, dice):
    """Either guarantees or one limit. kubectl applies quotas one by one, and the operator may act in between."""
    quotas = json.loads(json.dumps(quotas))
    members = [each["spec"] for each in quotas[1:]]
    if dice.random() < 0.6:
        taker, giver = sorted(dice.sample(members, 2), key=lambda spec: spec["guaranteed"])
        moved = min(giver["guaranteed"], taker["limit"] - taker["guaranteed"], dice.randint(2, 6))
        taker["guaranteed"], giver["guaranteed"] = taker["guaranteed"] + moved, giver["guaranteed"] - moved
    else:
        member = dice.choice(members)
        member["limit"] = dice.randint(max(member["guaranteed"], 2), 12)
    return quotas


def test_what_a_plan_predicts_is_what_happens_when_the_file_is_applied(
    cluster, may_evict, gpuledger, saved, monkeypatch
):
    dice, quotas = random.Random(1), list(pool(12, {"a": 8, "b": 4, "c": 0}, reclaim={"after": "1s"}))
    cluster.create(*(node(f"n{n}", gpus=4) for n in range(3)))
    cluster.kubectl("apply", "-f", saved("q.yaml", *quotas))
    cluster.start_operator()
    cluster.start_kubelet()
    cluster.kubectl("create", "clusterrolebinding", cluster.namespace, *READER)
    monkeypatch.setenv("KUBECONFIG", str(cluster.plane.kubeconfig_for(user="pipeline")))

    def plan(*arguments):
        return gpuledger("plan", "-f", saved("q.yaml", *quotas), *arguments)

    def seen():
        pods = cluster.pods()
        running = {name for name, body in pods.items() if body["status"]["phase"] == "Running"}
        return running, set(pods) - running

    def is_at_rest():
        now, (_, waiting) = plan("-o", "json").json, seen()
        leaving = any("deletionTimestamp" in body["metadata"] for body in cluster.pods().values())
        return not (now["released"] or now["evicted"] or leaving) and waiting == cluster.held()

    totals = {"released": 0, "evicted": 0}
    for number in range(ROUNDS):
        sizes = [(team, dice.choice([1, 1, 2, 4])) for team in TEAMS * (1 if number else 4)]
        cluster.create(*(pod(f"{team}-{number}-{n}", gpus, project=team) for n, (team, gpus) in enumerate(sizes)))
        eventually(is_at_rest, interval=0.3)
        (running, waiting), quotas = seen(), edited(quotas, dice)
        printed = plan("-o", "json", "--fail-on", "evictions")
        released, evicted = ({row["pod"] for row in json.loads(printed.out)[key]} for key in totals)
        assert printed.code == (3 if evicted else 0)
        if evicted:
            assert re.search(rf"{len(evicted)} pods? with .* would be evicted", plan().out)
        assert seen() == (running, waiting)

        cluster.kubectl("apply", "-f", saved("q.yaml", *quotas))
        expected = ((running | released) - evicted, waiting - released - evicted)
        eventually(seen, expected, timeout=30)
        consistently(seen, expected, seconds=2, interval=0.2)
        totals = {"released": totals["released"] + len(released), "evicted": totals["evicted"] + len(evicted)}
    assert min(totals.values()) >= 3, totals


@pytest.mark.parametrize("seed", range(8))
def test_on_departments_and_two_models_a_plan_is_what_the_queue_then_does(seed):
    dice = random.Random(seed)
    teams = {team: {"guaranteed": 4 * (team in "ac"), "limit": 16} for team in "abcd"}
    shape = {"teams": teams, "limits": (16, 16), "nodes": (4, 4, 4, 4)}
    world = company.world_of(shape, models=True, nodes="Fixed", **RECLAIM)
    for project in "a" * 6 + "c" * 4 + "bd" * 2:
        company.apply(world, dice.choice(["add", "add", "group"]), project, dice.choice([1, 2, 4]), dice.randrange(60))
    world.wait(3600)
    edits = {team: {"guaranteed": 8 * (team in "bd")} for team in "abcd"} | {"b": {"pool": "d2", "guaranteed": 4}}
    edits |= {"d1": {"guaranteed": 4}, "d2": {"guaranteed": 12}}
    specs = {name: world.quotas[name]["spec"] | edit for name, edit in edits.items()}
    plan = planned(LiveCluster(world.queue, {}, {}), *(quota(name, **spec) for name, spec in specs.items()))

    name_of, since = {each.id: each.name for each in world.pods.values()}, len(world.log)
    for name, spec in specs.items():
        world.quota(name, **spec)
    world.queue.recount()
    world.wait(plan.horizon_seconds)
    happened = {(name_of[uid], what) for _, what, uid in world.log[since:]}
    assert plan.evicted and plan.released
    assert happened == {(row.pod, "release") for row in plan.released} | {(row.pod, row.reason) for row in plan.evicted}
