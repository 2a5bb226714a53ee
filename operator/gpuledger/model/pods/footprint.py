"""What a pod takes of a node, and what it asks of one."""

from collections import Counter
from typing import NamedTuple

from gpuledger.model import names
from gpuledger.model.gpus.models import models_allowed_by
from gpuledger.model.gpus.resources import Amounts, pod_request
from gpuledger.model.nodes.node import PORT, Quantities, quantities_in
from gpuledger.model.pods.constraints import Constraints, read_constraints
from gpuledger.model.pods.pinning import REQUIRED
from gpuledger.model.pods.status import has_ended
from gpuledger.model.requirements import read_requirements
from gpuledger.model.task import PodText
from gpuledger.model.values import Json, one_copy, shared

_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class Footprint(NamedTuple):
    takes: Quantities = ()
    """Besides its GPUs."""
    constraints: Constraints | None = None
    """None where the pod itself is not known, as in a trace."""
    may_preempt: bool = False
    has_whole_gpus: bool = True
    """If not, as with claims and fractions, only the scheduler can tell where they are free."""
    has_wishes: bool = False
    """For which no node is named: another scheduler, spread constraints or preferred affinities."""
    depends_on_pods: bool = False
    """It has a required pod affinity or spread, so a node with room may still not do."""
    has_volumes: bool = False
    preferred_models: tuple[str, ...] = ()
    topology: str | None = None
    """The label whose value the nodes of its group must share."""


class Occupant(NamedTuple):
    """A pod without GPUs, on its node."""

    node: str
    takes: Quantities
    priority: int = 0
    is_lasting: bool = False


def read_footprint(pod: PodText, spec: Json, request: Amounts, *, has_whole_gpus: bool) -> Footprint:
    affinity, spread = spec.get("affinity") or {}, spec.get("topologySpreadConstraints") or ()
    to_nodes, *to_pods = (affinity.get(key) or {} for key in ("nodeAffinity", "podAffinity", "podAntiAffinity"))
    is_ours = spec.get("schedulerName") in (None, "default-scheduler")
    return one_copy(
        Footprint(
            takes=_takes(spec, request),
            constraints=read_constraints(spec),
            may_preempt=spec.get("preemptionPolicy") != "Never",
            has_whole_gpus=has_whole_gpus,
            has_wishes=bool(not is_ours or spread or any(each.get(_PREFERRED) for each in (to_nodes, *to_pods))),
            depends_on_pods=any(each.get(REQUIRED) for each in to_pods)
            or any(each.get("whenUnsatisfiable") == "DoNotSchedule" for each in spread),
            has_volumes=bool(volume_claims(spec)),
            preferred_models=_preferred_models(to_nodes.get(_PREFERRED) or []),
            topology=pod.label_or_annotation(names.GROUP_TOPOLOGY),
        )
    )


def read_occupant(body: Json) -> Occupant | None:
    spec = body["spec"]
    if not spec.get("nodeName") or has_ended(body):
        return None
    takes = _takes(spec, pod_request(spec))
    return Occupant(shared(spec["nodeName"]), takes, spec.get("priority") or 0, spec.get("restartPolicy") == "Always")


def volume_claims(spec: Json) -> list[str]:
    claims = (volume.get("persistentVolumeClaim") for volume in spec.get("volumes") or ())
    return [claim["claimName"] for claim in claims if claim]


def _takes(spec: Json, request: Amounts) -> Quantities:
    ports = (port for container in spec.get("containers") or () for port in container.get("ports") or ())
    on_every_address = (port for port in ports if port.get("hostPort") and port.get("hostIP") in (None, "0.0.0.0"))
    taken = sorted({f"{PORT}{port['hostPort']}/{port.get('protocol', 'TCP')}" for port in on_every_address})
    return one_copy((*quantities_in(request), ("pods", 1), *((port, 1) for port in taken)))


def _preferred_models(terms: list[Json]) -> tuple[str, ...]:
    weights = Counter[str]()
    for term in terms:
        rules = read_requirements(None, (term.get("preference") or {}).get("matchExpressions"))
        weights.update(dict.fromkeys(sorted(models_allowed_by(rules)), term.get("weight", 1)))
    return tuple(model for model, _ in weights.most_common())
