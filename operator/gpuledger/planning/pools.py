"""Where work stands in a tree of quotas, as the queue itself sees it."""

from collections.abc import Iterable, Sequence
from functools import cache

from gpuledger.model.quotas.quota import Quota
from gpuledger.planning.workload import Attempt, Task
from gpuledger.queue import Queue

ASTRAY = "names a pool that is missing, too deep or part of a cycle, so it has no guarantee"


def queue_under(quotas: Iterable[Quota]) -> Queue:
    """Of several with one name, the last counts."""
    queue = Queue()
    for quota in quotas:
        queue.set_quota(quota.name, quota)
    return queue


def path_to(queue: Queue, name: str | None) -> list[str]:
    """From the pool at the top down to this quota."""
    return [*path_to(queue, queue.pool_of(name)), name] if name else []


def pools_of(attempts: Sequence[Attempt], quotas: Iterable[Quota]) -> dict[Task, str]:
    """The pool or department that each task's team is in, as `main/research`."""
    queue, pools = queue_under(quotas), {}
    spelt = cache(lambda pool: "/".join(path_to(queue, pool)))
    for each in attempts:
        request = each.task.request._replace(gpu_models=(each.model,)) if each.model else each.task.request
        if team := queue.assignment_of(request).line.team:
            pools[each.task] = spelt(team.quota)
    return pools


def departments_in(quotas: Iterable[Quota], model: str | None) -> dict[str, list[str]]:
    """For each project that is in one: its departments, from the top down."""
    queue = queue_under(quotas)
    members = (each for each in queue.quotas.values() if not model or each.match.gpu_model in (None, model))
    paths = ((each.match.project, path_to(queue, each.name)[1:-1]) for each in members)
    return {project: path for project, path in paths if project and path}
