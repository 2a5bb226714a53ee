"""Our entries in the MutatingWebhookConfigurations: which requests the API server sends to the webhook."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass

from gpuledger.controller.admission import conditions as cel
from gpuledger.controller.admission.replicas import SERVICES
from gpuledger.controller.admission.webhook import CLAIM_ROUTE, CREATOR_ROUTE, ROUTE, UPDATE_ROUTE
from gpuledger.controller.settings import Settings
from gpuledger.model import names
from gpuledger.model.gpus.resources import GpuResources
from gpuledger.model.values import Json

_NAME = "kubernetes.io/metadata.name"
_NEW_PODS = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "scope": "*", "operations": ["CREATE"]}
_RULES = {
    ROUTE: _NEW_PODS,
    UPDATE_ROUTE: _NEW_PODS | {"operations": ["UPDATE"]},
    CREATOR_ROUTE: _NEW_PODS | {"apiGroups": ["batch"], "resources": ["jobs"], "operations": ["CREATE", "UPDATE"]},
    CLAIM_ROUTE: _NEW_PODS | {"apiGroups": ["resource.k8s.io"], "resources": ["resourceclaims"]},
}
_LAST_SECONDS = 10
_TRY_SECONDS = 3
"""For a request that has another try to come, or can do without us."""


@dataclass(frozen=True)
class Entries:
    """Every default is spelt out, so that they equal what the API server stores."""

    settings: Settings
    resources: GpuResources
    gates_claims: bool
    urls: Sequence[str]
    """With none, the replicas are reached by their Services."""
    ca_bundle: bytes
    stored: Sequence[Json]

    def behind_a_policy(self) -> list[Json]:
        """Those for pods are then never called. They stay, so that nothing passes should the policy go."""
        return [*self.for_ungated_pods(), *self._for_claims()]

    def alone(self) -> list[Json]:
        """For where no policy is in force. Their first call is made even for a pod that brings the gate along."""
        undoes = cel.undoes_admission(self.resources, self.settings.tolerations)
        return [
            *self.for_ungated_pods(first_for_all=True),
            self._entry("tolerations", UPDATE_ROUTE, undoes),
            self._entry("creator", CREATOR_ROUTE, cel.needs_its_creator(self.resources)),
            *self._for_claims(),
        ]

    def for_ungated_pods(self, *, first_for_all: bool = False) -> list[Json]:
        """One for each address. Each is skipped once the pod has the gate, and only the last may refuse it."""
        tries = len(self.urls or SERVICES) - 1
        gpus = cel.asks_for_gpus(self.resources)
        either = cel.may_have_gpus(self.resources) if self.gates_claims else gpus

        def gating(name: str, asks: str, address: int, on_failure: str) -> Json:
            ungated = [] if first_for_all and address == 0 else [cel.LACKS_THE_GATE]
            return self._entry(name, ROUTE, " && ".join([*ungated, asks, cel.can_be_held()]), address, on_failure)

        claims = gating("claims", cel.has_claims_alone(self.resources), tries, self.settings.claims_failure_policy)
        return [
            *(gating(f"try-{address + 1}", either, address, "Ignore") for address in range(tries)),
            gating("gate", gpus, tries, self.settings.failure_policy),
            *([claims] if self.gates_claims else []),
        ]

    def _for_claims(self) -> list[Json]:
        return [self._entry("replaced-claims", CLAIM_ROUTE, "has(object.spec.devices)")] if self.gates_claims else []

    def _entry(self, stem: str, route: str, condition: str, address: int = -1, on_failure: str = "Ignore") -> Json:
        name = f"{stem}.gpuledger.io"
        selector: Json = next((each["namespaceSelector"] for each in self.stored if each["name"] == name), {})
        return {
            "name": name,
            "admissionReviewVersions": ["v1"],
            "clientConfig": self._address(address, route) | {"caBundle": b64encode(self.ca_bundle).decode()},
            "rules": [_RULES[route]],
            "namespaceSelector": namespace_selector(self.settings.gate_namespaces, selector),
            "objectSelector": {},
            "matchConditions": [{"name": "concerns-gpuledger", "expression": condition}],
            "matchPolicy": "Equivalent",
            "reinvocationPolicy": "IfNeeded",
            "sideEffects": "None",
            "failurePolicy": on_failure,
            "timeoutSeconds": _LAST_SECONDS if on_failure == "Fail" else _TRY_SECONDS,
        }

    def _address(self, index: int, route: str) -> Json:
        if self.urls:
            return {"url": self.urls[index] + route}
        return {"service": {"namespace": names.HOME_NAMESPACE, "name": SERVICES[index], "port": 443, "path": route}}


def urls_in(entries: Sequence[Json]) -> list[str]:
    urls = (entry["clientConfig"].get("url", "") for entry in entries)
    return list(dict.fromkeys(url.removesuffix(ROUTE) for url in urls if url.endswith(ROUTE)))


def namespace_selector(only: Sequence[str], stored: Json) -> Json:
    """Our rules, beside whatever others added to `stored`.

    AKS and GKE Autopilot exclude their own namespaces there, and would do so again as often as we undid it.
    """
    ours = [
        {"key": _NAME, "operator": "NotIn", "values": list(names.SYSTEM_NAMESPACES)},
        {"key": names.EXEMPT, "operator": "NotIn", "values": ["true"]},
        *([{"key": _NAME, "operator": "In", "values": list(only)}] if only else []),
    ]
    kept = [
        rule
        for rule in stored.get("matchExpressions") or ()
        if not _only_we_write(rule) or any(_stands_for(rule, own) for own in ours)
    ]
    missing = [own for own in ours if not any(_stands_for(rule, own) for rule in kept)]
    return stored | {"matchExpressions": [*kept, *missing]}


def _only_we_write(rule: Json) -> bool:
    return bool(rule["key"] == names.EXEMPT or (rule["key"], rule["operator"]) == (_NAME, "In"))


def _stands_for(rule: Json, own: Json) -> bool:
    """A platform may sort the values, or add its namespaces to the ones that we exclude."""
    if (rule["key"], rule["operator"]) != (own["key"], own["operator"]):
        return False
    values = set(rule["values"])
    return values == set(own["values"]) if _only_we_write(own) else values >= set(own["values"])
