"""The GPU models on which a waiting request would start at once, if it accepted them."""

from collections.abc import Iterable, Iterator

from gpuledger.model.gpus.models import models_allowed_by
from gpuledger.model.pods.constraints import NODE_NAME, Constraints
from gpuledger.model.requests import Request
from gpuledger.model.requirements import Requirement
from gpuledger.queue import Entry, Queue, Release

_LANES_TRIED = 50


def starts_now_with(queue: Queue, waiting: Iterable[Entry]) -> dict[str, list[str]]:
    """Each is tried alone, on a copy of the queue. The members of a group are not, as one would not start alone."""
    models = sorted({model for node in queue.nodes.values() if node.usable_gpus and (model := node.machine.gpu_model)})
    choosy = [each for each in waiting if each.lane and each.request.gpu_models and not each.group]
    heads = dict(list({each.lane: each.request for each in reversed(choosy)}.items())[-_LANES_TRIED:])
    if not (heads and models[1:]):
        return {}
    # Of those that wait for other models, only the first of each lane can be in the way.
    firsts = {entry.lane.first().id for entry in queue.entries.values() if entry.lane}
    copy = queue.fork({each for each, entry in queue.entries.items() if entry.lane and each not in firsts})
    found = {lane: list(_models_with_room(copy, request, models)) for lane, request in heads.items()}
    return {each.request.id: found[each.lane] for each in choosy if found.get(each.lane)}


def _models_with_room(queue: Queue, request: Request, models: list[str]) -> Iterator[str]:
    for model in models:
        if model not in request.gpu_models:
            before = {each: entry.request for each, entry in queue.entries.items() if entry.lane} | {
                request.id: request
            }
            queue.put(_accepting(request, model, queue))
            steps = iter(lambda: queue.step(queue.now, evict=False), None)
            releases = [step for step in steps if isinstance(step, Release)]
            if any(each.request.id == request.id and each.charge.node for each in releases):
                yield model
            for changed in {request.id, *(each.request.id for each in releases)}:
                queue.put(before[changed])


def _accepting(request: Request, model: str, queue: Queue) -> Request:
    """With that model's nodes in place of each rule that names a model."""

    def others(rules: tuple[Requirement, ...]) -> tuple[Requirement, ...]:
        return tuple(rule for rule in rules if not models_allowed_by([rule]))

    asked, nodes = request.footprint.constraints or Constraints(), queue.nodes.values()
    on_model = (Requirement(NODE_NAME, "In", tuple(node.name for node in nodes if node.machine.gpu_model == model)),)
    terms = tuple(others(term) + on_model for term in asked.terms or [()])
    footprint = request.footprint._replace(constraints=asked._replace(selector=others(asked.selector), terms=terms))
    return request._replace(gpu_models=(model,), footprint=footprint)
