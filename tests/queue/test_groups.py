"""Groups and services, on a cluster in memory."""

import pytest

from gpuledger.answers.live.cluster import LiveCluster
from gpuledger.answers.live.queue import queue
from gpuledger.model import names
from gpuledger.model.groups.group import KAI_GROUPS, Source
from gpuledger.model.groups.sizes import Size
from gpuledger.model.pods.controllers import Controller
from gpuledger.model.values import rfc3339
from gpuledger.queue.groups.bookings import LAPSE_SECONDS
from gpuledger.queue.groups.holds import PATIENCE_SECONDS
from gpuledger.queue.groups.sizing import GATHER_SECONDS
from gpuledger.queue.groups.vacancies import KEEP_SECONDS
from tests.queue.world import GRACE, READER, World
from tests.support.workloads import mpi_labels


@pytest.fixture
def world():
    return World()


def told(world, name):
    world.queue.advance(world.now)
    cluster = LiveCluster(world.queue, {uid: READER.read(body) for uid, body in world.bodies.items()}, {})
    return next(each for each in queue(cluster).waiting if each.pod_name == name)


def replica(world, name, revision="abc"):
    world.create(name, labels={"pod-template-hash": revision}, restartPolicy="Always")
    owner = {"kind": "ReplicaSet", "name": f"web-{revision}", "controller": True}
    world.edit(name, metadata={"ownerReferences": [owner]})


def terminate(world, name):
    world.edit(name, metadata={"deletionTimestamp": rfc3339(world.now + 30)})


def answer(world, size):
    for lookup in list(world.queue.sizing.wanted):
        world.queue.set_size(lookup, size)


@pytest.mark.parametrize("is_staged", [False, True])
def test_two_groups_of_a_small_head_and_a_large_worker_run_in_turn(world, is_staged):
    world.quota("cap", 9)
    for group in "ab":
        world.create(f"{group}-head", group=(group, 2))
    if is_staged:
        assert world.settle() == ["a-head"]
        assert names.GROUP_GPUS in told(world, "b-head").advice
    for group in "ba":
        world.create(f"{group}-worker", 8, group=(group, 2))
    assert world.settle() == ["a-head", "a-worker"][is_staged:]
    assert world.message("b-head").startswith('Waiting for 9 GPUs for group "b" of 2 pods')
    world.finish("a-head", "a-worker")
    assert world.settle() == ["b-head", "b-worker"]


@pytest.mark.parametrize(("limit", "labels", "booked"), [(18, {}, 2), (6, {names.GROUP_GPUS: "3"}, 4)])
def test_staged_groups_start_side_by_side_where_they_cannot_block_each_other(world, limit, labels, booked):
    world.quota("cap", limit)
    for group in "ab":
        world.create(group, group=(group, 2), labels=labels)
    assert (world.settle(), world.standing("cap").booked) == (["a", "b"], booked)


def test_a_large_head_whose_fellows_do_not_come_starts_if_small_ones_would_fit(world):
    world.quota("cap", 5)
    world.create("head", 4, group=("g", 3))
    assert (world.settle(), world.waits("head")[0].reason) == ([], "too-large")
    world.now += PATIENCE_SECONDS
    assert (world.settle(), world.message("head")[:12]) == ([], "Needs 6 GPUs")
    world.quota("cap", 7)
    assert (world.settle(), world.standing("cap").booked) == (["head"], 3)


def test_a_booking_follows_the_sizes_that_come_and_survives_a_restart(world):
    world.quota("cap", 20)
    world.create("head", group=("g", 3))
    world.settle()
    world.create("large", 8, group=("g", 3))
    world.create("larger", 9, group=("g", 3))
    assert world.step() == "large"
    world.restart()
    assert world.standing("cap").booked == 9
    assert world.settle() == ["larger"]
    world.finish("large", "larger")
    assert world.standing("cap").booked == 0


def test_a_booking_that_no_member_can_use_is_given_up(world):
    world.quota("cap", 2)
    world.quota("heads", 2, match={"project": "heads"})
    world.create("head", project="heads", group=("g", 2))
    world.settle()
    world.create("worker", group=("g", 2))
    assert world.settle() == ["worker"]


def test_a_retry_books_nothing_for_members_that_have_succeeded_and_a_new_run_books_all(world):
    world.quota("cap", 4)
    for name in "abcd":
        world.create(name, group=("g", 4))
    world.settle()
    world.finish(*"abc")
    world.edit("d", status={"phase": "Failed"})
    world.create("other", 3)
    world.create("retry", group=("g", 4))
    assert (world.settle(), world.standing("cap").booked) == (["other", "retry"], 0)
    world.finish("other", "retry")
    world.create("next-run", group=("g", 4))
    assert (world.settle(), world.standing("cap").booked) == (["next-run"], 3)


