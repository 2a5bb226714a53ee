"""A suggestion with its simulated effect, for a whole cluster or for each GPU model."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from gpuledger.errors import UserError
from gpuledger.formats.wording import counted, span
from gpuledger.model.quotas.quota import Limit, Quota
from gpuledger.planning.caveats import sentences
from gpuledger.planning.fleet import most_gpus
from gpuledger.planning.outcomes import Comparison, Outcome, actual, outcome_of, simulated
from gpuledger.planning.replay import Policy, Progress, replay
from gpuledger.planning.suggestions import Adviser, Options, Suggestion, unique_names
from gpuledger.planning.workload import Caveat, Task, Workload

Progresses = Callable[[str], Progress | None]


class Goal(NamedTuple):
    """With neither a number of GPUs nor a wait, the pool is as large as the cluster was."""

    gpus: int | None = None
    max_wait: float | None = None
    before: Policy | None = None
    before_title: str = ""


class Advice(NamedTuple):
    suggestion: Suggestion
    comparison: Comparison
    over_target: list[str]
    gpu_model: str | None
    present: int | None


def advise(workload: Workload, goal: Goal, options: Options, progress: Progresses) -> Advice:
    adviser, kind = Adviser(workload, options), f"{options.gpu_model} GPU" if options.gpu_model else "GPU"
    if goal.max_wait is not None:
        suggestion, run = adviser.for_wait(goal.max_wait, lambda gpus: progress(f"Trying {counted(gpus, kind)}"))
    elif gpus := goal.gpus or workload.gpus:
        suggestion = adviser.for_gpus(gpus)
        run = replay(workload.on(gpus), suggestion.policy, progress("Replaying the suggestion"))
    else:
        how = "--nodes 4x8:MODEL" if options.gpu_model else "--gpus N or --nodes 8x8"
        raise UserError(
            f"The number of {kind}s is not known. Pass {how}, or --max-wait 1h to find how many are needed."
        )
    after = outcome_of("under this suggestion", workload.on(suggestion.gpus), suggestion.policy, run)
    before = _baseline(workload, goal, suggestion, progress("Replaying for comparison"))
    over_target = [
        f"The target is for all tasks together. The p95 wait of {name} is {span(line.p95_wait_seconds)}."
        for name, line in after.figures.lines.items()
        if goal.max_wait is not None and (line.p95_wait_seconds or 0) > goal.max_wait
    ]
    present = most_gpus(workload.recorded_nodes or workload.nodes) or None
    return Advice(suggestion, Comparison(after, before), over_target, options.gpu_model, present)


def _baseline(workload: Workload, goal: Goal, suggestion: Suggestion, progress: Progress | None) -> Outcome:
    if goal.before:
        sized = workload.on(suggestion.gpus) if goal.before.has_percentages and not workload.gpus else workload
        return simulated(
            goal.before_title, sized, suggestion.policy._replace(quotas=goal.before.quotas), progress=progress
        )
    one_queue = suggestion.policy._replace(quotas=[Quota("all", Limit(suggestion.gpus))])
    title, sized = "under one limit with no guarantees", workload.on(suggestion.gpus)
    return actual(workload) or simulated(title, sized, one_queue, progress=progress)


def has_several_models(workload: Workload) -> bool:
    """By its nodes, or with none by its tasks, if each of those names one."""
    if workload.nodes:
        return len({stay.model for stay in workload.nodes} - {None}) > 1
    asked = {task.request.gpu_models for task in workload.tasks}
    return len(asked) > 1 and all(len(models) == 1 for models in asked)


def _tasks_by_model(workload: Workload, options: Options, progress: Progresses) -> dict[str | None, list[Task]]:
    """The model that it had, else the only one that it asked for, else the one that a replay with no limit gives it."""

    def known(task: Task) -> str | None:
        return task.model or (task.request.gpu_models[0] if len(task.request.gpu_models) == 1 else None)

    given, by_model = {}, defaultdict(list)
    if workload.is_trace and any(stay.model for stay in workload.nodes) and not all(map(known, workload.tasks)):
        given = {each.task: each.model for each in replay(workload, options.settings, progress("Placing")).attempts}
    for task in workload.tasks:
        by_model[known(task) or given.get(task)].append(task)
    return by_model


def advise_by_model(
    workload: Workload, goal: Goal, options: Options, progress: Progresses
) -> tuple[list[Advice], list[str]]:
    """Also returns notes."""
    by_model, present = _tasks_by_model(workload, options, progress), {stay.model for stay in workload.nodes}
    models = sorted(filter(None, by_model))
    if not models:
        raise UserError("No task has a GPU model. A trace needs the column gpu_model for --by gpu-model.")
    # With no target, only the GPUs that were there can be divided. Unless none was, which `advise` explains.
    absent = [model for model in models if goal.max_wait is None and model not in present]
    sized = [model for model in models if model not in absent] or models
    caveats = (
        Caveat(
            "had no GPU model, or asked for several and never ran. Such a task is in no pool.", by_model.get(None, [])
        ),
        *(
            Caveat(f"wanted {model}, and the cluster had none. --max-wait sizes it.", by_model[model])
            for model in absent
        ),
    )
    pools = [
        advise(
            _of_model(workload, model, by_model[model]), goal, options._replace(pool=name, gpu_model=model), progress
        )
        for model, name in zip(sized, unique_names(sized, set()), strict=True)
    ]
    return pools, sentences(caveats, workload)


def _of_model(workload: Workload, model: str, tasks: list[Task]) -> Workload:
    own = {task: replace(task, request=task.request._replace(gpu_models=(model,))) for task in tasks}
    return workload._replace(
        tasks=list(own.values()),
        actual=workload.actual and [replace(each, task=own[each.task]) for each in workload.actual if each.task in own],
        nodes=[stay for stay in workload.nodes if stay.model == model],
        recorded_nodes=[stay for stay in workload.recorded_nodes if stay.model == model],
        caveats=[each._replace(tasks=[own[t] for t in each.tasks if t in own]) for each in workload.caveats],
    )
