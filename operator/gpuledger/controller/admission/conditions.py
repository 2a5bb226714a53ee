"""The CEL by which the API server decides whether to call the webhook. The admission policies share its parts."""

import json
from collections.abc import Sequence

from gpuledger.controller.admission.creator import NOT_A_PERSON
from gpuledger.model import names
from gpuledger.model.gpus import hami, kai
from gpuledger.model.gpus.resources import GpuResources
from gpuledger.model.pods.pinning import ANY_TAINT, MIRROR
from gpuledger.model.values import Json

BY_A_PERSON = f"!request.userInfo.username.matches(r'{NOT_A_PERSON}')"
LACKS_THE_GATE = f"!object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == '{names.GATE}')"
_TEMPLATE = "object.spec.template"


def is_gpu(resources: GpuResources) -> str:
    """Of a resource's `name`."""
    return f"name.matches(r'{resources.pattern}|{hami.SHARES_PATTERN}')"


def asks_kai(pod: str) -> str:
    return " || ".join(
        f"{pod}.?metadata.?annotations[?'{key}'].orValue('').matches(r'{number}')"
        for key, number in kai.NUMBERS.items()
    )


def asks_for_gpus(resources: GpuResources, pod: str = "object", field: str = "requests") -> str:
    """In a pod, the API server has already copied limits into requests. In a Job's template it has not."""
    asks = (
        f"has(c.resources) && has(c.resources.{field}) && c.resources.{field}.exists(name, {is_gpu(resources)} && "
        f"quantity(string(c.resources.{field}[name])).isGreaterThan(quantity('0')))"
    )
    return (
        f"({pod}.spec.containers.exists(c, {asks}) || "
        f"(has({pod}.spec.initContainers) && {pod}.spec.initContainers.exists(c, {asks})) || "
        f"({pod}.?metadata.?annotations.hasValue() && ({asks_kai(pod)})))"
    )


def can_be_held() -> str:
    """A static pod runs whatever becomes of its mirror. KAI's own pods stand for fractions, which are held."""
    labels = json.dumps(kai.HELPER_LABELS)
    is_helper = f"request.namespace in {labels} && object.metadata.?labels[?{labels}[request.namespace]].hasValue()"
    return f"!object.metadata.?annotations[?'{MIRROR}'].hasValue() && !({is_helper})"


def may_have_gpus(resources: GpuResources) -> str:
    return f"(has(object.spec.resourceClaims) || {asks_for_gpus(resources)})"


def has_claims_alone(resources: GpuResources) -> str:
    return f"has(object.spec.resourceClaims) && !{asks_for_gpus(resources)}"


def may_undo_a_pin() -> str:
    tolerates = f"{json.dumps(ANY_TAINT)} in %s.spec.?tolerations.orValue([])"
    return (
        f"has(oldObject.spec.affinity) && (object.spec.?affinity != oldObject.spec.?affinity || "
        f"has(object.spec.nodeName) && {tolerates % 'oldObject'} && "
        f"(!has(oldObject.spec.nodeName) || !({tolerates % 'object'})))"
    )


def undoes_admission(resources: GpuResources, more: Sequence[Json]) -> str:
    """One condition, since the API server evaluates them all, and nearly every update can stop at its first parts."""
    keys = json.dumps([toleration["key"] for toleration in more])
    drops_our_toleration = (
        "object.spec.?tolerations != oldObject.spec.?tolerations && oldObject.spec.?tolerations.orValue([]).exists(t, "
        f"has(t.key) && (t.key.matches(r'{resources.pattern}') || t.key in {keys}) && "
        "!(t in object.spec.?tolerations.orValue([])))"
    )
    return f"({drops_our_toleration} || {may_undo_a_pin()}) && {may_have_gpus(resources)}"


def changes_its_creator() -> str:
    """Of a Job's update."""
    now, before = (
        f"{each}.spec.template.?metadata.?annotations[?'{names.CREATED_BY}']" for each in ("object", "oldObject")
    )
    return f"{before}.hasValue() && {before} != {now}"


def needs_its_creator(resources: GpuResources) -> str:
    """A person's new GPU Job, or an update that would change a Job's creator."""
    limits, requests = (asks_for_gpus(resources, _TEMPLATE, field) for field in ("limits", "requests"))
    has_gpus = f"has({_TEMPLATE}.spec.resourceClaims) || {limits} || {requests}"
    return f"oldObject != null ? {changes_its_creator()} : ({has_gpus}) && {BY_A_PERSON}"