def test_mpi_jobs_that_are_created_in_turn_are_sized_by_their_pods(world):
    world.quota("cap", 4)
    for index in range(3):
        for job in "ab":
            world.create(f"{job}{index}", labels=mpi_labels(job, index))
            assert world.settle() == []
    assert told(world, "b0").reason == "gathering"
    world.now += GATHER_SECONDS
    assert world.settle() == ["a0", "a1", "a2"]


def test_a_group_waits_for_its_object_and_keeps_that_size_once_released(world):
    world.queue.sizing.awaits_answers = True
    world.quota("cap", 8)
    world.create("a0", 2, labels=mpi_labels("a", 0))
    world.now += 60
    assert world.settle() == []
    answer(world, Size(3, 7))
    assert (world.settle(), world.standing("cap").booked) == (["a0"], 5)
    assert READER.read(world.bodies["a0"]).group[:2] == ("mpijob/a", 3)
    assert not world.queue.sizing.answers


def test_a_pod_groups_minimum_counts_its_members_without_gpus(world):
    world.quota("cap", 16)
    member = {"annotations": {"pod-group-name": "pg"}}
    for name in "ab":
        world.create(name, 8, **member)
    answer(world, Size(3, 0, "all-pods"))
    world.now += GATHER_SECONDS
    assert world.waits("a")[0].reason == "too-large"
    world.create("launcher", 0, gates=(), **member)
    assert (world.settle(), world.standing("cap").booked) == (["a", "b"], 0)


@pytest.mark.parametrize("size", [None, Size(1, 0, "all-pods")])
def test_pods_of_a_pod_group_go_singly_unless_it_is_known_to_need_several(world, size):
    world.quota("cap", 2)
    for name in "abc":
        world.create(name, annotations={"scheduling.k8s.io/group-name": "pg"})
    answer(world, size)
    world.now += GATHER_SECONDS
    assert world.settle() == ["a", "b"]


@pytest.mark.parametrize(
    ("labels", "opening"),
    [
        (mpi_labels, 'This is a deadlock: "team/mpijob/a" holds 2 GPUs, "team/mpijob/b" holds 2 GPUs in'),
        (lambda job, _: {"scheduling.x-k8s.io/pod-group": job}, "If the pods of each of these need each other"),
    ],
)
def test_groups_of_unknown_size_that_block_each_other_are_told_so(world, labels, opening):
    world.quota("cap", 4)
    for index in range(3):
        for job in "ab":
            world.create(f"{job}{index}", labels=labels(job, index))
            world.now += GATHER_SECONDS
            world.settle()
    assert told(world, "b2").advice.startswith(opening)
    world.quota("cap", 5)
    world.create("bystander", gates=())
    assert told(world, "b2").advice is None


@pytest.fixture
def serving(world):
    world.quota("cap", 2)
    for name in ("web-1", "web-2"):
        replica(world, name)
    world.settle()
    world.create("batch", priority=5)
    return world


@pytest.mark.parametrize("comes_first", [False, True])
def test_a_replicas_replacement_keeps_its_place(serving, comes_first):
    terminate(serving, "web-1")
    serving.now += 10 * KEEP_SECONDS
    if comes_first:
        replica(serving, "web-3")
    assert serving.settle() == []
    serving.delete("web-1")
    if not comes_first:
        assert serving.settle() == []
        replica(serving, "web-3")
    assert (serving.settle(), serving.standing("cap").booked) == (["web-3"], 0)


def test_a_place_is_kept_only_for_a_short_time(serving):
    serving.settle()
    serving.delete("web-1")
    serving.now += KEEP_SECONDS - 1
    assert serving.settle() == []
    serving.now += 1
    assert serving.settle() == ["batch"]


def test_no_place_is_kept_for_a_replica_that_is_already_replaced(serving):
    serving.edit("batch", spec={"containers": [{"name": "main", "resources": {"limits": {"nvidia.com/gpu": "2"}}}]})
    serving.quota("cap", 3)
    terminate(serving, "web-1")
    replica(serving, "web-3")
    assert serving.settle() == ["web-3"]
    serving.delete("web-1")
    assert serving.standing("cap").booked == 0


