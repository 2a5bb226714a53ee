"""A group's size, from the object that made its pods or from its scheduler's PodGroup."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from gpuledger.model.gpus import hami
from gpuledger.model.gpus.resources import amounts_of, container_request
from gpuledger.model.groups import group as groups
from gpuledger.model.groups.group import Basis, Source
from gpuledger.model.pods.pod import PodReader
from gpuledger.model.values import Json


class Size(NamedTuple):
    members: int
    gpus: int = 0
    """Of them all, or 0 if the object does not tell."""
    basis: Basis = "gpu-pods"
    stage: int = 0
    """Parts of a JobSet that start only when others have completed are groups of their own."""
    is_spare: bool = False
    """The pod that asked is not one of the members: the group can start without its subgroup."""


class _Role(NamedTuple):
    pods: int
    template: Json


def read_size(source: Source, body: Json, reader: PodReader) -> Size | None:
    """None for an object that is not as its tool would have it."""
    try:
        return _READERS.get(source.resource, _of_training_job)(source, body["spec"], reader)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return None


def _of_jobset(source: Source, spec: Json, reader: PodReader) -> Size:
    stages: dict[str | None, int] = {}
    for job in spec["replicatedJobs"]:  # Each may depend only on earlier ones.
        after = (stages[each["name"]] + (each["status"] == "Complete") for each in job.get("dependsOn") or ())
        stages[job["name"]] = max(after, default=0)
    stage, roles = stages[source.part], []
    for job in spec["replicatedJobs"]:
        if stages[job["name"]] == stage:
            each = job["template"]["spec"]
            at_once = _number(each, "parallelism", 1)
            at_once = min(at_once, _number(each, "completions", at_once))
            roles.append(_Role(_number(job, "replicas", 1) * at_once, each["template"]))
    return _of_roles(roles, reader)._replace(stage=stage)


def _of_leader_worker_set(_: Source, spec: Json, reader: PodReader) -> Size:
    group = spec["leaderWorkerTemplate"]
    workers = _Role(_number(group, "size", 1) - 1, group["workerTemplate"])
    return _of_roles([_Role(1, group.get("leaderTemplate") or workers.template), workers], reader)


def _of_training_job(source: Source, spec: Json, reader: PodReader) -> Size:
    (replicas,) = (value for key, value in spec.items() if key.endswith("ReplicaSpecs"))
    roles = {name: _Role(_number(each, "replicas", 1), each["template"]) for name, each in replicas.items()}
    pods = sum(role.pods for role in roles.values())
    if source.resource == groups.PYTORCH_JOBS:  # Its ranks wait for each other, whatever the scheduler is told.
        needed = _number(spec.get("elasticPolicy"), "minReplicas", pods)
    else:
        needed = _number((spec.get("runPolicy") or {}).get("schedulingPolicy"), "minAvailable", pods)
    if needed < pods and (workers := roles.get("Worker")):
        roles["Worker"] = workers._replace(pods=workers.pods - (pods - needed))
    return _of_roles(roles.values(), reader)


def _of_pod_group(source: Source, spec: Json, reader: PodReader) -> Size:
    subgroups = spec.get("subGroups") or ()
    children: dict[str | None, list[Json]] = {}
    for each in {each["name"]: each for each in subgroups}.values():
        children.setdefault(each.get("parent") or None, []).append(each)
    needed = _needed_leaves(spec, children)
    gpus = reader.resources.among(amounts_of(spec.get("minResources")))
    members = max(_number(spec, "minMember", 1), sum(needed.values()))
    is_spare = source.part not in needed and any(each["name"] == source.part for each in subgroups)
    return Size(members, sum(gpus.values()), "all-pods", is_spare=is_spare)


def _needed_leaves(root: Json, children: dict[str | None, list[Json]]) -> dict[str, int]:
    """With the pods of each. KAI's subgroups form a tree, in which `minSubGroup` asks for only the first few."""
    leaves, branches = {}, [(root, children.get(None, []))]
    for branch, own in branches:
        for each in own[: _number(branch, "minSubGroup", len(own))]:
            if each["name"] in children:
                branches.append((each, children.pop(each["name"])))
            else:
                leaves[each["name"]] = _number(each, "minMember", 0)
    return leaves


def _of_workload(source: Source, spec: Json, _: PodReader) -> Size:
    (group,) = (each for each in spec["podGroups"] if each["name"] == source.part)
    return _of_policy(group["policy"])


def _of_policy(policy: Json) -> Size:
    """Under the policy `basic`, each pod is scheduled alone."""
    return Size(_number(policy.get("gang"), "minCount", 1), 0, "all-pods")


def _of_roles(roles: Iterable[_Role], reader: PodReader) -> Size:
    members = gpus = 0
    is_exact = True
    for pods, template in (role for role in roles if role.pods > 0):
        metadata = (template.get("metadata") or {}) | {"namespace": "", "name": ""}
        pod = reader.read({"metadata": metadata, "spec": template["spec"]})
        each = pod.gpus if pod else 0
        # What claims hold shows only once the pods exist, and so does the GPU that HAMi adds to a bare share.
        is_hidden = template["spec"].get("resourceClaims") or (not each and _asks_for_a_share(template["spec"]))
        if each or is_hidden:
            members, gpus, is_exact = members + pods, gpus + pods * each, is_exact and not is_hidden
    return Size(members, gpus if is_exact else 0)


def _asks_for_a_share(spec: Json) -> bool:
    return any(hami.SHARES & container_request(each).keys() for each in spec["containers"])


def _number(fields: Json | None, key: str, default: int) -> int:
    value = (fields or {}).get(key)
    return default if value is None else min(max(int(value), 0), 2**31 - 1)


_READERS: dict[str, Callable[[Source, Json, PodReader], Size]] = {
    groups.JOBSETS: _of_jobset,
    groups.LEADER_WORKER_SETS: _of_leader_worker_set,
    groups.VOLCANO_GROUPS: _of_pod_group,
    groups.KAI_GROUPS: _of_pod_group,
    groups.COSCHEDULING_GROUPS: _of_pod_group,
    groups.KUBERNETES_GROUPS: lambda _source, spec, _reader: _of_policy(spec["schedulingPolicy"]),
    groups.WORKLOADS: _of_workload,
}
