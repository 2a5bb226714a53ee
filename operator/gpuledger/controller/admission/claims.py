"""A ResourceClaim cannot change, but until its pod has a node it can be deleted and made again with more GPUs."""

from collections.abc import Iterator, Mapping

from gpuledger.model.dra.claims import ask_of, read_claim
from gpuledger.model.dra.inventory import Inventory
from gpuledger.model.dra.pod_claims import Reference
from gpuledger.model.pods.pod import Pod
from gpuledger.model.values import Json

_ENTRY = "resource.kubernetes.io/pod-claim-name"


def why_refused(claim: Json, namespace: str, pods: Mapping[str, Pod], inventory: Inventory) -> str | None:
    """Of a new claim. `pods` are by UID."""
    gpus = ask_of(read_claim({"spec": claim["spec"]}), inventory).gpus
    for pod, reference, is_only_claim in _uses(claim["metadata"], namespace, pods) if gpus else ():
        if pod.charge and not (pod.is_gated or pod.node_name or pod.ended or pod.deletion_deadline):
            # The charge has only the total, which does not tell how large one of several claims was.
            is_known = is_only_claim or not reference.claim
            if gpus > (pod.charge.claimed.gpus if pod.charge.claimed and is_known else 0):
                return (
                    f"the pod {pod.name} has left the GPU queue with another claim in this one's place; "
                    "delete the pod and create it again"
                )
    return None


def _uses(metadata: Json, namespace: str, pods: Mapping[str, Pod]) -> Iterator[tuple[Pod, Reference, bool]]:
    """A claim that is made from a template has no name yet, and only its owner can use it."""
    name, entry = metadata.get("name"), (metadata.get("annotations") or {}).get(_ENTRY)
    owners = [pods[each["uid"]] for each in metadata.get("ownerReferences") or () if each["uid"] in pods]
    for pod in pods.values() if name else owners:
        if pod.claims and pod.namespace == namespace:
            for reference in pod.claims.references:
                if (name and reference.claim == name) or (reference.entry == entry and pod in owners):
                    yield pod, reference, len(pod.claims.references) == 1
