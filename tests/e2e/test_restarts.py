"""Replicas go while GPU pods keep coming. No limit is passed and no row is lost."""

import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from gpuledger.controller.admission.replicas import HALF
from gpuledger.kube.api import ApiError, pod_path
from tests.e2e.harness.namespaces import NODE_NAME
from tests.e2e.harness.tasks import task
from tests.e2e.harness.witness import Witness
from tests.install.installing import wait_for_the_policy
from tests.support.auditor import Auditor
from tests.support.builders import quota
from tests.support.cluster import POLICIES
from tests.support.ledger import gaps, query
from tests.support.waiting import eventually

LIMIT = 3
BACKLOG = 8


class Load:
    """Keeps a backlog of short tasks, and deletes each one as it succeeds, as an engine would."""

    def __init__(self, cluster):
        self._cluster = cluster
        self.created, self.succeeded, self.refusals = set(), set(), []
        self.stopping = threading.Event()

    def create_until_stopped(self):
        """With a full backlog it makes dry runs, so that admission is tried ten times a second throughout."""
        for number in itertools.count():
            if self.stopping.wait(0.1):
                return
            name, full = f"p{number}", len(self.created) - len(self.succeeded) >= BACKLOG
            try:
                options = {"dryRun": "All"} if full else {}
                pod = self._cluster.api.create(pod_path(self._cluster.namespace), task(name, "sleep 1"), **options)
            except ApiError as error:
                self.refusals.append(error)
            else:
                assert pod["spec"].get("schedulingGates"), f"{name} was admitted with no gate"
                if not full:
                    self.created.add(name)
            self.collect()

    def collect(self):
        path = pod_path(self._cluster.namespace)
        for pod in self._cluster.api.list(path, fieldSelector="status.phase=Succeeded"):
            self.succeeded.add(pod["metadata"]["name"])
            self._cluster.remove(pod)
        return self.succeeded

    def wait_for_progress(self):
        """More tasks end than could have been released before now."""
        enough = len(self.succeeded) + LIMIT + 1
        eventually(lambda: len(self.succeeded) >= enough, timeout=120)


@contextmanager
def under_load(cluster, database_url):
    cluster.create(quota("cap", LIMIT))
    load = Load(cluster)
    with Auditor(cluster.api, cluster.namespace) as auditor, Witness(cluster) as witness, ThreadPoolExecutor(1) as pool:
        creating = pool.submit(load.create_until_stopped)
        try:
            load.wait_for_progress()
            before_it_had_a_database = gaps(database_url)
            yield load
            load.wait_for_progress()
        finally:
            load.stopping.set()
            creating.result()
        eventually(load.collect, load.created, interval=0.2, timeout=120)
        auditor.catch_up()

    def rows():
        found = query(database_url, "SELECT * FROM gpuledger.placements WHERE namespace = %s", cluster.namespace)
        return sorted((row["pod_name"], row["state"], row["node_name"]) for row in found)

    assert auditor.peak["total"] == LIMIT
    eventually(rows, [(name, "succeeded", NODE_NAME) for name in sorted(load.created)])
    assert gaps(database_url) == before_it_had_a_database
    assert witness.bound_and_queued() == set()
    print(f"{len(load.created)} tasks ran, and {len(load.refusals)} creates were refused.")


def kill_the_leader(installed, node):
    holder = installed.lease_holder()
    node.kill(installed.leader())
    eventually(lambda: installed.lease_holder() not in ("", holder))
    installed.wait_rolled_out()


def test_a_rolling_restart_and_a_leader_deleted_by_force_refuse_no_pod(cluster, installed, database_url):
    with under_load(cluster, database_url) as load:
        old = set(installed.pods())
        installed.restart()
        assert not old & set(installed.pods())
        load.wait_for_progress()
        installed.kubectl("delete", "pod", installed.leader()["metadata"]["name"], "--force", "--grace-period=0")
        installed.wait_rolled_out()
    assert load.refusals == []


def test_a_killed_leader_refuses_no_pod_under_the_admission_policy(cluster, installed, node, database_url):
    wait_for_the_policy(cluster)
    with under_load(cluster, database_url) as load:
        kill_the_leader(installed, node)
    assert load.refusals == []


def test_with_no_policy_neither_a_rollout_nor_a_killed_replica_refuses_a_pod(cluster, installed, node, database_url):
    """A Service lists a killed replica until the kubelet notices. Each of the two is killed in turn."""
    variable = {"name": "GPULEDGER_ADMISSION", "value": "webhook"}
    patch = json.dumps([{"op": "add", "path": "/spec/template/spec/containers/0/env/-", "value": variable}])
    try:
        with under_load(cluster, database_url) as load:
            installed.apply(patches=[{"target": {"kind": "Deployment", "name": "gpuledger"}, "patch": patch}])
            eventually(lambda: cluster.api.list(POLICIES[0]), [])
            eventually(lambda: sorted(pod["metadata"]["labels"][HALF] for pod in installed.pods().values()), ["a", "b"])
            for name in installed.pods():
                node.kill(installed.pods()[name])
                eventually(lambda name=name: installed.pods()[name]["status"]["containerStatuses"][0]["restartCount"])
                installed.wait_rolled_out()
                load.wait_for_progress()
    finally:
        installed.apply()
    assert load.refusals == []
