"""No placement is lost without the ledger saying so: with the operator down, and with Postgres down."""

from datetime import UTC, datetime

import pytest

from gpuledger.kube.api import pod_path
from gpuledger.sandbox import lifecycle
from tests.support.builders import node, pod, quota
from tests.support.ledger import TAKE_TURN, gaps, query, states, wait_row
from tests.support.queue import wait_queued
from tests.support.waiting import eventually

JOB = {"batch.kubernetes.io/job-name": "train"}


def wait_checkpoints(url):
    eventually(lambda: len(query(url, "SELECT FROM gpuledger.checkpoints")), 2)


def test_what_happened_while_every_replica_was_down_is_replayed(cluster, database_url):
    operator = cluster.start_operator(database_url=database_url)
    cluster.create(node("n"), quota("cap", 2), *(pod(name) for name in ("run-1", "run-2", "wait-1", "wait-2")))
    for name in ("run-1", "run-2"):
        lifecycle.start(cluster.api, cluster.wait_bound(name))

    def delete(*names):
        for name in names:
            deleted = cluster.api.delete(pod_path(cluster.namespace, name))
            assert "finalizers" not in deleted["metadata"]
            if "nodeName" in deleted["spec"]:
                lifecycle.confirm_deletion(cluster.api, deleted)

    delete("wait-1")
    eventually(lambda: states(database_url, cluster.namespace).get("wait-1"), "deleted")
    wait_checkpoints(database_url)
    operator.terminate()
    delete("wait-2", "run-1")
    lives = []
    for name, instance_type in (("first", "g5.xlarge"), ("second", "g6.xlarge")):
        machine = cluster.create(node("brief", instance_type))
        created = cluster.create(pod(name, 0, labels=JOB, nodeSelector={"kubernetes.io/hostname": "brief"}))
        cluster.remove(cluster.run_to_end(name))
        cluster.remove(machine)
        lives.append((machine, created, instance_type))

    cluster.start_operator(database_url=database_url)
    for machine, created, instance_type in lives:
        assert wait_row(database_url, created, state="succeeded", instance_type=instance_type)["started_at"]
        eventually(lambda machine=machine: wait_row(database_url, machine, "machines")["deleted_at"])
    delete("run-2")
    expected = dict.fromkeys(("run-1", "run-2", "wait-1", "wait-2"), "deleted")
    eventually(
        lambda: states(database_url, cluster.namespace), expected | {"first": "succeeded", "second": "succeeded"}
    )
    cluster.create(pod("needs-both", 2))
    cluster.wait_bound("needs-both")
    assert query(database_url, "SELECT * FROM gpuledger.coverage_gaps") == []


def test_when_the_history_has_expired_rows_close_as_lost_and_the_gap_says_when(cluster, database_url):
    operator = cluster.start_operator(database_url=database_url)
    machine = cluster.create(node("n"))
    vanishing, staying = (lifecycle.start(cluster.api, cluster.create(pod(name, nodeName="n"))) for name in "ab")
    wait_row(database_url, staying, state="running")
    wait_checkpoints(database_url)
    operator.terminate()
    vanished_at = datetime.now(UTC)
    cluster.remove(vanishing)
    cluster.remove(machine)
    cluster.plane.restart_apiserver()

    operator = cluster.start_operator(database_url=database_url)
    wait_row(database_url, vanishing, state="lost", finished_at=None, instance_type="p4d.24xlarge")
    wait_row(database_url, staying, state="running")
    eventually(lambda: wait_row(database_url, machine, "machines")["deleted_at"])
    (gap,) = gaps(database_url)
    assert gap["started_at"] < vanished_at < gap["ended_at"]
    eventually(lambda: operator.metric("gpuledger_coverage_gaps_total"), 2)


@pytest.mark.parametrize("fault", ["down at start", "killed", "hanging"])
def test_the_queue_goes_on_without_postgres_and_every_row_arrives(cluster, postgres, database_url, fault):
    if fault == "down at start":
        postgres.stop()
    operator = cluster.start_operator(database_url=database_url)
    cluster.create(node("n"), quota("cap", 2), *(pod(f"p{i}", run_seconds=0) for i in range(10)))
    cluster.start_kubelet()
    if fault != "down at start":
        eventually(lambda: states(database_url, cluster.namespace))
        postgres.kill() if fault == "killed" else postgres.freeze()
    cluster.create(*(pod(f"p{i}", run_seconds=0) for i in range(10, 20)))
    eventually(lambda: {each["status"]["phase"] for each in cluster.pods().values()}, {"Succeeded"}, interval=0.2)
    for each in cluster.pods().values():
        cluster.remove(each)
    assert operator.metric("gpuledger_ledger_rows_pending") >= 10
    assert (operator.status("/healthz"), operator.status("/readyz")) == (200, 200)

    postgres.restore()
    eventually(lambda: states(database_url, cluster.namespace), {f"p{i}": "succeeded" for i in range(20)})
    eventually(lambda: operator.metric("gpuledger_ledger_rows_pending"), 0)
    assert operator.metric("gpuledger_ledger_rows_written_total") >= 20
    assert gaps(database_url) == []
    assert postgres.password not in operator.log()
    assert "Traceback" not in operator.log()


