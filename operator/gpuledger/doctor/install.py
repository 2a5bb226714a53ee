"""Whether gpuledger's own objects are there, current and at work."""

import asyncio
import time
from collections.abc import Iterator

import yaml

from gpuledger.bundled import CRD, MANIFESTS
from gpuledger.doctor.findings import Verdict
from gpuledger.formats.wording import some_of
from gpuledger.kube.admission import hole_in_protection
from gpuledger.kube.api import NAMESPACES, OPERATOR, QUOTAS, WEBHOOKS, Api, ApiError, pod_path
from gpuledger.kube.lease import LEASE, RENEW_SECONDS
from gpuledger.model import names
from gpuledger.model.operator_settings import OperatorSettings
from gpuledger.model.pods.pod import gates_of
from gpuledger.model.quotas.quota import read_quota
from gpuledger.model.requirements import read_requirements
from gpuledger.model.values import Json

NOT_INSTALLED = "GpuQuota is not installed."
_APPLY = "Run `helm upgrade`, or apply all the manifests of this version."
_LOGS = f"See `kubectl -n {names.HOME_NAMESPACE} get pods`, and their logs."
_DEFINITION = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/gpuquotas.gpuledger.io"
_ACCOUNT = f"system:serviceaccount:{names.HOME_NAMESPACE}:gpuledger"
_ACCOUNT_GROUPS = ["system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{names.HOME_NAMESPACE}"]
_RENEWAL_PATIENCE_SECONDS = 3 * RENEW_SECONDS
# It passes the `restricted` Pod Security Standard, and a ResourceQuota that demands requests.
_TRIAL_POD = {
    "metadata": {"generateName": "gpuledger-doctor-"},
    "spec": {
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [
            {
                "name": "main",
                "image": "never-pulled:1",
                "resources": {"limits": {"nvidia.com/gpu": "1", "cpu": "100m", "memory": "128Mi"}},
                "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
            }
        ],
    },
}


async def crd(api: Api) -> Verdict:
    if not (installed := await api.find(_DEFINITION)):
        return Verdict("problem", NOT_INSTALLED, "Install gpuledger, or check your kubectl context.")
    ours, theirs = (set(_fields(_schema(each))) for each in (yaml.safe_load(CRD.read_bytes()), installed))
    if lacking := sorted(ours - theirs, key=lambda name: (name.count("."), name)):
        return Verdict("problem", f"It is older than this command, and drops {some_of(lacking)}.", _APPLY)
    return Verdict("ok", "GpuQuota is installed, with every field of this version.")


async def leader(api: Api) -> Verdict:
    """By seeing the Lease renewed, since the time in it is from another machine's clock."""
    first, until = await api.find(LEASE), time.monotonic() + _RENEWAL_PATIENCE_SECONDS
    while first and time.monotonic() < until:
        await asyncio.sleep(0.25)
        spec = (await api.find(LEASE) or first)["spec"]
        if spec.get("renewTime") != first["spec"].get("renewTime") and (holder := spec.get("holderIdentity")):
            name, deployment = holder.rpartition("_")[0], await api.find(OPERATOR) or {}
            if (deployment.get("status") or {}).get("readyReplicas") == 1:
                return Verdict("warning", f"{name} leads, and no second replica is ready.", _LOGS)
            return Verdict("ok", f"{name} leads.")
    return Verdict("problem", "No replica leads, so no held pod is released.", _LOGS)


async def gate(api: Api, namespace: str, settings: OperatorSettings) -> Verdict:
    """A dry run: the pod goes through admission, and is not stored."""
    try:
        pod = await api.request("POST", pod_path(namespace), _TRIAL_POD, params={"dryRun": "All"}, timeout=30)
    except ApiError as error:
        if "gpuledger.io" not in str(error) or error.status != 500:
            raise
        reach = "If the pods are ready, let the API server reach them on port 9443."
        return Verdict("problem", f"New GPU pods are refused. {error}", f"{_LOGS} {reach}")
    if names.GATE in gates_of(pod["spec"]):
        return Verdict("ok", f"A GPU pod in {namespace} comes back with the gate.")
    passes = f"A GPU pod in {namespace} comes back without the gate"
    if on_purpose := "the operator only records" if settings.record_only else await _why_left_out(api, namespace):
        return Verdict("warning", f"{passes}, since {on_purpose}.", "If that is meant, try another with --namespace.")
    return Verdict("problem", f"{passes}, so no quota holds it.", f"The webhook is missing or fails open. {_LOGS}")


async def protection(api: Api) -> Verdict:
    if hole := await hole_in_protection(api):
        return Verdict("problem", hole, _APPLY)
    return Verdict("ok", "Only an admin can release a pod by hand.")


async def rights(api: Api) -> Verdict:
    if lacking := await _lacking(api, "base/operator-rbac.yaml"):
        return Verdict("problem", f"The operator may not {some_of(lacking)}.", _APPLY)
    quotas = [read_quota(body) async for body in api.items(QUOTAS)]
    evicting = [quota.name for quota in quotas if quota.evicts and quota.enforced]
    if evicting and (lacking := await _lacking(api, "components/eviction/rbac.yaml")):
        advice = "Set the chart's eviction.enabled, or add the component `eviction`."
        return Verdict("problem", f"{some_of(evicting)} would evict, but the operator may not {lacking[0]}.", advice)
    return Verdict("ok", "The operator has every right that it needs.")


async def _lacking(api: Api, manifest: str) -> list[str]:
    """Of the rights in that file."""
    roles = [each for each in yaml.safe_load_all((MANIFESTS / manifest).read_bytes()) if "rules" in each]
    wanted = [right for role in roles for right in _rights_in(role)]
    path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    asked = ({"spec": {"user": _ACCOUNT, "groups": _ACCOUNT_GROUPS, "resourceAttributes": each}} for each in wanted)
    answers = [await api.request("POST", path, question) for question in asked]
    refused = (right for right, answer in zip(wanted, answers, strict=True) if not answer["status"]["allowed"])
    return [f"{right['verb']} {right['resource']}/{right['subresource']}".rstrip("/") for right in refused]


def _rights_in(role: Json) -> Iterator[Json]:
    for rule in role["rules"]:
        where = {"group": rule["apiGroups"][0], "namespace": role["metadata"].get("namespace", "")}
        for kind, _, part in (resource.partition("/") for resource in rule["resources"]):
            what = {"resource": kind, "subresource": part, "name": rule.get("resourceNames", [""])[0]}
            yield from (where | what | {"verb": verb} for verb in rule["verbs"])


async def _why_left_out(api: Api, namespace: str) -> str | None:
    labels = (await api.get(f"{NAMESPACES}/{namespace}"))["metadata"].get("labels") or {}
    if namespace in names.SYSTEM_NAMESPACES or labels.get(names.EXEMPT) == "true":
        return "that namespace is exempt"
    entries = (await api.find(WEBHOOKS) or {}).get("webhooks")
    selector = entries[0]["namespaceSelector"] if entries else {}
    for rule in read_requirements(selector.get("matchLabels"), selector.get("matchExpressions")):
        if not rule.holds(labels):
            return f"--gate-namespaces, or your platform, leaves it out of the webhook by {rule.key}"
    return None


def _schema(definition: Json) -> Json:
    schema: Json = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    return schema


def _fields(schema: Json, prefix: str = "") -> Iterator[str]:
    for name, inner in (schema.get("items", schema).get("properties") or {}).items():
        yield prefix + name
        yield from _fields(inner, f"{prefix}{name}.")
