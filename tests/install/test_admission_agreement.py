"""The webhook and the admission policy each spell out "a GPU pod". They must mean the same."""

import pytest

from gpuledger.model import names
from gpuledger.model.gpus import kai
from gpuledger.model.pods.actions import SIGNED_KEYS
from gpuledger.model.pods.pinning import REQUIRED, is_pinned
from tests.install.installing import admitted, start_with
from tests.support.builders import naming, pod

NVIDIA = {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}
CLASS = "deviceclass.resource.kubernetes.io/"
MARKS = {names.RELEASED_AT: "2026-01-01T00:00:00Z", names.CHARGE: "{}", "note": "kept"}
SIGNED = {"note": "kept", names.CREATED_BY: "admin"}


def container(name, limits, **more):
    return {"name": name, "image": "task", "resources": {"limits": limits}, **more}


GPU_PODS = {
    "nvidia": pod("p"),
    "amd": pod("p", resource="amd.com/gpu"),
    "amd partition": pod("p", resource="amd.com/cpx_nps4"),
    "shared": pod("p", resource="nvidia.com/gpu.shared"),
    "mig": pod("p", resource="nvidia.com/mig-3g.40gb"),
    "shared mig": pod("p", resource="nvidia.com/mig-1g.5gb.shared"),
    "with a suffix": pod("p", "1k"),
    "two vendors": pod("p", container={"resources": {"limits": {"nvidia.com/gpu": 1, "amd.com/gpu": 1}}}),
    "one vendor at zero": pod("p", container={"resources": {"limits": {"nvidia.com/gpu": 0, "amd.com/gpu": 1}}}),
    "second container": pod("p", containers=[container("a", {}), container("b", {"nvidia.com/gpu": 2})]),
    "init container": pod("p", 0, initContainers=[container("a", {"nvidia.com/gpu": 1})]),
    "sidecar": pod("p", 0, initContainers=[container("a", {"amd.com/gpu": 1}, restartPolicy="Always")]),
    "another gate": pod("p", schedulingGates=[{"name": "example.com/other"}]),
    "our gate": pod("p", schedulingGates=[{"name": names.GATE}]),
    "our toleration": pod("p", tolerations=[NVIDIA]),
    "a narrower toleration": pod("p", tolerations=[{"key": "nvidia.com/gpu", "value": "a", "effect": "NoSchedule"}]),
    "tolerates all": pod("p", tolerations=[{"operator": "Exists"}]),
    "a copy of a released pod": pod("p", annotations=MARKS),
    "someone else's name": pod("p", annotations={names.CREATED_BY: "mallory"}),
    "a template": pod("p", 0, resourceClaims=[{"name": "c", "resourceClaimTemplateName": "t"}]),
    "a copy with a claim": pod("p", 0, annotations=MARKS, resourceClaims=[{"name": "c", "resourceClaimName": "c"}]),
    "a claim and a gpu": pod("p", resourceClaims=[{"name": "c", "resourceClaimName": "c"}]),
    **{name: pod("p", resource=f"{CLASS}{name}") for name in ("gpu.nvidia.com", "mig.nvidia.com", "gpu.amd.com")},
    **{f"hami {name}": pod("p", 30, resource=f"nvidia.com/gpu{name}") for name in ("mem", "mem-percentage", "cores")},
    **{f"kai {text}": pod("p", 0, annotations={"gpu-fraction": text}) for text in ("0.5", "+.5", "5e-1", "NaN")},
    "kai memory": pod("p", 0, annotations={"gpu-memory": "2000"}),
    "the label of kai's helpers": pod("p", labels={"runai-gpu-group": "g"}),
}
ZONE = {"matchExpressions": [{"key": "zone", "operator": "Exists"}]}
NOT_N2 = {"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["n2"]}]}
N1 = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n1"]}]}
PREFERS = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": ZONE}]}
NAMING = {
    "names its node": pod("p"),
    "and has only a claim": GPU_PODS["a template"],
    "and is a copy": pod("p", annotations=MARKS, tolerations=[{"operator": "Exists", "effect": "NoSchedule"}]),
    "and has terms": pod("p", affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [ZONE, NOT_N2, N1]}}}),
    "and prefers": pod("p", affinity={"nodeAffinity": PREFERS}),
    "and has other affinity": pod("p", affinity={"podAffinity": {}}),
}
GPU_PODS |= {name: naming("n1", body) for name, body in NAMING.items()}
OTHER_PODS = {
    "no resources": pod("p", 0),
    "cpu": pod("p", "500m", resource="cpu"),
    "zero": pod("p", "0"),
    "a class of network cards": pod("p", resource=f"{CLASS}nic.example.com"),
    "no claims": pod("p", 0, resourceClaims=[]),
    "a remark on memory": pod("p", 0, annotations={"gpu-memory": "16Gi", "gpu-fraction": "half"}),
    "a longer name": pod("p", resource="notnvidia.com/gpu"),
    "a dot is no wildcard": pod("p", resource="nvidia-com/gpu"),
    "no gpu and a node": naming("n1", pod("p", 0)),
    "a mirror": pod("p", nodeName="n1"),
    "marks but no gpu": pod("p", 0, annotations=MARKS),
}
ONE_OF_EACH_KIND = ("nvidia", "our gate", "a copy of a released pod", "a template", "kai memory", "names its node")
MORE = {name: pod("p", resource=name) for name in ("gpu.intel.com/i915", "aws.amazon.com/neuroncore")}