def test_past_the_buffers_bound_the_loss_is_counted_and_recorded_as_a_gap(cluster, postgres, database_url):
    postgres.stop()
    operator = cluster.start_operator("--ledger-buffer=4", database_url=database_url)
    cluster.create(quota("cap", 0), *(pod(f"p{i}") for i in range(9)))
    cluster.remove(cluster.pod("p4"))
    cluster.create(pod("p9"))
    wait_queued(cluster, "p9")
    dropped = operator.metric("gpuledger_ledger_rows_dropped_total")
    assert dropped >= 6
    assert operator.metric("gpuledger_ledger_rows_pending") == 4

    postgres.start()
    # Those that still exist are listed again. Only the deleted one is gone for good.
    eventually(lambda: states(database_url, cluster.namespace), {f"p{i}": "queued" for i in range(10) if i != 4})
    assert [(gap["reason"], gap["dropped_rows"]) for gap in gaps(database_url)] == [("buffer-full", dropped)]


def test_a_row_that_postgres_refuses_holds_up_no_other(cluster, database_url):
    operator = cluster.start_operator(database_url=database_url)
    eventually(lambda: query(database_url, "SELECT to_regclass('gpuledger.task_rows') AS found")[0]["found"])
    query(database_url, "ALTER TABLE gpuledger.task_rows ADD CHECK (pod_name <> 'p3')")
    cluster.create(quota("cap", 0), *(pod(f"p{i}") for i in range(8)))
    eventually(lambda: set(states(database_url, cluster.namespace)), {f"p{i}" for i in range(8)} - {"p3"})
    eventually(lambda: [gap["reason"] for gap in gaps(database_url)], ["row-refused"])
    assert operator.metric("gpuledger_ledger_rows_dropped_total") == 1


def test_it_records_on_a_later_schema_and_refills_an_emptied_database(cluster, database_url):
    operator = cluster.start_operator("--cluster-name=east", database_url=database_url)
    first = cluster.create(node("n"), pod("a", nodeName="n"))
    wait_row(database_url, first, gpu_model="A100")
    query(database_url, f"{TAKE_TURN}; DROP SCHEMA gpuledger CASCADE")
    wait_row(database_url, first, gpu_model="A100")
    operator.terminate()

    query(
        database_url,
        "ALTER TABLE gpuledger.task_rows ADD later text; UPDATE gpuledger.alembic_version SET version_num = 'x'",
    )
    cluster.start_operator("--cluster-name=east", database_url=database_url)
    wait_row(database_url, cluster.create(pod("b", nodeName="n")), gpu_model="A100")
    assert query(database_url, "SELECT * FROM gpuledger.alembic_version") == [{"version_num": "x"}]


def test_it_writes_again_after_postgres_was_read_only(cluster, postgres, database_url):
    def set_read_only(value):
        name = database_url.rpartition("/")[2]
        query(postgres.url(), f"ALTER DATABASE {name} SET default_transaction_read_only = {value}")

    operator = cluster.start_operator(database_url=database_url)
    wait_row(database_url, cluster.create(pod("before")))
    set_read_only("on")
    query(postgres.url(), "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'gpuledger'")
    created = cluster.create(pod("during"))
    eventually(lambda: operator.metric("gpuledger_errors_total", part="ledger") >= 2)
    set_read_only("off")
    wait_row(database_url, created)


def test_a_checkpoint_from_before_a_restore_of_the_cluster_is_a_gap(cluster, database_url):
    operator = cluster.start_operator(database_url=database_url)
    wait_row(database_url, cluster.create(pod("a")))
    wait_checkpoints(database_url)
    operator.terminate()
    query(database_url, "UPDATE gpuledger.checkpoints SET version = version + 1e9")
    cluster.start_operator(database_url=database_url)
    eventually(lambda: [gap["reason"] for gap in gaps(database_url)], ["history-expired"])
    eventually(lambda: query(database_url, "SELECT version FROM gpuledger.checkpoints WHERE version > 1e9"), [])
