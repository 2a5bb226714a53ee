"""Flyte. Its labels are lower-cased and cut, so the variables with the true names come first."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from gpuledger.model.engines.clock import Clock
from gpuledger.model.task import PodText, Task
from gpuledger.model.values import whole

KEPT = ("flyte.org/user-email", "flyte.org/user-sub")
"""With `injectIdentityAnnotations`. They are as the login gave them, unlike the label."""

_MAPPED = re.compile(r"(^|\.)map_([^.]+)_[0-9a-f]{32}(?:-arraynode)?$")
_ATTEMPT = re.compile(r"-[0-9]+(?=-|$)")
_HASH = re.compile("f[a-z0-9]{7}")
_TASK = Clock("Flyte's task timeout, node-execution-deadline or pod-pending-timeout", "the attempt fails")


class Execution(NamedTuple):
    """As FlyteAdmin names it."""

    project: str
    domain: str
    name: str

    def __str__(self) -> str:
        return f"abort {'/'.join(self)} in Flyte"


def execution_of(labels: Mapping[str, str]) -> Execution | None:
    parts = [labels.get(key, "") for key in ("project", "domain", "execution-id")]
    return Execution(*parts) if all(parts) and labels.get("node-id") else None


def read_v1(pod: PodText) -> Task | None:
    if not (pod.label("execution-id") and pod.label("node-id")):
        return None
    project_domain_name = (pod.env("FLYTE_INTERNAL_EXECUTION_WORKFLOW") or "").split(":", 2)
    return Task(
        engine="flyte",
        project=pod.label("project"),
        domain=pod.label("domain"),
        username=next(filter(None, map(pod.annotation, KEPT)), pod.label("execution-identity")),
        workflow="".join(project_domain_name[2:]) or pod.label("workflow-name"),
        run_id=pod.label("execution-id"),
        step=_step(pod),
        task_id=_node_path(pod),
        attempt=whole(pod.env("FLYTE_ATTEMPT_NUMBER")),
        map_index=whole(pod.env("FLYTE_K8S_ARRAY_INDEX")),
    )


def read_v2(pod: PodText) -> Task | None:
    if not (run := pod.label("flyte.org/run")):
        return None
    return Task(
        engine="flyte",
        project=pod.label("flyte.org/project"),
        domain=pod.label("flyte.org/domain"),
        run_id=run,
        step=_step(pod),
        task_id=pod.label("flyte.org/action"),
        attempt=_attempt_from_one(pod),
    )


def _node_path(pod: PodText) -> str | None:
    """The label is only the last part of it, which two maps or two calls of a subworkflow have in common.

    A pod is named EXECUTION-PATH-ATTEMPT, and Flyte hashes a long path. It hashes a long name too, attempt and all.
    """
    node, prefix, name = pod.label("node-id") or "", f"{pod.label('execution-id')}-", pod.name or ""
    rest = name.removeprefix(prefix) if name.startswith(prefix) else ""
    attempts = (match.start() for match in _ATTEMPT.finditer(rest))
    paths = [rest[:end] for end in attempts if f"-{rest[:end]}".endswith(f"-{node}") or _HASH.fullmatch(rest[:end])]
    return paths[-1] if paths else node


def _step(pod: PodText) -> str | None:
    name = pod.env("FLYTE_INTERNAL_TASK_NAME")
    return _MAPPED.sub(r"\1\2", name) if name else pod.label("task-name")


def _attempt_from_one(pod: PodText) -> int | None:
    if label := pod.label("attempt"):
        return whole(label)
    from_zero = whole(pod.env("FLYTE_ATTEMPT_NUMBER"))
    return None if from_zero is None else from_zero + 1


def clocks(_pod: PodText, task: Task) -> list[Clock]:
    return [_TASK] if task.engine == "flyte" else []
