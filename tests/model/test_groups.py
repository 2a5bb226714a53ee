"""Which group a pod is in, and what each tool's object says of its size."""

import pytest

from gpuledger.model import names
from gpuledger.model.groups import group as groups
from gpuledger.model.groups.group import Group, Source
from gpuledger.model.groups.sizes import Size, read_size
from gpuledger.model.pods.charge import Booking, read_charge
from gpuledger.model.pods.pod import PodReader
from tests.support.builders import pod
from tests.support.workloads import mpi_labels, role, template

READER = PodReader()
MPI_JOBS = "kubeflow.org/v2beta1/mpijobs"
JOBSET = {"jobset.sigs.k8s.io/jobset-name": "js", "jobset.sigs.k8s.io/replicatedjob-name": "node"}
IN_JOBSET = Source(groups.JOBSETS, "js", "node")


def env(name, value):
    return {"env": [{"name": name, "value": value}]}


def in_pod_group(resource):
    return Group("podgroup/pg", 1, 0, "unknown", Source(resource, "pg"))


@pytest.mark.parametrize(
    ("fields", "group"),
    [
        ({"labels": {names.GROUP: "g", names.GROUP_SIZE: "2", names.GROUP_GPUS: "9"}}, Group("g", 2, 9)),
        ({"labels": mpi_labels("m", 0)}, Group("mpijob/m", 1, 0, "at-least", Source(MPI_JOBS, "m"))),
        ({"labels": mpi_labels("m", 0) | {names.GROUP_SIZE: "1"}}, None),
        ({"labels": JOBSET, "container": env("MF_WORLD_SIZE", "3")}, Group("jobset/js/0", 3, 6)),
        ({"labels": JOBSET, "container": env("PET_NNODES", "3")}, Group("jobset/js/0", 3, source=IN_JOBSET)),
        (
            {"labels": JOBSET | {"jobset.sigs.k8s.io/replicatedjob-replicas": "4"}},
            Group("jobset/js/0", 4, 0, "at-least", IN_JOBSET),
        ),
        (
            {
                "labels": {"leaderworkerset.sigs.k8s.io/name": "llm", "leaderworkerset.sigs.k8s.io/group-index": "1"},
                "annotations": {"leaderworkerset.sigs.k8s.io/size": "4"},
            },
            Group("lws/llm/1", 4, 0, "all-pods", Source(groups.LEADER_WORKER_SETS, "llm")),
        ),
        ({"labels": {"scheduling.x-k8s.io/pod-group": "pg"}}, in_pod_group(groups.COSCHEDULING_GROUPS)),
        ({"annotations": {"scheduling.k8s.io/group-name": "pg"}}, in_pod_group(groups.VOLCANO_GROUPS)),
        ({"annotations": {"pod-group-name": "pg"}}, in_pod_group(groups.KAI_GROUPS)),
        ({"schedulingGroup": {"podGroupName": "pg"}}, in_pod_group(groups.KUBERNETES_GROUPS)),
        (
            {"workloadRef": {"name": "w", "podGroup": "workers", "podGroupReplicaKey": "1"}},
            Group("workload/w/workers/1", 1, 0, "unknown", Source(groups.WORKLOADS, "w", "workers")),
        ),
        (
            {"annotations": {"pod-group-name": "pg"}, "labels": {"kai.scheduler/subgroup-name": "a"}},
            in_pod_group(groups.KAI_GROUPS)._replace(source=Source(groups.KAI_GROUPS, "pg", "a")),
        ),
        ({"annotations": {"pod-group-name": "../../secrets/x"}}, None),
    ],
)
def test_a_pod_names_its_group(fields, group):
    assert READER.read(pod("p", 2, namespace="n", **fields)).member_of == group


def gang(name, count):
    return {"name": name, "policy": {"gang": {"minCount": count}}}


def job(name, replicas, gpus, after=None, **spec):
    depends = {"dependsOn": [dict(zip(("name", "status"), after, strict=True))]} if after else {}
    return {"name": name, "replicas": replicas, "template": {"spec": spec | {"template": template(gpus)}}, **depends}


