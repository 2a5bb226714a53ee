from datetime import UTC, datetime

import pytest

from gpuledger.batch import families
from gpuledger.batch.instances import read_host, stopped_at
from gpuledger.batch.jobs import read_attempts
from tests.batch.account import SECRET, T0, attempt, job, metaflow, ms, request, running

A, B = (f"arn:aws:ecs:us-east-1:123456789012:container-instance/pool/{name}" for name in "ab")


def read(body, recorded=()):
    attempts = read_attempts(body, "gpu", recorded=recorded, now=T0 + 9999)
    assert SECRET not in repr(attempts)
    return attempts


def tasks(body):
    return [(r.engine, r.username, r.run_id, r.task_id, r.attempt, r.map_index) for r, _ in read(body)]


def test_a_direct_run_names_its_task_and_retry():
    command = {"command": ["bash", "-c", f"{SECRET} python flow.py step train --split-index 3 --retry-count 2"]}
    body = job("j", "SUCCEEDED", attempt(A, 60, 90), parameters=metaflow(retry_count="2"), container=command)
    assert tasks(body) == [("metaflow", "user-a", "1842", "7", 2, 3)]


def test_step_functions_has_the_owner_the_job_id_and_batchs_own_retries():
    index = {"environment": [{"name": "METAFLOW_SPLIT_INDEX", "value": "5"}]}
    said = metaflow(user="SFN", owner="user-b", run_id="abc", task_id="", retry_count="")
    body = job("j", "SUCCEEDED", attempt(A, 1, 2, 1), attempt(A, 3, 4), parameters=said, container=index)
    assert tasks(body) == [("metaflow", "user-b", "sfn-abc", "j", number, 5) for number in (0, 1)]


@pytest.mark.parametrize(("node", "task_id"), [(0, "control-9"), (2, "9-node-2")])
def test_nodes_of_a_parallel_step_have_metaflows_ids(node, task_id):
    body = job(f"j#{node}", "RUNNABLE", parameters=metaflow(task_id="control-9"))
    assert tasks(body) == [("metaflow", "user-a", "1842", task_id, 0, node)]


def test_tags_name_the_project_and_user_of_any_job():
    assert read(job("j", "RUNNABLE"))[0].row.project == "gpu"
    tags = {"gpuledger.io/project": "vision", "gpuledger.io/user": "user-c", "metaflow.production_token": SECRET}
    [(row, _)] = read(job("j", "RUNNABLE", tags=tags, parameters={"key": SECRET}))
    assert (row.engine, row.project, row.username) == (None, "vision", "user-c")


FAILED_ON_A = attempt(A, 10, 20, 1)
STALE = {"containerInstanceArn": A, "taskArn": "task-20"}
FRESH = {"containerInstanceArn": B, "taskArn": "another"}


@pytest.mark.parametrize(
    ("body", "second"),
    [
        (job("j", "RUNNABLE", FAILED_ON_A, started=10, container=STALE), [("pending", None, None)]),
        (job("j", "STARTING", FAILED_ON_A, started=10, container=FRESH), [("starting", None, B)]),
        (job("j", "RUNNING", FAILED_ON_A, started=30, container=FRESH), [("running", T0 + 30, B)]),
        (job("j", "RUNNING", FAILED_ON_A, started=10, container=STALE), []),
        (job("j", "RUNNING", FAILED_ON_A, {"container": FRESH, "startedAt": ms(30)}), [("running", T0 + 30, B)]),
    ],
)
def test_a_retry_takes_nothing_from_the_try_before(body, second):
    found = [(row.state, row.started_at, arn) for row, arn in read(body)]
    assert found == [("failed", T0 + 10, A), *second]


@pytest.mark.parametrize(
    ("only", "flags", "outcome"),
    [
        (attempt(A, 1, 2, 3), {}, ("failed", "Error", 3)),
        (attempt(A, 1, 2, 3), {"isCancelled": True}, ("failed", "Error", 3)),
        (attempt(A, 1, 2, 137, "Enough"), {"isTerminated": True}, ("deleted", "Enough", 137)),
        (attempt(A, 1, 2, 137, reason="OutOfMemoryError: Container killed"), {}, ("failed", "OOMKilled", 137)),
        (
            attempt(A, None, 2, None, "Task failed to start", reason=f"CannotPullContainerError: https://x/?{SECRET}"),
            {},
            ("failed", "CannotPullContainerError", None),
        ),
    ],
)
def test_outcomes(only, flags, outcome):
    [(row, _)] = read(job("j", "FAILED", only, **flags))
    assert (row.state, row.reason, row.exit_code) == outcome


