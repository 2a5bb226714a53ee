"""The ledger stays whole, or says where it is not, when Postgres or etcd goes back in time or a clock is wrong."""

import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from gpuledger.controller.record.beginning import RECORDED_SINCE
from gpuledger.kube.api import pod_path
from gpuledger.sandbox import lifecycle
from tests.support.builders import node, pod, quota
from tests.support.cluster import LEASE, Cluster
from tests.support.control_plane import ControlPlane
from tests.support.ledger import TAKE_TURN, gaps, query, states, wait_recorded_until, wait_row
from tests.support.skewed_clock import skewed_by
from tests.support.waiting import eventually

HOUR = 3600

ONE_SECOND = timedelta(seconds=1)


def now():
    return datetime.now(UTC)


def start_pod(cluster, name, node_name="n"):
    return lifecycle.start(cluster.api, cluster.create(pod(name, nodeName=node_name)))


def limits(url):
    rows = query(url, "SELECT spec -> 'limit' AS amount FROM gpuledger.quota_history ORDER BY valid_from, valid_until")
    return [row["amount"] for row in rows]


def change_everything(cluster, url, running):
    """Returns the states that the rows then have."""
    cluster.remove(running)
    cluster.remove(lifecycle.finish(cluster.api, start_pod(cluster, "brief")))
    cluster.create(node("later", "g5.xlarge"), quota("cap", 7))
    wait_row(url, start_pod(cluster, "new", "later"), state="running", instance_type="g5.xlarge")
    expected = {"old": "deleted", "brief": "succeeded", "new": "running"}
    eventually(lambda: (states(url, cluster.namespace), limits(url)), (expected, [7]))
    return expected


@pytest.mark.parametrize("how", ["failover", "restore that breaks no connection", "emptied"])
def test_rows_that_postgres_lost_are_replayed(cluster, postgres, database_url, how):
    replicas = 2 if how == "failover" else 1
    operators = [cluster.start_operator("--cluster-name=east", database_url=database_url) for _ in range(replicas)]
    cluster.create(node("n"))
    wait_row(database_url, running := start_pod(cluster, "old"), state="running")
    wait_recorded_until(database_url, now() - timedelta(minutes=1))
    snapshot = postgres.snapshot()
    dump = subprocess.check_output([postgres.bin / "pg_dump", "--schema=gpuledger", database_url], text=True)
    expected = change_everything(cluster, database_url, running)

    if how == "failover":
        postgres.go_back_to(snapshot)
    else:
        script = f"{TAKE_TURN}; DROP SCHEMA gpuledger CASCADE; {'' if how == 'emptied' else dump}"
        restore = [postgres.bin / "psql", "--single-transaction", "--set=ON_ERROR_STOP=1", "--file=-", database_url]
        subprocess.run(restore, input=script, text=True, check=True, capture_output=True)

    eventually(lambda: states(database_url, cluster.namespace), expected)
    wait_row(database_url, cluster.pod("new"), instance_type="g5.xlarge")
    wait_recorded_until(database_url, now())
    assert limits(database_url) == [7]
    assert len(query(database_url, "SELECT FROM gpuledger.settings_history")) == 1
    reasons = [gap["reason"] for gap in query(database_url, "SELECT reason FROM gpuledger.coverage_gaps")]
    assert reasons == (["database-restored"] * 2 if how == "emptied" else [])
    if "no connection" in how:
        assert operators[0].metric("gpuledger_errors_total", part="ledger") == 0


def test_what_postgres_lost_and_cannot_be_replayed_is_a_gap(cluster, postgres, database_url):
    cluster.start_operator(database_url=database_url)
    cluster.create(node("n"))
    wait_row(database_url, running := start_pod(cluster, "old"), state="running")
    wait_recorded_until(database_url, now() - timedelta(minutes=1))
    snapshot, taken_at = postgres.snapshot(), now()
    change_everything(cluster, database_url, running)
    changed_at = now()
    cluster.plane.restart_apiserver()
    postgres.go_back_to(snapshot)

    eventually(lambda: states(database_url, cluster.namespace), {"old": "lost", "new": "running"})
    wait_row(database_url, cluster.pod("new"), instance_type="g5.xlarge")
    wait_recorded_until(database_url, now())
    (gap,) = (gap for gap in gaps(database_url) if gap["reason"] == "database-restored")
    assert gap["started_at"] < taken_at < changed_at < gap["ended_at"]
    assert limits(database_url) == [7]


def test_an_emptied_database_has_a_gap_for_what_earlier_operators_recorded(cluster, database_url):
    operator = cluster.start_operator(database_url=database_url)
    cluster.remove(finished := lifecycle.finish(cluster.api, start_pod(cluster, "early")))
    row = wait_row(database_url, finished, state="succeeded")
    operator.terminate()
    witness = cluster.start_operator("--record-only", database_url=database_url)
    cluster.remove(late := lifecycle.finish(cluster.api, start_pod(cluster, "late")))
    wait_row(database_url, late, state="succeeded")
    eventually(lambda: witness.metric("gpuledger_ledger_rows_pending"), 0)
    witness.freeze()
    query(database_url, "DROP SCHEMA gpuledger CASCADE")
    # This replica takes the database for a new one, and its checkpoints must not hide the loss from the other.
    cluster.start_operator("--record-only", database_url=database_url)
    wait_recorded_until(database_url, row["created_at"])
    witness.thaw()

    eventually(lambda: states(database_url, cluster.namespace), {"late": "succeeded"})
    (gap,) = eventually(lambda: [gap for gap in gaps(database_url) if gap["reason"] == "database-restored"])
    assert gap["started_at"] <= row["created_at"] <= row["finished_at"] <= gap["ended_at"]


