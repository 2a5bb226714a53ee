"""A suggestion with its simulated effect, for a whole cluster or for each GPU model."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from gpuledger.errors import UserError
from gpuledger.formats.wording import counted, span
from gpuledger.model.quotas.quota import Limit, Quota
from gpuledger.planning.caveats import sentences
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
        how = "--max-wait 1h" if options.gpu_model else "--gpus N, or --max-wait 1h"
        raise UserError(f"The number of {kind}s is not known. Pass {how} to find how many are needed.")
    after = outcome_of("under this suggestion", workload.on(suggestion.gpus), suggestion.policy, run)
    before = _baseline(workload, goal, suggestion, progress("Replaying for comparison"))
    over_target = [
        f"The target is for all tasks together. The p95 wait of {name} is {span(line.p95_wait_seconds)}."
        for name, line in after.figures.lines.items()
        if goal.max_wait is not None and (line.p95_wait_seconds or 0) > goal.max_wait
    ]
    return Advice(suggestion, Comparison(after, before), over_target, options.gpu_model, workload.gpus)


def _baseline(workload: Workload, goal: Goal, suggestion: Suggestion, progress: Progress | None) -> Outcome:
    reserve_after = suggestion.policy.reserve_after
    if goal.before:
        sized = workload.on(suggestion.gpus) if goal.before.has_percentages and not workload.gpus else workload
        return simulated(goal.before_title, sized, goal.before._replace(reserve_after=reserve_after), progress=progress)
    one_queue = Policy([Quota("all", Limit(suggestion.gpus))], reserve_after=reserve_after)
    return actual(workload) or simulated("under one limit with no guarantees", workload, one_queue, progress=progress)


def advise_by_model(
    workload: Workload, goal: Goal, options: Options, progress: Progresses
) -> tuple[list[Advice], list[str]]:
    """A task counts for the model that it had, or else the only one that it asked for. Also returns notes."""
    by_model: defaultdict[str | None, list[Task]] = defaultdict(list)
    for task in workload.tasks:
        asked = task.request.gpu_models
        by_model[task.model or (asked[0] if len(asked) == 1 else None)].append(task)
    models = sorted(filter(None, by_model))
    if not models:
        raise UserError("No task has a GPU model. A trace needs the column gpu_model for --by gpu-model.")
    # With no target, only the GPUs that were there can be divided. Unless none was, which `advise` explains.
    absent = [model for model in models if goal.max_wait is None and model not in workload.present_by_model]
    sized = [model for model in models if model not in absent] or models
    caveats = (
        Caveat("had no GPU model, or asked for several and never ran. Such a task is in no pool.", by_model[None]),
        *(
            Caveat(f"wanted {model}, and the cluster had none. --max-wait sizes it.", by_model[model])
            for model in absent
        ),
        Caveat(
            "ran on a model without asking for it. Such a task counts here, but that model's quota cannot hold it.",
            [task for model in sized for task in by_model[model] if model not in task.request.gpu_models],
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
        present=workload.present_by_model.get(model, ()),
        present_by_model={},
        caveats=[each._replace(tasks=[own[t] for t in each.tasks if t in own]) for each in workload.caveats],
    )
