"""Keeps the admission policies where the cluster serves them, and finds out by trying whether they are in force.

Reading them would not tell: an API server can store a policy and not apply it, as when the feature gate is off. The
operator may not create pods, so the policy also answers one Event, which is sent as a dry run.
"""

import json
import logging
from collections.abc import Iterator
from pathlib import Path
from string import Template

import yaml

from gpuledger.controller.admission import conditions as cel
from gpuledger.controller.admission.entries import namespace_selector
from gpuledger.controller.admission.mutation import MARKS
from gpuledger.controller.admission.owned import keep
from gpuledger.controller.settings import Settings
from gpuledger.kube.api import ADMISSION, NAMESPACES, Api
from gpuledger.model import names
from gpuledger.model.gpus.resources import GpuResources
from gpuledger.model.pods.pinning import ANY_TAINT, REQUIRED
from gpuledger.model.pods.tolerations import NAMES_BY_TAINT, NVIDIA_TAINT, VENDOR_TAINTS
from gpuledger.model.values import Json

log = logging.getLogger(__name__)

_SOURCE = yaml.safe_load(Path(__file__).with_name("policies.yaml").read_bytes())
_PROBE = "gpuledger-policy-probe"
_ANSWER = "in force"
_PROBE_SECONDS = 3
_PLURALS = {
    "MutatingAdmissionPolicy": "mutatingadmissionpolicies",
    "MutatingAdmissionPolicyBinding": "mutatingadmissionpolicybindings",
}


class Policies:
    def __init__(self, api: Api, settings: Settings) -> None:
        self._api = api
        self._settings = settings
        self._were_in_force: bool | None = None

    async def keep(self, resources: GpuResources, owner: Json, *, gates_claims: bool) -> bool:
        """Returns whether they are in force."""
        if version := await self._served_version():
            for kind, name, spec in policy_specs(self._settings, resources, gates_claims=gates_claims):
                path = f"{ADMISSION}/{version}/{_PLURALS[kind]}/{name}"
                body = {"apiVersion": f"admissionregistration.k8s.io/{version}", "kind": kind, "spec": spec}
                wanted = body if self._settings.wants_policy else None
                await keep(self._api, path, await self._api.find(path), wanted, owner)
        if not self._settings.wants_policy:
            return False
        in_force = bool(version) and await self._answers()
        if in_force != self._were_in_force:
            self._were_in_force = in_force
            state = "is in force" if in_force else "is not seen to work" if version else "is not served here"
            log.info("The admission policy %s, so %s adds the gate.", state, "it" if in_force else "the webhook")
        return in_force

    async def _served_version(self) -> str | None:
        for version in ("v1", "v1beta1"):
            served = await self._api.find(f"{ADMISSION}/{version}") or {}
            if any(each["kind"] in _PLURALS for each in served.get("resources") or ()):
                return version
        return None

    async def _answers(self) -> bool:
        namespace = (*self._settings.gate_namespaces, "default")[0]
        probe = {"metadata": {"name": _PROBE}, "involvedObject": {"namespace": namespace}}
        if not await self._api.find(f"{NAMESPACES}/{namespace}"):
            return False
        path = f"{NAMESPACES}/{namespace}/events"
        event = await self._api.request("POST", path, probe, params={"dryRun": "All"}, timeout=_PROBE_SECONDS)
        return event.get("message") == _ANSWER


def policy_specs(settings: Settings, resources: GpuResources, *, gates_claims: bool) -> Iterator[tuple[str, str, Json]]:
    """Each kind, name and spec. Every default is spelt out, so that they equal what the API server stores."""
    parts = _parts(settings, resources, gates_claims)
    parts |= {name: Template(text).substitute(parts) for name, text in _SOURCE["parts"].items()}

    def filled(text: str) -> str:
        return Template(text).substitute(parts)

    for name, policy in _SOURCE["policies"].items():
        rules = json.loads(filled(json.dumps(policy["rules"])))
        spec = {
            "failurePolicy": policy["failurePolicy"],
            "reinvocationPolicy": "IfNeeded",
            "matchConstraints": {
                "matchPolicy": "Equivalent",
                "objectSelector": {},
                "namespaceSelector": namespace_selector(settings.gate_namespaces, {}),
                "resourceRules": [rule | {"apiVersions": ["v1"], "scope": "Namespaced"} for rule in rules],
            },
            "matchConditions": [{"name": "concerns-gpuledger", "expression": filled(policy["condition"])}],
            "variables": [{"name": key, "expression": filled(text)} for key, text in _SOURCE["variables"].items()],
            "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": filled(policy["mutation"])}}],
        }
        yield "MutatingAdmissionPolicy", name, spec
        yield "MutatingAdmissionPolicyBinding", name, {"policyName": name}


def _parts(settings: Settings, resources: GpuResources, gates_claims: bool) -> dict[str, str]:
    vendors = "".join(f"name.matches(r'{pattern}') ? '{taint}' : " for taint, pattern in NAMES_BY_TAINT.items())
    return {
        "is_gpu": cel.is_gpu(resources),
        "taint_of_name": f"{vendors}name",
        "asks_kai": cel.asks_kai("variables.pod"),
        "can_be_held": cel.can_be_held(),
        "lacks_the_gate": cel.LACKS_THE_GATE,
        "by_a_person": cel.BY_A_PERSON,
        "changes_its_creator": cel.changes_its_creator(),
        "may_undo_a_pin": cel.may_undo_a_pin(),
        "gates_claims": json.dumps(gates_claims),
        "more_tolerations": json.dumps(settings.tolerations),
        "vendor_taints": json.dumps(VENDOR_TAINTS),
        "any_taint": json.dumps(ANY_TAINT),
        "marks": json.dumps(MARKS),
        "nvidia_taint": NVIDIA_TAINT,
        "required": REQUIRED,
        "gate": names.GATE,
        "released_at": names.RELEASED_AT,
        "created_by": names.CREATED_BY,
        "probe": _PROBE,
        "answer": _ANSWER,
    }
