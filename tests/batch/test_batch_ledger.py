"""Polls into a real Postgres."""

import time

from botocore.stub import Stubber

from gpuledger.batch.aws import AwsError, SettingsError
from gpuledger.batch.collector import Collector
from gpuledger.ledger.coverage import Listing, close_vanished
from gpuledger.ledger.rows import Source
from tests.batch.account import BATCH, SECRET, T0, attempt, job, metaflow, ms, running

DAY = 86400
GONE = "arn:aws:ecs:us-east-1:123456789012:container-instance/deleted-pool/0123"


def after_t0(moment):
    return moment and moment.timestamp() - T0


def test_a_job_from_waiting_to_its_end_after_its_machine_is_forgotten(batch, machines, ledger):
    instance, arn = machines.launch()
    batch.put(job("j", "RUNNABLE", parameters=metaflow()))
    ledger.poll()
    assert ledger.states() == {"j/0": "pending"}

    batch.put(running("j", arn, parameters=metaflow()))
    ledger.poll()
    assert ledger.states() == {"j/0": "running"}

    machines.deregister(arn)
    batch.put(job("j", "SUCCEEDED", attempt(arn, 60, 660), parameters=metaflow()))
    batch.put(job("unseen", "SUCCEEDED", attempt(arn, 700, 710), created=5))
    ledger.poll()
    rows = ledger.rows()
    expected = {
        "platform": "aws-batch",
        "cluster": "aws-batch:123456789012:us-east-1",
        "project": "gpu",
        "pod_name": "j",
        "engine": "metaflow",
        "username": "user-a",
        "workflow": "TrainFlow",
        "step": "train",
        "instance_id": instance,
        "instance_type": "g5.2xlarge",
        "zone": "us-east-1b",
        "region": "us-east-1",
        "gpu_model": "A10G",
        "capacity_type": "on-demand",
        "gpus": 1,
        "cpu_cores": 4,
        "node_gpus": 1,
        "node_cpu_cores": 8,
        "node_memory_bytes": 32 * 2**30,
        "state": "succeeded",
        "exit_code": 0,
        "queued_seconds": 60,
        "run_seconds": 600,
    }
    assert {name: getattr(rows["j/0"], name) for name in expected} == expected
    assert rows["unseen/0"].instance_id == instance
    assert SECRET not in repr(rows)
    assert not ledger.gaps()


def test_a_lost_spot_machine_and_the_retry_on_another(batch, machines, ledger):
    spot, spot_arn = machines.launch(spot=True)
    other, other_arn = machines.launch("g4dn.xlarge")
    machines.ec2.terminate_instances(InstanceIds=[spot])
    why = f"Host EC2 (instance {spot}) terminated."
    batch.put(job("j", "SUCCEEDED", attempt(spot_arn, 10, 20, None, why), attempt(other_arn, 50, 90)))
    ledger.poll()
    rows, lives = ledger.rows(), ledger.rows("machines")
    assert [(r.attempt, r.instance_id, r.capacity_type, r.state, r.reason) for _, r in sorted(rows.items())] == [
        (0, spot, "spot", "failed", why),
        (1, other, "on-demand", "succeeded", "Completed"),
    ]
    assert after_t0(rows["j/1"].created_at) == 20
    assert lives[spot].deleted_at.timestamp() > T0 + 3600
    assert lives[other].deleted_at is None


def test_a_machine_that_runs_no_job_is_recorded_unless_only_some_queues_are(machines, ledger):
    instance, _ = machines.launch()
    ledger.poll(queues=["gpu"])
    assert ledger.rows("machines") == {}
    with Stubber(ledger.aws.clients["ecs"]) as ecs:
        ecs.add_client_error("list_container_instances", "AccessDeniedException")
        assert not ledger.poll().errors
    ledger.poll()
    machines.ec2.terminate_instances(InstanceIds=[instance])
    ledger.poll()
    life = ledger.rows("machines")[instance]
    assert (life.instance_type, life.created_at <= life.deleted_at) == ("g5.2xlarge", True)


def test_with_no_machine_the_facts_stay_null(batch, ledger):
    batch.put(
        job("late", "SUCCEEDED", attempt(GONE, 1, 2)),
        job("fargate", "SUCCEEDED", attempt(None, 1, 2), platformCapabilities=["FARGATE"]),
        job("named", "FAILED", attempt(GONE, 1, 2, None, "Host EC2 (instance i-0abc) terminated.")),
    )
    assert not ledger.poll().errors
    found = {
        name: (r.instance_id, r.instance_type, r.capacity_type, r.run_seconds) for name, r in ledger.rows().items()
    }
    assert found == {
        "late/0": (None, None, None, 1),
        "fargate/0": (None, None, None, 1),
        "named/0": ("i-0abc", None, None, 1),
    }
    assert after_t0(ledger.rows("machines")["i-0abc"].deleted_at) == 2


