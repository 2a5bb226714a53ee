"""What a replay cannot know, and how much of its input each such thing touches."""

from collections.abc import Callable, Iterable, Iterator

from gpuledger.formats.wording import counted, span
from gpuledger.model.quotas.quota import Match, Quota
from gpuledger.planning.fleet import ONE_LARGE_NODE
from gpuledger.planning.replay import Policy, Run
from gpuledger.planning.workload import Caveat, Task, Workload
from gpuledger.queue import Queue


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
    if any(quota.enforced and quota.match == Match() for quota in quotas):
        return []
    queue = Queue()
    for position, quota in enumerate(quotas):  # Every spec that a quota has had, side by side.
        queue.set_quota(str(position), Quota(str(position), quota.limit, quota.match, enforced=quota.enforced))
    return [task for task in tasks if not queue.assignment_of(task.request).enforced]


def _on_the_input(workload: Workload) -> Iterator[str]:
    yield from workload.notes
    if seconds := workload.unrecorded_seconds:
        part = _part(min(seconds, length := workload.until - workload.since), length)
        yield f"Nothing was recorded for {span(seconds)} ({part} of the period), so tasks may be missing."


def _on_quotas(workload: Workload, policy: Policy) -> Iterator[str]:
    quotas, gpus = {quota.name: quota for quota in policy.every_quota}, workload.gpus or 0

    def is_astray(quota: Quota) -> bool:
        return bool(quota.pool and (quota.pool not in quotas or quotas[quota.pool].pool))

    def promises_too_much(pool: Quota) -> bool:
        promised = sum(each.guaranteed.gpus(gpus) for each in quotas.values() if each.pool == pool.name)
        return promised > pool.limit.gpus(gpus)

    tests: dict[str, Callable[[Quota], object]] = {
        "names a pool that is missing or is itself a member, so it has no guarantee": is_astray,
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
