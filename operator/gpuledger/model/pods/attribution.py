"""Whose a pod is, and what it is part of, by the labels that are not its engine's."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from gpuledger.errors import UserError
from gpuledger.model import names
from gpuledger.model.pods.controllers import controller_behind
from gpuledger.model.task import PodText, Task
from gpuledger.model.values import Json

KEPT = (names.PROJECT, names.USER, names.RUN, names.WORKFLOW)

_OURS = frozenset((*KEPT, names.CREATED_BY))
_SOURCE = re.compile(r"(label|annotation):((?:[\w.-]{1,253}/)?[a-zA-Z0-9](?:[\w.-]{0,61}[a-zA-Z0-9])?)", re.ASCII)
_LEADER_WORKER_SET = "leaderworkerset.sigs.k8s.io/name"


class Source(NamedTuple):
    kind: str
    """`label` or `annotation`."""
    key: str

    def __str__(self) -> str:
        return f"{self.kind}:{self.key}"


class Conventions(NamedTuple):
    """Where a site writes its users and projects, and which of its device classes are GPUs. Each is a flag."""

    user_from: tuple[Source, ...] = ()
    project_from: tuple[Source, ...] = ()
    gpu_device_classes: tuple[str, ...] = ()

    def to_status(self) -> Json:
        return {
            "userFrom": list(map(str, self.user_from)) or None,
            "projectFrom": list(map(str, self.project_from)) or None,
            "gpuDeviceClasses": list(self.gpu_device_classes) or None,
        }


NO_CONVENTIONS = Conventions()


def sources_in(texts: Iterable[str], flag: str) -> tuple[Source, ...]:
    sources = []
    for text in texts:
        if not (match := _SOURCE.fullmatch(text)):
            raise UserError(f"{flag} has {text!r}. Write label:KEY or annotation:KEY, as in label:example.com/owner.")
        sources.append(Source(match[1], match[2]))
    return tuple(sources)


def read_conventions(fields: Json) -> Conventions:
    classes = tuple(fields.get("gpuDeviceClasses") or ())
    return Conventions(_readable(fields.get("userFrom")), _readable(fields.get("projectFrom")), classes)


def _readable(texts: list[str] | None) -> tuple[Source, ...]:
    return tuple(Source(match[1], match[2]) for text in texts or () if (match := _SOURCE.fullmatch(text)))


def attributed(task: Task, pod: PodText, site: Conventions) -> Task:
    """Our own labels come first, then the site's, then what the engine tells, and last the creator and the owner."""
    if not task.engine and pod.owners:
        task = Task(workflow=_owners_name(pod))
    if _OURS.isdisjoint(pod.labels) and _OURS.isdisjoint(pod.annotations) and not (site.user_from or site.project_from):
        return task
    own = pod.label_or_annotation
    return task._replace(
        project=own(names.PROJECT) or _first(pod, site.project_from) or task.project,
        username=own(names.USER) or _first(pod, site.user_from) or task.username or pod.creator(),
        workflow=own(names.WORKFLOW) or task.workflow,
        run_id=own(names.RUN) or task.run_id,
    )


def _first(pod: PodText, sources: tuple[Source, ...]) -> str | None:
    for kind, key in sources:
        if value := pod.label(key) if kind == "label" else pod.annotation(key):
            return value
    return None


def _owners_name(pod: PodText) -> str | None:
    """That of the object that someone wrote, where a controller has put another between it and the pod."""
    owner = controller_behind(next((each for each in pod.owners if each.get("controller")), pod.owners[0]), pod)
    is_static = owner.kind == "Node"
    return None if is_static else pod.label(_LEADER_WORKER_SET) or owner.name or None
