"""What a replay cannot know, and how much of its input each such thing touches."""

from collections.abc import Callable, Iterable, Iterator

from gpuledger.formats.wording import counted, span
from gpuledger.model.quotas.quota import Match, Quota
from gpuledger.planning.fleet import MAX_GPUS, ONE_LARGE_NODE, resized
from gpuledger.planning.pools import ASTRAY, queue_under
from gpuledger.planning.replay import Policy, Run
from gpuledger.planning.workload import Caveat, Task, Workload


def notes_on(workload: Workload, policy: Policy, run: Run) -> list[str]:
    caveats = (*_of_the_replay(workload, policy, run), *workload.caveats)
    return [*sentences(caveats, workload), *_on_the_input(workload), *_on_quotas(workload, policy)]


def sentences(caveats: Iterable[Caveat], workload: Workload) -> list[str]:
    whole = _gpu_seconds(workload.tasks)

    def sentence(caveat: Caveat) -> str:
        tasks = list(dict.fromkeys(caveat.tasks))
        parts = f"{_part(len(tasks), len(workload.tasks))} of tasks, {_part(_gpu_seconds(tasks), whole)} of GPU-hours"
        return f"{counted(len(tasks), 'task')} ({parts}) {caveat.text}"

    return [sentence(each) for each in caveats if each.tasks]


def _gpu_seconds(tasks: list[Task]) -> float:
    return sum(task.request.gpus * task.seconds for task in tasks)


def _part(part: float, whole: float) -> str:
    percent = 100 * part / whole if whole else 0
    return "<1%" if 0 < percent < 1 else ">99%" if 99 < percent < 100 else f"{percent:.0f}%"


def _of_the_replay(workload: Workload, policy: Policy, run: Run) -> Iterator[Caveat]:
    tasks = workload.tasks
    yield Caveat("matched no enforced quota, so no limit applied.", _uncovered(tasks, policy.every_quota))
    if policy.changes:
        early = [task for task in tasks if task.arrives_at < policy.changes[0].at]
        yield Caveat("arrived before the first recorded quota, so no limit applied.", early)
    yield Caveat("asked for more GPUs than the nodes have, or for a model that they lack.", run.unfit)
    yield Caveat("passed the quotas, then waited for a node.", run.crowded_out)
    if all(stay.node == ONE_LARGE_NODE for stay in workload.nodes):
        yield Caveat(
            "asked for several GPUs. The replay has one large node, and real nodes fragment: --nodes gives their size.",
            [task for task in tasks if task.request.gpus > 1],
        )
    if not any(stay.model for stay in workload.nodes) and len({task.request.gpu_models for task in tasks}) > 1:
        yield Caveat(
            "asked for a GPU model. In the replay any GPU will do, unless a quota with that gpuModel sets a limit.",
            [task for task in tasks if task.request.gpu_models],
        )
    if any(quota.per_user or quota.order == "FairShare" for quota in policy.every_quota):
        yield Caveat(
            "had no user. All such tasks count as one user's.", [task for task in tasks if not task.request.user]
        )
    yield Caveat(
        "lost work to an eviction in the replay. There a task keeps no checkpoint, and a time-out ends it.",
        [attempt.task for attempt in run.attempts if attempt.evicted],
    )


def _uncovered(tasks: list[Task], quotas: list[Quota]) -> list[Task]:
    if any(quota.enforced and not quota.pool and quota.match == Match() for quota in quotas):
        return []
    # Every spec that a quota has had, side by side. A department with no match covers only what its members do.
    own = (each for each in quotas if not (each.pool and each.match == Match()))
    queue = queue_under(Quota(str(at), each.limit, each.match, enforced=each.enforced) for at, each in enumerate(own))
    # One that names no model is released under one.
    models = tuple({quota.match.gpu_model for quota in quotas if quota.match.gpu_model})
    asked = ((task, task.request._replace(gpu_models=task.request.gpu_models or models)) for task in tasks)
    return [task for task, request in asked if not queue.assignment_of(request).enforced]


def _on_the_input(workload: Workload) -> Iterator[str]:
    yield from workload.notes
    if seconds := workload.unrecorded_seconds:
        part = _part(min(seconds, length := workload.until - workload.since), length)
        yield f"Nothing was recorded for {span(seconds)} ({part} of the period), so tasks may be missing."


def _on_quotas(workload: Workload, policy: Policy) -> Iterator[str]:
    quotas = {quota.name: quota for quota in policy.every_quota}
    queue = queue_under(quotas.values())
    for stay in resized(workload.nodes, workload.gpus or MAX_GPUS):
        queue.set_node(stay.node, stay.as_node())
    standings = queue.explain().standings()

    def promises_too_much(quota: Quota) -> bool:
        standing = standings[quota.name]
        return (standing.promised or 0) > ((standing.guaranteed or 0) if standing.pool else standing.limit)

    tests: dict[str, Callable[[Quota], object]] = {
        ASTRAY: lambda quota: standings[quota.name].misfit,
        "is smaller than its members' guarantees, so those are scaled down": promises_too_much,
        "has mode Observe, so it holds nothing": lambda quota: not quota.enforced,
        "has an idle time-out, which the replay leaves out": lambda quota: quota.timeouts.idle,
        "has a budget, of which nothing is spent when the replay begins": lambda quota: quota.budget,
        "has overrides, and the trace has no dates": lambda quota: quota.overrides and not workload.has_dates,
        "matches by namespace, domain or label, and a trace has none": lambda quota: (
            workload.is_trace and (quota.match.namespaces or quota.match.domain or quota.match.selector)
        ),
    }
    for sentence, test in tests.items():
        if found := [name for name, quota in quotas.items() if test(quota)]:
            others = f" So it is with {counted(len(found) - 1, 'other')}." if len(found) > 1 else ""
            yield f'GpuQuota "{found[0]}" {sentence}.{others}'
