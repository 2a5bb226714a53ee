"""Groups whose size is in another object, and services, under one operator with the installed rights."""

import asyncio
import json

import pytest

from gpuledger.kube.api import QUOTAS, Api, ApiError
from gpuledger.kube.credentials import Credentials
from gpuledger.kube.groups import look_up
from gpuledger.model.groups.group import KUBERNETES_GROUPS, Source
from gpuledger.model.groups.sizes import _READERS, Size
from gpuledger.model.pods.pod import PodReader
from gpuledger.sandbox.client import object_path
from tests.support.builders import node, pod, quota
from tests.support.queue import gpuledger, wait_queued, wait_status
from tests.support.waiting import eventually
from tests.support.workloads import definition, mpi_labels, role, template

KINDS = {"MPIJob": "kubeflow.org/v2beta1", "PodGroup": "scheduling.run.ai/v2alpha2"}


@pytest.fixture(scope="module", autouse=True)
def operator(module_cluster):
    definitions = [module_cluster.create(definition(*version.split("/"), kind)) for kind, version in KINDS.items()]
    module_cluster.create(node("big", gpus=64))
    yield module_cluster.start_operator()
    for body in definitions:
        module_cluster.api.delete(object_path(body))


def create(cluster, kind, name, **spec):
    body = {"apiVersion": KINDS[kind], "kind": kind, "metadata": {"name": name, "namespace": cluster.namespace}}
    return eventually(lambda: cluster.create(body | {"spec": spec}), ignoring=(ApiError,))  # Until the kind is served.


def test_of_two_mpi_jobs_that_are_created_in_turn_one_runs_whole(cluster):
    cluster.create(quota("cap", 4))
    for name in "ab":
        create(cluster, "MPIJob", name, mpiReplicaSpecs={"Launcher": role(1, 0), "Worker": role(3, 1)})
    cluster.create(pod("a0", labels=mpi_labels("a", 0)))
    wait_status(cluster, "cap", usedGpus=1, bookedGpus=2)
    cluster.create(pod("b0", labels=mpi_labels("b", 0)))
    wait_queued(cluster, "b0", 'Waiting for 3 GPUs for group "mpijob/b" of 3 pods')
    assert "of 3 pods" in json.loads(gpuledger(cluster, "why", "b0", "-n", cluster.namespace, "-o", "json"))["message"]
    cluster.create(*(pod(f"{job}{index}", labels=mpi_labels(job, index)) for index in (1, 2) for job in "ab"))
    eventually(cluster.held, {"b0", "b1", "b2"})
    for name in ("a0", "a1", "a2"):
        cluster.run_to_end(name)
    eventually(cluster.held, set())


def test_a_pod_group_is_sized_without_its_member_that_has_no_gpu(cluster):
    cluster.create(quota("cap", 3))
    create(cluster, "PodGroup", "pg", minMember=3)
    members = {"launcher": 0, "worker-0": 2, "worker-1": 2}
    cluster.create(*(pod(name, gpus, annotations={"pod-group-name": "pg"}) for name, gpus in members.items()))
    wait_queued(cluster, "worker-0", 'Needs 4 GPUs for group "podgroup/pg" of 2 pods')


def test_of_kais_subgroups_the_needed_ones_go_whole_and_a_spare_one_after_them(cluster):
    cluster.create(quota("cap", 3))
    create(cluster, "PodGroup", "pg", minSubGroup=2, subGroups=[{"name": name, "minMember": 2} for name in "abc"])
    for name in ("c0", "a0", "b0", "c1", "a1", "b1"):
        cluster.create(pod(name, annotations={"pod-group-name": "pg"}, labels={"kai.scheduler/subgroup-name": name[0]}))
    wait_queued(cluster, "b1", 'Needs 4 GPUs for group "podgroup/pg" of 4 pods')
    assert len(cluster.held()) == 6
    for limit, held in ((4, {"c0", "c1"}), (6, set())):
        cluster.api.patch(f"{QUOTAS}/cap", {"spec": {"limit": limit}})
        eventually(cluster.held, held)


def test_kubernetes_own_pod_group_is_found_under_the_version_that_is_served(cluster, monkeypatch):
    """This API server is too old to have the kind, so a CRD of another group stands in."""
    stand_in = "scheduling.run.ai/*/podgroups"
    monkeypatch.setitem(_READERS, stand_in, _READERS[KUBERNETES_GROUPS])
    monkeypatch.setenv("KUBECONFIG", str(cluster.plane.kubeconfig))

    async def size_of(resource, name):
        async with Api(Credentials()) as api:
            return await look_up(api, PodReader(), cluster.namespace, Source(resource, name))

    create(cluster, "PodGroup", "pg", schedulingPolicy={"gang": {"minCount": 4}})
    eventually(lambda: asyncio.run(size_of(stand_in, "pg")), Size(4, 0, "all-pods"))
    assert asyncio.run(size_of(stand_in, "absent")) is None
    assert asyncio.run(size_of(KUBERNETES_GROUPS, "pg")) is None


def test_a_deployment_keeps_its_gpus_through_a_drain_and_a_rollout(cluster):
    cluster.start_kubelet()
    replica = template(1, restartPolicy="Always") | {"metadata": {"labels": {"app": "web"}}}
    spec = {"replicas": 2, "selector": {"matchLabels": {"app": "web"}}, "template": replica}
    cluster.create(
        quota("cap", 2), {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec}
    )
    cluster.kubectl("rollout", "status", "deployment/web", "--timeout=60s")
    first, _ = cluster.pods()
    cluster.create(pod("batch"))
    wait_queued(cluster, "batch")

    cluster.remove(cluster.pod(first))
    eventually(lambda: (len(cluster.pods()), cluster.held()), (3, {"batch"}))

    cluster.kubectl("set", "image", "deployment/web", "main=next")
    (surge,) = eventually(lambda: cluster.held() - {"batch"})
    wait_queued(cluster, surge, 'The rollout of Deployment "web" blocks itself')
    assert "progressDeadlineSeconds" in (told := gpuledger(cluster, "why", surge, "-n", cluster.namespace)), told
    strategy = {"spec": {"strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}}}
    cluster.kubectl("patch", "deployment/web", "-p", json.dumps(strategy))
    cluster.kubectl("rollout", "status", "deployment/web", "--timeout=60s")
    assert cluster.held() == {"batch"}