def restricted(body):
    """Fit for gpuledger-system, whose Pod Security profile would refuse it for other reasons."""
    safe = {"securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}}
    spec = body["spec"] | {"securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}}
    lists = {key: [each | safe for each in spec.get(key, [])] for key in ("containers", "initContainers")}
    return body | {"spec": spec | lists}


def outcomes(cluster, pods, namespace):
    """Without the pods that are refused, as one with a false creator is where nothing corrects it."""
    stored = {name: admitted(cluster.api, namespace, body) for name, body in pods.items()}
    return {
        name: (
            body["spec"].get("schedulingGates", []),
            sorted(body["spec"].get("tolerations", []), key=str),
            body["metadata"].get("annotations"),
            body["spec"].get("nodeName"),
            body["spec"].get("affinity"),
        )
        for name, body in stored.items()
        if body
    }


def gated(seen):
    return {name for name, (gates, *_) in seen.items() if {"name": names.GATE} in gates}


def left_of_a_signed_copy(cluster):
    copy = pod("p", annotations=MARKS | dict.fromkeys(SIGNED_KEYS, "x"))
    return admitted(cluster.api, cluster.namespace, copy)["metadata"]["annotations"]


def assert_kais_helpers_pass(cluster):
    for namespace, label in kai.HELPER_LABELS.items():
        cluster.ensure_namespace(namespace)
        helper = pod("p", labels={label: "g"})
        assert gated(outcomes(cluster, {"helper": helper, "other": pod("p")}, namespace)) == {"other"}
        assert admitted(cluster.api, namespace, naming("n1", helper))["spec"]["nodeName"] == "n1"


@pytest.mark.parametrize("customised", [False, True], ids=["as shipped", "with more resources and tolerations"])
def test_the_policies_agree_with_the_webhook(cluster, customised):
    pods = {name: restricted(body) for name, body in (GPU_PODS | OTHER_PODS | MORE).items()}
    gpu_pods = {*GPU_PODS, *(MORE if customised else ())}
    settings = {"GPULEDGER_GPU_RESOURCES": ",".join(MORE), "GPULEDGER_TOLERATIONS": "sku=gpu,nvidia.com/gpu"}
    settings = settings if customised else {}
    spared = [cluster.new_namespace({names.EXEMPT: "true"}), "kube-system", names.HOME_NAMESPACE]
    not_exempt = cluster.new_namespace({names.EXEMPT: "false"})
    few = {name: pods[name] for name in ONE_OF_EACH_KIND}
    places = {cluster.namespace: pods} | dict.fromkeys((not_exempt, *spared), few)

    start_with(cluster, "webhook", **settings)
    by_webhook = {where: outcomes(cluster, tried, where) for where, tried in places.items()}
    assert (gated(by_webhook[cluster.namespace]), gated(by_webhook[not_exempt])) == (gpu_pods, set(ONE_OF_EACH_KIND))
    assert by_webhook[cluster.namespace]["a copy of a released pod"][2] == SIGNED
    assert left_of_a_signed_copy(cluster) == SIGNED
    for name in NAMING:
        assert is_pinned(admitted(cluster.api, cluster.namespace, pods[name])["spec"], "n1"), name
    assert all(gated(by_webhook[where]) == {"our gate"} for where in spared)
    assert_kais_helpers_pass(cluster)
    cluster.reset_operators()

    start_with(cluster, "policy", **settings)
    assert left_of_a_signed_copy(cluster) == SIGNED
    for where, expected in by_webhook.items():
        assert outcomes(cluster, places[where], where) == expected, where
    assert_kais_helpers_pass(cluster)