def test_a_machine_that_ec2_forgets_ends_when_it_was_last_seen(batch, machines, ledger):
    instance, arn = machines.launch()
    batch.put(job("j", "SUCCEEDED", attempt(arn, 1, 2)))
    ledger.poll(T0 + 100)
    with Stubber(ledger.aws.clients["ec2"]) as ec2:
        ec2.add_response("describe_instances", {"Reservations": []})
        ledger.poll(T0 + 9000)
    life = ledger.rows("machines")[instance]
    assert (life.instance_type, after_t0(life.deleted_at)) == ("g5.2xlarge", 100)


def test_a_managed_instance_that_the_account_hides_is_not_taken_for_gone(batch, machines, ledger):
    def hide_unless_asked_for(params, **_):
        if not params.get("IncludeManagedResources"):
            params["Filters"] = [{"Name": "instance-id", "Values": ["i-0"]}]

    ledger.aws.clients["ec2"].meta.events.register(
        "before-parameter-build.ec2.DescribeInstances", hide_unless_asked_for
    )
    instance, arn = machines.launch()
    batch.put(job("j", "SUCCEEDED", attempt(arn, 60, 660)))
    ledger.poll()
    ledger.poll()
    life = ledger.rows("machines")[instance]
    assert (life.deleted_at, life.capacity_type) == (None, "on-demand")


def test_an_instance_that_ec2_does_not_show_yet_is_filled_in_later(batch, machines, ledger):
    instance, arn = machines.launch()
    batch.environments.clear()
    batch.put(running("j", arn))
    with Stubber(ledger.aws.clients["ec2"]) as ec2:
        ec2.add_response("describe_instances", {"Reservations": []})
        ec2.add_client_error("describe_instance_types", "UnauthorizedOperation")
        ec2.add_response("describe_instances", {"Reservations": []})
        assert not ledger.poll().errors
    assert (ledger.rows()["j/0"].instance_type, ledger.rows()["j/0"].capacity_type) == ("g5.2xlarge", None)
    ledger.poll()
    assert ledger.rows()["j/0"].capacity_type == "on-demand"
    assert ledger.rows("machines")[instance].deleted_at is None


def test_an_instance_type_that_could_not_be_read_is_asked_for_in_the_next_poll(batch, machines, ledger, monkeypatch):
    def unavailable(_):
        raise AwsError("ec2:DescribeInstanceTypes got no answer")

    collector = Collector(ledger.aws, ledger.database)
    batch.put(running("first", machines.launch()[1]))
    with monkeypatch.context() as outage:
        outage.setattr(ledger.aws, "instance_type", unavailable)
        collector.poll(time.time())
    batch.put(running("second", machines.launch()[1]))
    collector.poll(time.time())
    assert [ledger.rows()[row].node_cpu_cores == 8 for row in ("first/0", "second/0")] == [False, True]


def test_an_attempt_that_moves_before_it_starts_has_the_second_machine(batch, machines, ledger):
    (_, first_arn), (second, second_arn) = machines.launch(), machines.launch()
    batch.put(job("j", "STARTING", container={"containerInstanceArn": first_arn}))
    ledger.poll()
    batch.put(running("j", second_arn))
    ledger.poll()
    assert ledger.rows()["j/0"].instance_id == second


def test_a_retry_cancelled_while_it_waits_is_closed(batch, ledger):
    first = attempt(None, 1, 2, 1)
    batch.put(job("j", "RUNNABLE", first))
    ledger.poll()
    batch.put(job("j", "FAILED", first, isCancelled=True, stoppedAt=ms(50)))
    ledger.poll()
    assert ledger.states() == {"j/0": "failed", "j/1": "deleted"}
    assert ledger.rows()["j/1"].started_at is None


def test_a_job_seen_between_two_tries_is_still_followed(batch, ledger):
    first = attempt(None, 1, 2, 1)
    batch.put(job("j", "RUNNING", first, started=1, container=first["container"]), job("newer", "FAILED", created=9000))
    ledger.poll()
    batch.put(job("j", "SUCCEEDED", first, attempt(None, 3, 4)))
    ledger.poll()
    assert ledger.states() == {"j/0": "failed", "j/1": "succeeded", "newer/0": "failed"}


def test_array_children_have_rows_and_their_parent_has_none(batch, machines, ledger):
    instance, arn = machines.launch()
    batch.put(job("p", "SUBMITTED", arrayProperties={"size": 150}, parameters=metaflow()))
    batch.put(job("newer", "FAILED", created=9000))
    ledger.poll()
    assert list(ledger.states().values()).count("pending") == 150

    batch.put(*(job(f"p:{n}", "SUCCEEDED", attempt(arn, 1, 2), arrayProperties={"index": n}) for n in range(149)))
    batch.put(running("p:149", arn))
    ledger.poll()
    batch.described.clear()
    batch.put(job("p:149", "FAILED", attempt(arn, 60, 70, 1)), job("p", "FAILED", arrayProperties={"size": 150}))
    ledger.poll()
    assert batch.described == ["p", "p:149"]
    children = [row for row in ledger.rows().values() if row.pod_name != "newer"]
    assert sorted(row.map_index for row in children) == list(range(150))
    assert {(row.username, row.instance_id) for row in children} == {("user-a", instance)}
    assert ledger.states()["p:149/0"] == "failed"
    batch.described.clear()
    ledger.poll()
    assert batch.described == []


