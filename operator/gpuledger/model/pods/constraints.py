"""Which nodes a pod's selector, required node affinity and tolerations allow."""

from functools import lru_cache
from typing import NamedTuple

from gpuledger.model.nodes.node import Node, Taint
from gpuledger.model.requirements import Requirement, read_requirements
from gpuledger.model.values import Json


class Toleration(NamedTuple):
    key: str
    value: str | None
    """None for any."""
    effect: str

    def covers(self, taint: Taint) -> bool:
        return self.key in ("", taint.key) and self.value in (None, taint.value) and self.effect in ("", taint.effect)


class Constraints(NamedTuple):
    selector: tuple[Requirement, ...] = ()
    terms: tuple[tuple[Requirement, ...], ...] | None = None
    """One of them must hold."""
    tolerations: tuple[Toleration, ...] = ()

    def allow(self, node: Node) -> bool:
        facts = {**(node.machine.node_labels or {}), "metadata.name": node.name}
        return (
            all(rule.holds(facts) for rule in self.selector)
            and (self.terms is None or any(term and all(rule.holds(facts) for rule in term) for term in self.terms))
            and all(any(toleration.covers(taint) for toleration in self.tolerations) for taint in node.taints)
        )


def read_constraints(spec: Json) -> Constraints:
    affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution")
    terms = required and tuple(
        read_requirements(None, [*(term.get("matchExpressions") or ()), *(term.get("matchFields") or ())])
        for term in required.get("nodeSelectorTerms") or ()
    )
    tolerations = tuple(map(read_toleration, spec.get("tolerations") or ()))
    return _shared(Constraints(read_requirements(spec.get("nodeSelector"), None), terms, tolerations))


def read_toleration(toleration: Json) -> Toleration:
    value = None if toleration.get("operator") == "Exists" else toleration.get("value") or ""
    return Toleration(toleration.get("key") or "", value, toleration.get("effect") or "")


@lru_cache(maxsize=1024)
def _shared(constraints: Constraints) -> Constraints:
    """One copy for all the pods of a run."""
    return constraints
