"""Workloads and quotas in one line each."""

from gpuledger.model.groups.group import Group
from gpuledger.model.quotas.quota import read_quota
from gpuledger.model.requests import Request
from gpuledger.planning.replay import Policy
from gpuledger.planning.workload import Task, Workload
from tests.support.builders import quota

HEADER = "submitted_at,duration_seconds,gpus,project\n"


def task(name, at, seconds, gpus=1, project="a", group=None, **fields):
    own = {key: fields.pop(key) for key in Task.__slots__ if key in fields}
    request = Request(name, "waiting", gpus, at, name=name, project=project, group=group and Group(*group), **fields)
    return Task(request, at, seconds, **own)


def workload(*tasks):
    tasks = sorted(tasks, key=lambda each: each.arrives_at)
    return Workload(tasks, tasks[0].arrives_at, max(each.arrives_at + each.seconds for each in tasks))


def policy(*bodies, **options):
    return Policy([read_quota(body) for body in bodies], **options)


def pool(limit, guarantees, **spec):
    members = (
        quota(name, limit, match={"project": name}, pool="main", guaranteed=gpus) for name, gpus in guarantees.items()
    )
    return quota("main", limit, **spec), *members
