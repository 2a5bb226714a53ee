"""Which nodes a pod's selector, required node affinity and tolerations allow."""

from typing import NamedTuple

from gpuledger.model.gpus.models import models_allowed_by
from gpuledger.model.nodes.node import Node, Taint
from gpuledger.model.pods.pinning import REQUIRED
from gpuledger.model.requirements import Requirement, read_requirements
from gpuledger.model.values import Json

NODE_NAME = "metadata.name"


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
        facts = {**(node.machine.node_labels or {}), NODE_NAME: node.name}
        return (
            all(rule.holds(facts) for rule in self.selector)
            and (self.terms is None or any(term and all(rule.holds(facts) for rule in term) for term in self.terms))
            and all(any(toleration.covers(taint) for toleration in self.tolerations) for taint in node.taints)
        )

    def meeting(self, other: "Constraints") -> "Constraints":
        """With the terms of a volume too."""
        if not (self.terms and other.terms):
            return self._replace(terms=self.terms or other.terms)
        return self._replace(terms=tuple(own + more for own in self.terms for more in other.terms if own and more))

    def models(self) -> tuple[str, ...]:
        """The GPU models that it names."""
        named = (models_allowed_by((*self.selector, *term)) for term in self.terms or [()])
        return tuple(sorted(set[str]().union(*named)))

    def narrowed_terms(self, more: tuple[Requirement, ...]) -> list[Json]:
        """As in a pod's spec. An empty term matches no node, and must stay empty."""

        def term_of(rules: tuple[Requirement, ...]) -> Json:
            term: Json = {}
            for rule in rules:
                term.setdefault("matchFields" if rule.key == NODE_NAME else "matchExpressions", []).append(
                    rule.to_json()
                )
            return term

        return [term_of(term and term + more) for term in self.terms] if self.terms else [term_of(more)]


def read_constraints(spec: Json) -> Constraints:
    affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
    terms = read_terms(affinity.get(REQUIRED))
    tolerations = tuple(map(read_toleration, spec.get("tolerations") or ()))
    return Constraints(read_requirements(spec.get("nodeSelector"), None), terms, tolerations)


def read_terms(required: Json | None) -> tuple[tuple[Requirement, ...], ...] | None:
    if not required:
        return None
    return tuple(
        read_requirements(None, [*(term.get("matchExpressions") or ()), *(term.get("matchFields") or ())])
        for term in required.get("nodeSelectorTerms") or ()
    )


def read_toleration(toleration: Json) -> Toleration:
    value = None if toleration.get("operator") == "Exists" else toleration.get("value") or ""
    return Toleration(toleration.get("key") or "", value, toleration.get("effect") or "")
