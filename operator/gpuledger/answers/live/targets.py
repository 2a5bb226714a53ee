"""The pods that someone means by a run's id or a pod's name."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import quote

from gpuledger.answers.live.cluster import explained
from gpuledger.errors import UserError
from gpuledger.formats.wording import counted, printable
from gpuledger.kube.api import NAMESPACES, PODS, Api, ApiError, pod_path
from gpuledger.model.engines import NUMBER_RUNS_BY_WORKFLOW, airflow
from gpuledger.model.namespaces import Namespace, read_namespace
from gpuledger.model.pods.pod import Pod, PodReader
from gpuledger.model.requests import request_of
from gpuledger.model.values import Json

RUNS_LISTED = 10
_NAMESPACE = re.compile("[a-z0-9-]*")


class NoSuchPod(UserError):
    pass


class Wanted(NamedTuple):
    """A pod's name, a run's id, either of the two, or neither for all."""

    namespace: str | None = None
    name: str | None = None
    run: str | None = None
    user: str | None = None
    workflow: str | None = None

    def covers(self, pod: Pod) -> bool:
        if self.user not in (None, pod.task.username) or self.workflow not in (None, pod.task.workflow):
            return False
        return (self.name is None and self.run is None) or pod.name == self.name or self.names_the_run_of(pod)

    def names_the_run_of(self, pod: Pod) -> bool:
        run_id = pod.task.run_id
        if self.run is None or run_id is None:
            return False
        return run_id == self.run or (pod.task.engine == "airflow" and run_id == airflow.as_a_label(self.run))

    def missing(self, verb: str) -> str:
        what = " or ".join(noun for noun, given in (("pod", self.name), ("run", self.run)) if given is not None)
        where = f"namespace {self.namespace}" if self.namespace else "any namespace"
        return f"No {what} named {self.name or self.run} {verb} in {where}."


class Found(NamedTuple):
    pod: Pod
    body: Json


class RunNow(NamedTuple):
    """By the pods that the cluster still has."""

    run_id: str
    tasks: int
    states: dict[str, int]

    def __str__(self) -> str:
        states = ", ".join(f"{count:,} {state}" for state, count in self.states.items())
        return f"Run {self.run_id} has {counted(self.tasks, 'pod')}: {states}."


def run_now(run_id: str, pods: Sequence[Pod]) -> RunNow:
    return RunNow(run_id, len(pods), dict(sorted(Counter(pod.life.state for pod in pods).items())))


def wanted_by(spelling: str, namespace: str | None, user: str | None, workflow: str | None) -> Wanted:
    """NAME, NAMESPACE/NAME, pod/NAME, run/ID, or Metaflow's FlowName/ID."""
    if spelling.startswith("run/") and (run := spelling.removeprefix("run/")):
        return Wanted(namespace, None, run, user, workflow)
    before, _, name = spelling.removeprefix("pod/").rpartition("/")
    if not name:
        raise UserError(f"{spelling!r} names no pod or run. Write NAME or NAMESPACE/NAME.")
    if not _NAMESPACE.fullmatch(before):
        return Wanted(namespace, None, name, user, before)
    return Wanted(before or namespace, name, None if spelling.startswith("pod/") else name, user, workflow)


def one_meaning(pods: Sequence[Pod], wanted: Wanted) -> None:
    """They must be one pod or of one run. Anyone can name a pod or a run like another's."""
    spelling = wanted.name or wanted.run
    if wanted.run is None and len(pods) > 1:
        namespaces = ", ".join(pod.namespace for pod in pods)
        raise UserError(f"There is a pod {spelling} in {namespaces}. Choose one with --namespace.")
    meanings = sorted({printable(_meaning(pod, wanted)) for pod in pods})
    if len(meanings) > 1:
        raise UserError(
            f"{spelling} could mean {len(meanings)} things. Choose one with --namespace, --user or --workflow"
            + (", or write pod/NAME or run/ID:" if wanted.name else ":")
            + "".join(f"\n  {meaning}" for meaning in meanings[:RUNS_LISTED])
        )


def run_of(pod: Pod) -> str:
    """Tells apart the runs of one id, as the view `gpuledger.runs` does."""
    task = pod.task
    workflow = task.workflow if task.engine in NUMBER_RUNS_BY_WORKFLOW else None
    facts = {"engine": task.engine, "user": task.username, "workflow": workflow}
    return f"a run in {pod.namespace}" + "".join(f", {fact} {value!r}" for fact, value in facts.items() if value)


def _meaning(pod: Pod, wanted: Wanted) -> str:
    return run_of(pod) if wanted.names_the_run_of(pod) else f"the pod {pod.namespace}/{pod.name}"


async def reachable(api: Api, wanted: Wanted) -> Wanted:
    """Someone who names no namespace, and may not list them all, means the one of their context."""
    if not wanted.namespace:
        try:
            await api.request("GET", PODS, params={"limit": "1"})
        except ApiError as error:
            if error.status != 403:
                raise explained(error) from None
            return wanted._replace(namespace=api.credentials.namespace())
    return wanted


async def listed(api: Api, reader: PodReader, wanted: Wanted, **selectors: str) -> list[Found]:
    """Every pod that it covers."""
    path = pod_path(quote(wanted.namespace, safe="")) if wanted.namespace else PODS
    if wanted.name and wanted.run is None:
        selectors["fieldSelector"] = "metadata.name=" + re.sub(r"([\\,=])", r"\\\1", wanted.name)
    try:
        pods = ((reader.read(body, even_if_foreign=True), body) async for body in api.items(path, **selectors))
        return [Found(pod, body) async for pod, body in pods if pod and wanted.covers(pod)]
    except ApiError as error:
        raise explained(error) from None


async def projects_of(api: Api, pods: Sequence[Pod]) -> dict[str, str]:
    """By UID. A label on its namespace outranks what a pod says."""
    namespaces = dict.fromkeys((pod.namespace for pod in pods), Namespace())
    for name in namespaces:
        try:
            namespaces[name] = read_namespace(await api.get(f"{NAMESPACES}/{name}"))
        except ApiError as error:
            if error.status != 403:
                raise
    return {pod.uid: request_of(pod).project_in(namespaces[pod.namespace]) for pod in pods}


async def find(api: Api, reader: PodReader, wanted: Wanted) -> tuple[list[Found], str | None]:
    """One pod, or all of one run with its id."""
    if not (found := await listed(api, reader, wanted)):
        raise NoSuchPod(
            f"{wanted.missing('is')} `gpuledger queue` lists the pods that wait, and "
            f"`gpuledger where {wanted.name or wanted.run}` finds what is gone."
        )
    one_meaning([each.pod for each in found], wanted)
    return found, found[0].pod.task.run_id if wanted.names_the_run_of(found[0].pod) else None