def test_a_database_that_is_emptied_while_no_replica_runs_has_a_gap(cluster, database_url):
    cluster.start_operator().terminate()  # An install begins with no database, which is no loss.
    operator = cluster.start_operator(database_url=database_url)
    eventually(lambda: RECORDED_SINCE in cluster.api.get(LEASE)["metadata"]["annotations"])
    cluster.remove(finished := lifecycle.finish(cluster.api, start_pod(cluster, "early")))
    row = wait_row(database_url, finished, state="succeeded")
    assert gaps(database_url) == []
    operator.terminate()
    query(database_url, "DROP SCHEMA gpuledger CASCADE")
    cluster.start_operator(database_url=database_url)
    wait_recorded_until(database_url, row["created_at"])
    (gap,) = gaps(database_url)
    assert gap["started_at"] - ONE_SECOND < row["created_at"] <= row["finished_at"] <= gap["ended_at"]


@pytest.mark.parametrize("skew", [HOUR, -HOUR, "left by the previous release"])
def test_a_wrong_clock_hides_no_later_gap_and_stamps_nothing(cluster, database_url, skew):
    began_at = now().replace(microsecond=0)
    options = {} if isinstance(skew, str) else {"program": skewed_by(skew)}
    operator = cluster.start_operator("--retention=30m", database_url=database_url, **options)
    cluster.remove(brief := cluster.create(node("n"), node("brief")))
    cluster.remove(finished := lifecycle.finish(cluster.api, start_pod(cluster, "done")))
    wait_row(database_url, running := start_pod(cluster, "vanishes"), state="running")
    deleted_at = eventually(lambda: wait_row(database_url, brief, "machines")["deleted_at"])
    # A replica whose own clock is wrong knows the time only as well as the servers tell it.
    assert began_at - ONE_SECOND < deleted_at < now() + ONE_SECOND
    wait_recorded_until(database_url, began_at)
    renewed_at = datetime.fromisoformat(cluster.api.get(LEASE)["spec"]["renewTime"])
    operator.terminate()
    if isinstance(skew, str):
        query(database_url, "UPDATE gpuledger.checkpoints SET seen_at = seen_at + '1 hour'")
    else:
        assert (renewed_at - now()).total_seconds() == pytest.approx(skew, abs=120), "its clock was not wrong"
    vanished_at = now()
    cluster.remove(running)
    cluster.plane.restart_apiserver()

    cluster.start_operator("--retention=30m", database_url=database_url, **options)
    wait_row(database_url, running, state="lost")
    (gap,) = gaps(database_url)
    # Until Postgres has answered it, such a replica has only the API server's whole seconds.
    slack = timedelta(0) if isinstance(skew, str) else ONE_SECOND
    assert began_at <= gap["started_at"] < vanished_at + slack
    assert vanished_at < gap["ended_at"] < now() + slack
    assert query(database_url, "SELECT FROM gpuledger.task_rows WHERE closed_at > %s", vanished_at + slack) == []
    eventually(lambda: query(database_url, "SELECT * FROM gpuledger.checkpoints WHERE seen_at > now()"), [])
    wait_row(database_url, finished, state="succeeded")


def test_the_record_follows_a_cluster_that_is_restored_under_it(database_url):
    with ControlPlane() as plane:
        plane.install_manifests()
        with Cluster(plane) as cluster:
            cluster.start_operator(database_url=database_url)
            machine = cluster.create(quota("cap", 8), node("n"))
            survivor, revived = start_pod(cluster, "survivor"), start_pod(cluster, "revived")
            backup = plane.back_up_etcd()

            def label(value):
                return cluster.api.patch(
                    pod_path(cluster.namespace, "survivor"), {"metadata": {"labels": {"a": value}}}
                )

            for number in range(300):
                label(str(number))
            cluster.remove(revived)
            cluster.kubectl("patch", "gpuquota", "cap", "--type=merge", "--patch", '{"spec": {"limit": 9}}')
            cluster.kubectl("label", "node", "n", "--overwrite", "topology.kubernetes.io/zone=moved")
            removed_node, removed = cluster.create(node("later")), start_pod(cluster, "removed", "later")
            wait_row(database_url, removed, state="running")
            wait_row(database_url, revived, state="deleted")
            zone = machine["metadata"]["labels"]["topology.kubernetes.io/zone"]
            wait_recorded_until(database_url, now())
            restored_at = now()
            plane.restore_etcd(backup)

            wait_row(database_url, removed, state="lost")
            wait_row(database_url, revived, state="running", finished_at=None)
            wait_row(database_url, machine, "machines", zone=zone, deleted_at=None)
            eventually(lambda: wait_row(database_url, removed_node, "machines")["deleted_at"])
            eventually(lambda: limits(database_url), [8, 9, 8])
            assert any(gap["started_at"] < restored_at < gap["ended_at"] for gap in gaps(database_url))
            relabelled = label("after")
            assert int(relabelled["metadata"]["resourceVersion"]) < int(removed["metadata"]["resourceVersion"])
            wait_row(database_url, survivor, labels=relabelled["metadata"]["labels"])
            lifecycle.finish(cluster.api, relabelled)
            wait_row(database_url, survivor, state="succeeded")
            wait_recorded_until(database_url, now())
