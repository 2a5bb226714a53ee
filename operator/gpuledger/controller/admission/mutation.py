"""What admission does to a pod, as JSON patches. It keeps no state, and its work is linear in the pod's size."""

import re
from collections.abc import Iterable

from gpuledger.errors import UserError
from gpuledger.model import names
from gpuledger.model.gpus import hami, kai
from gpuledger.model.gpus.resources import GpuResources, container_request
from gpuledger.model.pods.actions import SIGNED_KEYS
from gpuledger.model.pods.pinning import ANY_TAINT, MIRROR, REQUIRED, is_pinned, node_terms, pin_to
from gpuledger.model.pods.pod import gates_of
from gpuledger.model.pods.tolerations import NVIDIA_TAINT, VENDOR_TAINTS, tolerations_for, usual_taint
from gpuledger.model.values import Json

MARKS = (names.RELEASED_AT, names.CHARGE, *SIGNED_KEYS)
"""A copy of a released pod, as `kubectl debug` or a restore makes, must not bring these along."""
_TAINT = re.compile(r"([\w./-]+)(?:=([\w.-]*))?(?::(NoSchedule|PreferNoSchedule|NoExecute))?", re.ASCII)
_UNBIND = {"op": "remove", "path": "/spec/nodeName"}


def toleration_of(taint: str) -> Json:
    """From a taint as `kubectl taint` spells it."""
    if not (match := _TAINT.fullmatch(taint)):
        raise UserError(
            f"--tolerations has {taint!r}. Write KEY, KEY=VALUE or KEY=VALUE:EFFECT, as in sku=gpu:NoSchedule."
        )
    key, value, effect = match.groups()
    test = {"operator": "Equal", "value": value} if value else {"operator": "Exists"}
    return {"key": key, **test, "effect": effect or "NoSchedule"}


def mutation(pod: Json, resources: GpuResources, tolerations: Iterable[Json] = ()) -> list[Json]:
    """For a new pod. It touches only what it names, so fields that we have never heard of are safe.

    Claims may be for network cards, which must not open GPU nodes to a pod. So its tolerations come with its release.
    """
    spec, annotations = pod["spec"], (pod.get("metadata") or {}).get("annotations") or {}
    ours = tolerations_for(_taints_of_its_gpus(pod, resources), tolerations)
    if not (ours or spec.get("resourceClaims")) or MIRROR in annotations:
        return []
    pinning = []
    if node := spec.get("nodeName"):
        pinning, ours = [_UNBIND, *_pinned(spec, node)], [*ours, ANY_TAINT]
    missing = [toleration for toleration in ours if toleration not in (spec.get("tolerations") or ())]
    gate = [] if names.GATE in gates_of(spec) else [{"name": names.GATE}]
    removals = [
        {"op": "remove", "path": "/metadata/annotations/" + key.replace("/", "~1")}
        for key in MARKS
        if key in annotations
    ]
    return [*_appended(spec, "schedulingGates", gate), *_appended(spec, "tolerations", missing), *removals, *pinning]


def restoration(pod: Json, stored: Json, resources: GpuResources, tolerations: Iterable[Json] = ()) -> list[Json]:
    """Puts back our tolerations and our pins where an update undoes them, which the API server would refuse.

    `kubectl apply` replaces whole lists with those in the user's file, and names the node again.
    """
    spec = pod["spec"]
    kept = [_without_seconds(each) for each in spec.get("tolerations") or ()]
    taints = _taints_of_its_gpus(pod, resources) | set(VENDOR_TAINTS if spec.get("resourceClaims") else ())
    ours, pinning = tolerations_for(taints, tolerations), []
    if ours and (node := spec.get("nodeName")) and is_pinned(stored["spec"], node):
        ours.append(ANY_TAINT)
        pinning = [*([] if stored["spec"].get("nodeName") else [_UNBIND]), *_pinned(spec, node)]
    absent = [each for each in ours if each not in kept]
    dropped = [each for each in stored["spec"].get("tolerations") or () if _without_seconds(each) in absent]
    return [*_appended(spec, "tolerations", dropped), *pinning, *_narrowed_again(spec, stored)]


def _narrowed_again(spec: Json, stored: Json) -> list[Json]:
    """A release may have added to its terms, to keep it to one GPU model or one zone."""
    own, narrowed = (
        [term.get("matchExpressions") or [] for term in node_terms(each)] for each in (spec, stored["spec"])
    )
    if names.RELEASED_AT not in (stored["metadata"].get("annotations") or {}) or own == narrowed:
        return []
    if len(own) != len(narrowed) or any(
        rule not in more for rules, more in zip(own, narrowed, strict=True) for rule in rules
    ):
        return []
    path = f"/spec/affinity/nodeAffinity/{REQUIRED}/nodeSelectorTerms"
    return [{"op": "add", "path": path, "value": node_terms(stored["spec"])}]


def _pinned(spec: Json, node: str) -> list[Json]:
    """A node need meet only one of the terms, so each gets the pin."""
    pin, affinity = pin_to(node), spec.get("affinity") or {}
    terms = [
        term if pin in (fields := term.get("matchFields") or []) else term | {"matchFields": [*fields, pin]}
        for term in node_terms(spec) or [{}]
    ]
    of_nodes = (affinity.get("nodeAffinity") or {}) | {REQUIRED: {"nodeSelectorTerms": terms}}
    return [{"op": "add", "path": "/spec/affinity", "value": affinity | {"nodeAffinity": of_nodes}}]


def _taints_of_its_gpus(pod: Json, resources: GpuResources) -> set[str]:
    spec, annotations = pod["spec"], (pod.get("metadata") or {}).get("annotations") or {}
    containers = (*(spec.get("containers") or ()), *(spec.get("initContainers") or ()))
    requests = list(map(container_request, containers))
    taints = {usual_taint(name) for request in requests for name in resources.among(request)}
    # HAMi's webhook, which runs after ours, adds a GPU to a container that asks only for a share of one.
    has_a_share = any(request.get(name, 0) > 0 for request in requests for name in hami.SHARES)
    return taints | {NVIDIA_TAINT} if has_a_share or kai.may_ask(annotations) else taints


def _without_seconds(toleration: Json) -> Json:
    """An update may change `tolerationSeconds`, and the toleration is still the same one."""
    return {field: value for field, value in toleration.items() if field != "tolerationSeconds"}


def _appended(spec: Json, field: str, items: list[Json]) -> list[Json]:
    if items and not spec.get(field):
        return [{"op": "add", "path": f"/spec/{field}", "value": items}]
    return [{"op": "add", "path": f"/spec/{field}/-", "value": item} for item in items]
