"""Which nodes a pod's volumes allow."""

from urllib.parse import quote

from gpuledger.kube.api import NAMESPACES, Api, pod_path
from gpuledger.model.pods.constraints import Constraints, read_terms
from gpuledger.model.pods.footprint import volume_claims
from gpuledger.model.pods.pod import Pod
from gpuledger.model.requirements import Requirement


async def volumes_of(api: Api, pod: Pod) -> list[Constraints] | None:
    """None while one of them keeps it from every node."""
    body = await api.find(pod_path(pod.namespace, pod.name))
    found = [await _of_claim(api, pod.namespace, name) for name in volume_claims(body["spec"])] if body else [None]
    return None if None in found else [each for each in found if each and each.terms]


async def _of_claim(api: Api, namespace: str, name: str) -> Constraints | None:
    if not (claim := await api.find(f"{NAMESPACES}/{namespace}/persistentvolumeclaims/{quote(name, safe='')}")):
        return None
    if volume := claim["spec"].get("volumeName"):
        body = await api.find(f"/api/v1/persistentvolumes/{quote(volume, safe='')}")
        return Constraints(terms=read_terms((body["spec"].get("nodeAffinity") or {}).get("required"))) if body else None
    kind = claim["spec"].get("storageClassName")
    body = await api.find(f"/apis/storage.k8s.io/v1/storageclasses/{kind}") if kind else None
    if not (body and body.get("volumeBindingMode") == "WaitForFirstConsumer"):
        return None
    allowed = (term.get("matchLabelExpressions") or () for term in body.get("allowedTopologies") or ())
    terms = tuple(tuple(Requirement(rule["key"], "In", tuple(rule["values"])) for rule in term) for term in allowed)
    return Constraints(terms=terms or None)