STAGED = [job("prepare", 1, 1), job("head", 1, 1, ("prepare", "Complete")), job("node", 2, 8, ("head", "Ready"))]
MPI = {"mpiReplicaSpecs": {"Launcher": role(1, 0), "Worker": role(4, 2)}}
HAMI = template(3000, resource="nvidia.com/gpumem")
TORCH = {"pytorchReplicaSpecs": {"Master": {"template": template(1)}, "Worker": role(3, 8)}}
SUBGROUPS = [{"name": "all", "minMember": 9}, *({"name": n, "minMember": 2, "parent": "all"} for n in "ab")]


@pytest.mark.parametrize(
    ("resource", "spec", "size"),
    [
        (groups.JOBSETS, {"replicatedJobs": [job("cpu", 1, 0), job("node", 2, 4, parallelism=3)]}, Size(6, 24)),
        (groups.JOBSETS, {"replicatedJobs": [job("node", 1, 1, parallelism=8, completions=2)]}, Size(2, 2)),
        (groups.JOBSETS, {"replicatedJobs": STAGED}, Size(3, 17, stage=1)),
        (groups.JOBSETS, {"replicatedJobs": [job("other", 1, 1)]}, None),
        (groups.LEADER_WORKER_SETS, {"leaderWorkerTemplate": {"size": 3, "workerTemplate": template(8)}}, Size(3, 24)),
        (
            groups.LEADER_WORKER_SETS,
            {"leaderWorkerTemplate": {"size": 3, "leaderTemplate": template(0), "workerTemplate": template(8)}},
            Size(2, 16),
        ),
        (
            groups.LEADER_WORKER_SETS,
            {"leaderWorkerTemplate": {"size": 2, "workerTemplate": template(0, resourceClaims=[{"name": "gpu"}])}},
            Size(2, 0),
        ),
        (MPI_JOBS, MPI, Size(4, 8)),
        (MPI_JOBS, {"mpiReplicaSpecs": {"Worker": {"replicas": 3, "template": HAMI}}}, Size(3, 0)),
        (MPI_JOBS, MPI | {"runPolicy": {"schedulingPolicy": {"minAvailable": 3}}}, Size(2, 4)),
        (MPI_JOBS, {"mpiReplicaSpecs": {"Worker": role("many", 1)}}, None),
        (groups.PYTORCH_JOBS, TORCH, Size(4, 25)),
        (groups.PYTORCH_JOBS, TORCH | {"elasticPolicy": {"minReplicas": 2}}, Size(2, 9)),
        (groups.VOLCANO_GROUPS, {"minMember": 3, "minResources": {"nvidia.com/gpu": "9"}}, Size(3, 9, "all-pods")),
        (groups.KAI_GROUPS, {"minMember": 1, "subGroups": SUBGROUPS}, Size(4, 0, "all-pods")),
        (groups.COSCHEDULING_GROUPS, [], None),
        (groups.KUBERNETES_GROUPS, {"schedulingPolicy": {"gang": {"minCount": 4}}}, Size(4, 0, "all-pods")),
        (groups.KUBERNETES_GROUPS, {"schedulingPolicy": {"basic": {}}}, Size(1, 0, "all-pods")),
        (groups.WORKLOADS, {"podGroups": [gang("driver", 2), gang("node", 3)]}, Size(3, 0, "all-pods")),
        (groups.WORKLOADS, {"podGroups": [gang("driver", 2)]}, None),
    ],
)
def test_an_object_tells_the_size(resource, spec, size):
    assert read_size(Source(resource, "x", "node"), {"spec": spec}, READER) == size


def test_kai_needs_only_the_first_subgroups_at_each_level():
    replicas = [{"name": f"prefill-{n}", "parent": "prefill", "minMember": 8} for n in range(4)]
    others = [{"name": "prefill", "minSubGroup": 3}, {"name": "decode", "minMember": 2}, {"name": "x", "minMember": 5}]
    body = {"spec": {"minSubGroup": 2, "subGroups": others + replicas}}
    parts = ("prefill-2", "decode", "prefill-3", "x")
    sizes = [read_size(Source(groups.KAI_GROUPS, "pg", part), body, READER) for part in parts]
    assert [(size.members, size.is_spare) for size in sizes] == [(26, False), (26, False), (26, True), (26, True)]


def test_a_booking_that_an_earlier_release_wrote_is_read():
    assert read_charge('{"project":"p","group":"g","booking":{"id":"a","left":3}}').booking == Booking("a", 3)
