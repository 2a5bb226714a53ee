"""Argo Workflows. A node's name, such as `run-x7k2p[1].fit(3:lr:0.01)(2)`, holds step, loop index and attempt."""

import re

from gpuledger.model.engines.clock import Clock
from gpuledger.model.task import PodText, Task, base_name
from gpuledger.model.values import seconds, whole

WORKFLOW = "workflows.argoproj.io/workflow"
_NODE_ID = "workflows.argoproj.io/node-id"
_NODE_NAME = "workflows.argoproj.io/node-name"
KEPT = (_NODE_ID,)

_ATTEMPT = re.compile(r"\(([0-9]+)\)$")
_LOOP_INDEX = re.compile(r"\(([0-9]+):[^()]*\)")
_IN_PARENTHESES = re.compile(r"\([^()]*\)")
_STEP_GROUP = re.compile(r"\[[0-9]+\]")

_STEP = Clock("Argo's activeDeadlineSeconds, timeout or pendingTimeout", "the step fails")


def read(pod: PodText) -> Task | None:
    if not pod.label(WORKFLOW):
        return None
    return read_node(pod)._replace(username=pod.label("workflows.argoproj.io/creator"))


def read_node(pod: PodText) -> Task:
    workflow = pod.label(WORKFLOW)
    node_name = pod.annotation(_NODE_NAME) or ""
    attempt = _ATTEMPT.search(node_name)
    loops = _LOOP_INDEX.findall(node_name)
    return Task(
        engine="argo",
        workflow=pod.label("workflows.argoproj.io/workflow-template") or (workflow and base_name(workflow)),
        run_id=workflow,
        step=step_path(pod)[-1] or None,
        task_id=pod.annotation(_NODE_ID),
        attempt=whole(attempt[1]) if attempt else None,
        map_index=whole(loops[-1]) if loops else None,
    )


def step_path(pod: PodText) -> list[str]:
    path = (pod.annotation(_NODE_NAME) or "").removeprefix(pod.label(WORKFLOW) or "")
    return _STEP_GROUP.sub("", _IN_PARENTHESES.sub("", path)).split(".")


def clocks(pod: PodText, _task: Task) -> list[Clock]:
    """They also run for the engines on top of Argo."""
    return [_STEP._replace(deadline=seconds(pod.env("ARGO_DEADLINE")))] if pod.label(WORKFLOW) else []
