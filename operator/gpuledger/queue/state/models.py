"""Where quotas are on GPU models, a request needs room under one model, and its release pins it to that one."""

from collections import defaultdict

from gpuledger.model.gpus.models import model_named_by
from gpuledger.model.pods.constraints import Constraints
from gpuledger.model.quotas.quota import Quota
from gpuledger.model.requests import Request
from gpuledger.model.requirements import Requirement
from gpuledger.queue.nodes.fleet import Fleet
from gpuledger.queue.nodes.wants import want_of
from gpuledger.queue.quotas.assignments import Assignment, Assignments
from gpuledger.queue.quotas.tree import QuotaTree


def assignments_by_model(
    request: Request, named: Assignment, assignments: Assignments, tree: QuotaTree, fleet: Fleet
) -> tuple[dict[str | None, Assignment], tuple[str | None, ...]]:
    """One for each lane that it waits in, the likeliest first. Also the models in the order of its preference."""
    on_models = [tree.quotas[name] for name in named.on_models]
    if not (on_models and (choices := tuple(_choices_of(request, on_models, fleet)))):
        return {None: named}, (None,)
    by_model = ((model, assignments.of(request, (model,))) for model in choices)
    return dict(sorted(by_model, key=lambda each: not any(map(tree.limit, each[1].teams)))), choices


def _choices_of(request: Request, on_models: list[Quota], fleet: Fleet) -> list[str]:
    """In the order of its preference. With none, it goes by the models that it names.

    A model that no node has is a choice only with cause to think that one will come. Pinned to any other, the pod
    would never start.
    """
    present, constraints = _present(request, fleet), request.footprint.constraints or Constraints()
    if request.gpu_models:
        limited = {(quota.match.gpu_model or "").casefold() for quota in on_models}
        absent = [model for model in request.gpu_models if model.casefold() in limited]
    elif constraints.selector or constraints.terms:  # They may tie it to a pool of any model.
        absent = []
    else:
        absent = [quota.match.gpu_model or "" for quota in on_models if quota.nodes == "Autoscaled" or not present]
        if not present and all(quota.limit.amount < request.gpus for quota in on_models):
            absent.append("")  # Or a ban on one model would keep a cluster at zero.
    models = {model.casefold(): model for model in (*absent, *present)}.values()
    preferred = (*request.footprint.preferred_models, *sorted(models))
    return sorted(models, key=preferred.index)


def pin_of(request: Request, model: str, on_models: list[Quota], fleet: Fleet) -> tuple[Requirement, ...]:
    """Rules out the other models. An autoscaler may not know the labels that a node of this one will get."""
    constraints, labels = request.footprint.constraints or Constraints(), defaultdict(set)
    for rule in (rule for term in constraints.terms or () for rule in term if rule.operator == "In"):
        for value in rule.values:
            labels[(model_named_by(rule.key, value) or "").casefold()].add((rule.key, value))
    for each in (*_present(request, fleet), model):
        labels[each.casefold()].update(fleet.model_labels[each])
    limited, own = {(quota.match.gpu_model or "").casefold() for quota in on_models}, model.casefold()
    others = (labels[each] for each in labels.keys() - {"", own} if not limited.isdisjoint((each, own)))
    values = defaultdict(list)
    for key, value in sorted(set[tuple[str, str]]().union(*others) - labels[own]):
        values[key].append(value)
    return tuple(Requirement(key, "NotIn", tuple(each)) for key, each in values.items())


def _present(request: Request, fleet: Fleet) -> list[str]:
    return [model for model in fleet.models_for(want_of(request).after_outages()) if model or not request.gpu_models]
