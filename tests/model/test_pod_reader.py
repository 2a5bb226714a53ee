import pytest

from gpuledger.errors import UserError
from gpuledger.model.gpus.resources import GpuResources
from gpuledger.model.groups.group import Group
from gpuledger.model.namespaces import Namespace
from gpuledger.model.pods.pod import PodReader
from gpuledger.model.requests import request_of

ONE_GPU = {"nvidia.com/gpu": "1"}
JOBSET = {"jobset.sigs.k8s.io/jobset-name": "js", "jobset.sigs.k8s.io/restart-attempt": "1"}
PYTORCH = {"training.kubeflow.org/job-name": "bert"}


def body(labels=None, annotations=None, env=None, limits=ONE_GPU, **spec):
    variables = [{"name": name, "value": value} for name, value in (env or {}).items()]
    return {
        "metadata": {"name": "p", "namespace": "team-a", "labels": labels, "annotations": annotations},
        "spec": {"containers": [{"name": "task", "env": variables, "resources": {"limits": limits}}], **spec},
    }


def read(*parts, **more):
    return PodReader().read(body(*parts, **more))


def test_the_engine_nearest_to_the_user_wins():
    in_order = [
        ("metaflow", {"app.kubernetes.io/part-of": "metaflow"}),
        ("flyte", {"execution-id": "e", "node-id": "n"}),
        ("flyte", {"flyte.org/run": "r"}),
        ("kubeflow", {"pipeline/runid": "r"}),
        ("airflow", {"dag_id": "d", "task_id": "t"}),
        ("prefect", {"prefect.io/flow-run-id": "r"}),
        ("dagster", {"dagster/run-id": "r"}),
        ("argo", {"workflows.argoproj.io/workflow": "w"}),
        ("ray", {"ray.io/cluster": "c"}),
        ("kubeflow", PYTORCH),
        ("spark", {"spark-app-selector": "a", "spark-role": "driver"}),
        ("dask", {"dask.org/cluster-name": "c"}),
        ("jobset", JOBSET),
        ("job", {"batch.kubernetes.io/job-name": "j"}),
    ]
    flow = {"metaflow/flow_name": "F"}
    for position, (engine, own) in enumerate(in_order):
        with_lower = read({key: value for _, labels in in_order[position:] for key, value in labels.items()}, flow)
        assert with_lower.task.engine == engine
        if "pipeline/runid" not in own and own is not JOBSET:  # These two are defined by what lies under them.
            assert with_lower.task == read(own, flow).task


@pytest.mark.parametrize(
    "limits", [{}, {"nvidia.com/gpu": "0"}, {"nvidia.com/gpumem": "3000"}, {"x.io/nvidia.com": "1"}]
)
def test_a_pod_with_no_engine_and_no_gpu_is_no_concern(limits):
    assert read({"app": "web"}, limits=limits) is None


def test_a_pinned_project_wins_over_the_pods_own():
    pod = read({"gpuledger.io/project": "own"})
    assert (request_of(pod).project_in(Namespace("pinned")), request_of(pod).project_in(Namespace())) == (
        "pinned",
        "own",
    )


def test_more_resources_and_annotations_can_be_named():
    reader = PodReader(GpuResources(["gpu.intel.com/i915"]), ["example.com/cost-center"])
    annotations = {"example.com/cost-center": "42", "example.com/token": "secret"}
    pod = reader.read(body(None, annotations, limits={"gpu.intel.com/i915": "2", "gpu-intel.com/i915": "8"}))
    assert (pod.gpus, pod.annotations) == (2, {"example.com/cost-center": "42"})


def test_a_request_wins_over_its_limit_and_overhead_is_added():
    resources = {"requests": {"cpu": "500m"}, "limits": {"cpu": "4", "memory": "1Gi", **ONE_GPU}}
    pod = read(containers=[{"name": "task", "resources": resources}], overhead={"cpu": "250m"})
    assert (pod.cpu_cores, pod.memory_bytes) == (0.75, 2**30)


def test_an_annotation_that_holds_a_token_cannot_be_kept():
    with pytest.raises(UserError, match="metaflow/production_token, which holds tokens"):
        PodReader(more_annotations=["example.com/cost-center", "metaflow/production_token"])


@pytest.mark.parametrize(
    ("labels", "env", "group"),
    [
        ({"gpuledger.io/group": "g", "gpuledger.io/group-size": "3", **PYTORCH}, {"PET_NNODES": "2"}, Group("g", 3)),
        ({"gpuledger.io/group": "g", "gpuledger.io/group-size": "many"}, {}, None),
        ({"gpuledger.io/group": "g", "gpuledger.io/group-size": "-2"}, {}, None),
        (JOBSET, {"MF_WORLD_SIZE": "4"}, Group("jobset/js/1", 4)),
        (JOBSET | {"jobset.sigs.k8s.io/global-replicas": "4"}, {}, None),
        (PYTORCH, {"PET_NNODES": "3", "WORLD_SIZE": "12"}, Group("pytorchjob/bert", 3)),
        (PYTORCH, {"PET_NNODES": "2:8"}, Group("pytorchjob/bert", 2)),
        (PYTORCH, {"WORLD_SIZE": "12"}, None),
        (PYTORCH | {"execution-id": "e", "node-id": "n"}, {"PET_NNODES": "2"}, Group("pytorchjob/bert", 2)),
        ({"ray.io/cluster": "c"}, {}, None),
        ({"batch.kubernetes.io/job-name": "j", "batch.kubernetes.io/controller-uid": "u"}, {}, None),
    ],
)
def test_groups(labels, env, group):
    assert read(labels, env=env).group == group


def test_the_models_that_a_pod_asks_for():
    def term(key, operator, *values):
        return {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}

    terms = [
        term("node.kubernetes.io/instance-type", "In", "g5.xlarge", "m5.large"),
        term("nvidia.com/gpu.product", "NotIn", "Tesla-T4"),
    ]
    affinity = {
        "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms},
        "preferredDuringSchedulingIgnoredDuringExecution": [{"preference": term("gpu.nvidia.com/class", "In", "L4")}],
    }
    selector = {"cloud.google.com/gke-accelerator": "nvidia-h100-80gb"}
    assert read(nodeSelector=selector, affinity={"nodeAffinity": affinity}).gpu_models == ("A10G", "H100")