def test_a_multi_node_job_that_is_retried_after_its_children_ended(batch, machines, ledger):
    hosts = [machines.launch(), machines.launch()]
    nodes = {"numNodes": 2, "mainNode": 0, "nodeRangeProperties": []}
    batch.put(job("p", "RUNNABLE", started=1, nodeProperties=nodes), job("newer", "FAILED", created=9000))
    batch.put(*(job(f"p#{n}", "FAILED", attempt(arn, 1, 2, 1)) for n, (_, arn) in enumerate(hosts)))
    ledger.poll()
    batch.put(job("p", "SUCCEEDED", started=3, nodeProperties=nodes))
    for n, (_, arn) in enumerate(hosts):
        batch.put(job(f"p#{n}", "SUCCEEDED", attempt(arn, 1, 2, 1), attempt(arn, 3, 4)))
    ledger.poll()
    assert {name: row.instance_id for name, row in ledger.rows().items() if name != "newer/0"} == {
        f"p#{n}/{number}": instance for n, (instance, _) in enumerate(hosts) for number in (0, 1)
    }


def test_pages_throttling_and_catching_up_after_a_failed_poll(batch, ledger, monkeypatch):
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
    batch.put(*(job(f"j{n:03}", "SUCCEEDED", attempt(None, n, n + 1), created=n * 60) for n in range(250)))
    throttled = (429, "TooManyRequestsException")
    batch.faults = {"listjobs": [throttled] * 5, "describejobs": [(200, None), *[throttled] * 8]}
    [error] = ledger.poll().errors
    assert "TooManyRequestsException" in str(error)
    assert len(ledger.rows()) == 100

    assert ledger.poll().attempts == 150
    batch.put(job("listed-late", "RUNNABLE", created=248 * 60))
    batch.described.clear()
    ledger.poll()
    assert batch.described == ["listed-late"]
    assert len(ledger.rows()) == 251


def test_what_batch_has_forgotten_is_a_gap_and_its_open_rows_are_lost(batch, ledger):
    batch.put(running("j", None))
    ledger.poll(T0 + 100)
    batch.jobs.clear()
    ledger.poll(T0 + 100 + 9 * DAY)
    ledger.poll(T0 + 200 + 9 * DAY)
    assert ledger.states() == {"j/0": "lost"}
    assert [(gap.resource, gap.reason, after_t0(gap.started_at), after_t0(gap.ended_at)) for gap in ledger.gaps()] == [
        (f"{BATCH}:job-queue/gpu", "history-expired", 100, 100 + 2 * DAY)
    ]


def test_an_odd_job_stops_no_other(batch, ledger):
    batch.put(job("nul", "FAILED", statusReason="a\0b\ud800", parameters=metaflow(user="\0", retry_count="x")))
    batch.put(job("odd", "RUNNABLE") | {"container": {"resourceRequirements": [{"type": "GPU"}]}})
    batch.put(job("fine", "RUNNABLE", created=9000))
    assert ledger.poll().refused == 1
    assert ledger.states() == {"nul/0": "failed", "fine/0": "pending"}
    assert [gap.reason for gap in ledger.gaps()] == ["row-refused"]
    batch.put(job("odd", "FAILED"))
    ledger.poll()
    assert ledger.states()["odd/0"] == "failed"


def test_queues_by_name_and_one_that_fails_or_is_deleted(batch, ledger):
    batch.queues |= {"cpu": "ECS_FARGATE", "pods": "EKS"}
    batch.put(*(job(name, "RUNNABLE", queue=name) for name in batch.queues))
    [error] = ledger.poll(queues=["cpu", "typo"]).errors
    assert isinstance(error, SettingsError)
    assert set(ledger.rows()) == {"cpu/0"}

    batch.faults = {"listjobs": [(400, "ClientException")]}
    batch.put(job("cpu-2", "FAILED", queue="cpu"))
    assert len(ledger.poll().errors) == 1
    assert set(ledger.rows()) == {"cpu/0", "cpu-2/0"}

    del batch.queues["cpu"]
    batch.put(job("cpu", "FAILED", queue="cpu"))
    ledger.poll()
    assert ledger.states() == {"cpu/0": "failed", "cpu-2/0": "failed", "gpu/0": "pending"}


def test_an_operator_with_the_same_cluster_name_leaves_these_rows_open(batch, ledger):
    batch.put(running("j", None))
    ledger.poll(cluster="prod")
    with ledger.database.transaction() as connection:
        close_vanished(connection, Source("prod"), "pods", Listing(10**6, [], time.time()))
    assert [(row.cluster, row.state) for row in ledger.rows().values()] == [("prod", "running")]


def test_retention_deletes_what_ended_long_ago(batch, ledger):
    batch.put(job("old", "SUCCEEDED", attempt(None, 1, 2)), running("open", None))
    ledger.poll(retention=3600)
    assert set(ledger.rows()) == {"open/0"}