def test_a_replacement_whose_release_fails_has_its_place_back(serving):
    serving.delete("web-1")
    replica(serving, "web-3")
    assert serving.settle() == ["web-3"]
    serving.edit("web-3", spec={"schedulingGates": [{"name": names.GATE}]})
    assert serving.settle() == ["web-3"]


def test_a_running_groups_replacement_keeps_its_place_and_a_late_one_goes_first(world):
    world.quota("cap", 3)
    for name in ("g0", "g1"):
        world.create(name, group=("g", 2))
    for name in ("running", "batch-1", "batch-2"):
        world.create(name)
    world.settle()
    world.edit("g1", status={"phase": "Failed"})
    assert world.settle() == []
    world.create("g2", group=("g", 2))
    assert world.settle() == ["g2"]
    world.edit("g2", status={"phase": "Failed"})
    world.now += LAPSE_SECONDS
    assert world.settle() == ["batch-1"]
    world.create("g3", group=("g", 2))
    world.finish("running")
    assert world.settle() == ["g3"]


@pytest.mark.parametrize("in_pool", [False, True])
def test_freed_gpus_are_kept_at_once_for_a_group_that_has_started(in_pool):
    world = World([1000])
    world.quota("main", 3)
    for team in "ab" if in_pool else ():
        world.team(team)
    first, second = world.run("b", count=2)
    world.delete(first)
    world.run("a", group=("g", 2))
    world.add("b", name="urgent", priority=5)
    world.wait(LAPSE_SECONDS - 1)
    world.add("a", 2, name="worker", group=("g", 2))
    world.wait(10)
    assert (world.gated(), world.standing("main").booked) == (["urgent", "worker"], 0)
    world.delete(second)
    assert world.settle() == ["worker"]


def test_a_replica_that_was_evicted_leaves_no_place_to_its_replacement():
    world = World([1000])
    world.quota("main", 1, reclaim={"after": "1m"})
    world.team("a", 1)
    service = {"kind": "service", "controller": Controller("Deployment", "web")}
    (borrower,) = world.run("b", **service)
    (owed,) = world.run("a")
    world.wait(61)
    world.run("b", **service)
    world.wait(GRACE)
    assert (world.evicted(), world.running()) == ([borrower], [owed])


def test_a_rollout_that_blocks_itself_says_what_to_set(serving):
    replica(serving, "scaled-up")
    replica(serving, "surge", "def")
    assert serving.settle() == []
    (message,) = serving.messages("surge")
    assert 'The rollout of Deployment "web" blocks itself' in message and "maxUnavailable: 1" in message
    assert serving.reason("surge") == "full"
    assert "rollout" not in serving.message("scaled-up")
    serving.delete("scaled-up")
    terminate(serving, "web-1")
    assert "rollout" not in serving.message("surge")
    serving.delete("web-1")
    assert serving.settle() == ["surge"]


def test_a_rollout_that_waits_for_a_task_does_not_block_itself(serving):
    serving.quota("cap", 3)
    assert serving.settle() == ["batch"]
    replica(serving, "surge", "def")
    assert "rollout" not in serving.message("surge")


def test_a_start_timeout_takes_a_group_whole_where_only_some_members_find_a_node():
    world = World(nodes=(8, 8, 8))
    world.quota("cap", 40, timeouts={"start": "10m"})
    members = world.run("a", 8, count=5, group=("g", 5))
    assert [world.pods[name].unschedulable for name in members] == [False] * 3 + [True] * 2
    world.wait(601)
    assert sorted(world.evicted()) == members


def test_reclaim_clears_nodes_for_the_members_real_sizes():
    world = World(nodes=(8, 8))
    world.quota("main", 16, reclaim={"after": "1m"})
    world.team("a", 9)
    world.run("b", count=16)
    members = [world.add("a", gpus, group=("g", 2)) for gpus in (8, 1)]
    world.wait(600)
    assert len(world.evicted()) == 9 and all(world.pods[name].node_name for name in members)


def test_a_groups_optional_pods_wait_for_its_members_and_then_go_singly():
    world = World([8])
    world.quota("cap", 0)
    parts = {"spare-1": "extra", "spare-2": "extra", "member-1": "main", "member-2": "main"}
    for name, part in parts.items():
        world.add("a", name=name, group=("g", 0, 0, "unknown", Source(KAI_GROUPS, "g", part)))
    for lookup in list(world.queue.sizing.wanted):
        world.queue.set_size(lookup, Size(2, 2, is_spare=lookup[1].part == "extra"))
    world.quota("cap", 1)
    assert world.settle() == []
    world.quota("cap", 3)
    assert world.settle() == ["member-1", "member-2", "spare-1"]