def test_a_multi_container_job_adds_its_requests_up():
    containers = [{"resourceRequirements": request(2, 4, 1024)}, {"resourceRequirements": request(0, 0.25, 512)}]
    tried = {"taskProperties": [{"containerInstanceArn": A, "containers": [{"exitCode": 0}, {"exitCode": 2}]}]}
    now = {"taskProperties": [{"containerInstanceArn": B, "containers": containers}]}
    body = job("j", "RUNNING", tried | {"stoppedAt": ms(5)}, started=9, ecsProperties=now)
    del body["container"]
    (first, first_arn), (second, second_arn) = read(body)
    assert (first.exit_code, first_arn, second_arn) == (2, A, B)
    assert (second.gpus, second.cpu_cores, second.memory_bytes) == (2, 4.25, 1536 * 2**20)


def test_older_definitions_give_cpu_and_memory_as_fields():
    [(row, _)] = read(job("j", "RUNNABLE", container={"resourceRequirements": [], "vcpus": 2, "memory": 1}))
    assert (row.gpus, row.cpu_cores, row.memory_bytes) == (0, 2, 2**20)


def test_what_is_no_arn_names_no_machine():
    assert read(running("j", "TBD"))[0].container_instance is None


def test_a_node_gets_the_request_of_its_range():
    ranges = [
        {"targetNodes": nodes, "container": {"resourceRequirements": request(gpus)}}
        for nodes, gpus in (("0:", 8), (":0", 0), ("2", 4))
    ]
    parent = job("p", "RUNNABLE", nodeProperties={"numNodes": 4, "mainNode": 0, "nodeRangeProperties": ranges})
    children = [families.inheriting(families.unborn(each, parent), parent) for each in families.child_ids(parent)]
    assert [read(child)[0].row.gpus for child in children] == [0, 8, 4, 8]


def machine(**sources):
    empty = {"registration": {}, "instance": {}, "kind": {}, "environment": {}}
    return read_host("i-1", "us-east-1", **empty | sources).machine


@pytest.mark.parametrize(
    ("instance", "capacity_type"),
    [
        ({"InstanceId": "i-1"}, "on-demand"),
        ({"InstanceLifecycle": "spot"}, "spot"),
        ({"InstanceLifecycle": "capacity-block"}, "reserved"),
        ({"CapacityReservationId": "cr-1"}, "reserved"),
        ({"InstanceLifecycle": "something-new"}, None),
        ({}, None),
    ],
)
def test_capacity_types(instance, capacity_type):
    assert machine(instance=instance).capacity_type == capacity_type


def test_ecs_alone_knows_most_of_a_machine():
    registration = {
        "attributes": [{"name": "ecs.instance-type", "value": "g4dn.12xlarge"}, {"name": "ecs.capability.x"}],
        "registeredResources": [
            {"name": "CPU", "integerValue": 49152},
            {"name": "MEMORY", "integerValue": 1024},
            {"name": "GPU", "stringSetValue": list("abcd")},
        ],
    }
    found = machine(registration=registration, environment={"computeResources": {"type": "SPOT"}})
    assert (found.gpu_model, found.capacity_type, found.zone) == ("T4", "spot", None)
    assert (found.node_gpus, found.node_cpu_cores, found.node_memory_bytes) == (4, 48, 2**30)


def test_part_of_a_card_weighs_as_that_part():
    found = machine(kind={"GpuInfo": {"Gpus": [{"Count": 0, "LogicalGpuCount": 1, "GpuPartitionSize": 0.25}]}})
    assert (found.node_gpus, found.node_gpu_cards) == (1, 0.25)


def test_the_end_of_an_instance_is_read_from_text():
    end = stopped_at({"StateTransitionReason": "Service initiated (2026-03-02 10:15:00 GMT)"})
    assert end == datetime(2026, 3, 2, 10, 15, tzinfo=UTC).timestamp()
    assert stopped_at({"StateTransitionReason": "Server.InternalError"}) is None
