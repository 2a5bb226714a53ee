"""A pod that names its node can carry no gate. So admission *pins* it: the scheduler may choose only that node."""

from gpuledger.model.values import Json

MIRROR = "kubernetes.io/config.mirror"
"""Marks the copy of a static pod. No kubelet runs such a copy, so the mark gains a forger nothing."""
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
ANY_TAINT = {"operator": "Exists", "effect": "NoSchedule"}
"""A kubelet heeds none of these taints, so they did not stop a pod that named its node."""


def pin_to(node: str) -> Json:
    return {"key": "metadata.name", "operator": "In", "values": [node]}


def node_terms(spec: Json) -> list[Json]:
    affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
    return (affinity.get(REQUIRED) or {}).get("nodeSelectorTerms") or []


def is_pinned(spec: Json, node: str) -> bool:
    terms = node_terms(spec)
    return (
        bool(terms)
        and all(pin_to(node) in (term.get("matchFields") or ()) for term in terms)
        and ANY_TAINT in (spec.get("tolerations") or ())
    )
