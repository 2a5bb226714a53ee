"""Why one pod has not started, and what could stop it."""

from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote

from gpuledger.answers.live.cluster import LiveCluster, Names, explained
from gpuledger.answers.live.outlook import Outlook, Outlooks
from gpuledger.answers.live.queue import Waiter, waiters
from gpuledger.answers.live.unready import held_seconds, is_stuck, obstacle_of, unready_cause
from gpuledger.errors import UserError
from gpuledger.kube.api import PODS, Api, ApiError, job_path, pod_path
from gpuledger.model.engines import timeouts
from gpuledger.model.engines.clock import Timeout
from gpuledger.model.engines.job import job_name
from gpuledger.model.pods.controllers import PROGRESS_DEADLINE
from gpuledger.model.pods.pod import Pod, PodReader, gates_of
from gpuledger.model.pods.status import conditions_of, has_ended
from gpuledger.model.requests import Request
from gpuledger.model.values import Json
from gpuledger.queue import Account, Claim, Queue, Wait


class NoSuchPod(UserError):
    pass


class Blocker(NamedTuple):
    quota: str
    scope: str
    """`total`, the `user` or `project` allowance in the quota, or a team's `unevictable` GPUs."""
    limit_gpus: int
    used_gpus: int
    booked_gpus: int
    reserved_for: str | None
    """The pod for which freed GPUs are kept: a larger one, or one that waits within its guarantee."""
    message: str
    reason: str


class Holder(NamedTuple):
    namespace: str
    pod_name: str
    username: str | None
    person: str | None
    run_id: str | None
    gpus: int
    state: str
    held_seconds: float
    team: str | None
    claim: Claim | None
    stuck: str | None
    """The cause, if it does no work and will not without help."""


class Why(NamedTuple):
    namespace: str
    pod_name: str
    queued: bool
    message: str
    waiter: Waiter | None
    blockers: list[Blocker]
    holders: list[Holder]
    """Of the first blocker's GPUs: the stuck ones, then the largest."""
    ahead: list[Waiter]
    timeouts: list[Timeout]
    """Its engine's."""
    outlook: Outlook


async def find_pod(api: Api, name: str, namespace: str | None) -> tuple[Json, Json | None]:
    """The pod and its Job. Without a namespace, the name must be that of only one pod."""
    path = pod_path(quote(namespace, safe="")) if namespace else PODS
    try:
        pods = [body async for body in api.items(path, fieldSelector=f"metadata.name={_escaped(name)}")]
    except ApiError as error:
        raise explained(error) from None
    if not pods:
        raise NoSuchPod(
            f"No pod is named {name} in {f'namespace {namespace}' if namespace else 'any namespace'}. "
            f"`gpuledger queue` lists the pods that wait, and `gpuledger where {name}` finds one that is gone."
        )
    namespaces = [pod["metadata"]["namespace"] for pod in pods]
    if len(pods) > 1:
        raise UserError(f"There is a pod {name} in {', '.join(namespaces)}. Choose one with --namespace.")
    if job := job_name(pods[0]):
        with suppress(ApiError):  # Reading Jobs is optional: the answer then names the setting without its value.
            return pods[0], await api.get(job_path(namespaces[0], job))
    return pods[0], None


def why(cluster: LiveCluster, body: Json, job: Json | None, names: Names) -> Why:
    metadata, state = body["metadata"], cluster.state
    explainer = state.explain()
    line, outlook = waiters(cluster, names, explainer.line_up()), Outlooks(cluster, explainer).of(metadata["uid"], job)
    waiter = next((each for each in line if each.pod_uid == metadata["uid"]), None)
    if not waiter:
        return Why(metadata["namespace"], metadata["name"], False, not_queued(body), None, [], [], [], [], outlook)
    waits = explainer.verdict(waiter.pod_uid).waits
    account = waits[0].account if waits else None
    before = line[: line.index(waiter)] if account and waiter.position else []
    return Why(
        namespace=waiter.namespace,
        pod_name=waiter.pod_name,
        queued=True,
        message=waiter.message,
        waiter=waiter,
        blockers=[_blocker(state, w, w.account, explainer.message(waiter.pod_uid, w)) for w in waits if w.account],
        holders=holders_in(cluster, account, names) if account and waiter.reason != "budget" else [],
        ahead=[each for each in before if each.position and account in state.entries[each.pod_uid].accounts],
        timeouts=timeouts_of(body, job, state.entries[waiter.pod_uid].request),
        outlook=outlook,
    )


def timeouts_of(body: Json, job: Json | None, request: Request) -> list[Timeout]:
    """Its engine's, and its Deployment's."""
    is_deployments = request.controller and request.controller.kind == "Deployment"
    return timeouts(body, job) + ([PROGRESS_DEADLINE.timeout(request.created_at)] if is_deployments else [])


def _blocker(state: Queue, wait: Wait, account: Account, message: str) -> Blocker:
    balance, keeper = state.balance(account), wait.kept_for
    figures, kept_for = (balance.limit, balance.used, balance.booked), keeper and f"{keeper.namespace}/{keeper.name}"
    return Blocker(account.quota, account.scope, *figures, kept_for, message, wait.reason)


def holders_in(cluster: LiveCluster, account: Account, names: Names) -> list[Holder]:
    explainer = cluster.state.explain()
    holders = (
        _holder(pod, cluster.state.now, names)._replace(
            team=entry.team and entry.team.holder, claim=explainer.claim_of_holder(entry)
        )
        for entry, pod in cluster.entries()
        if entry.uses_gpus and account in entry.accounts
    )
    return sorted(holders, key=lambda holder: (not holder.stuck, -holder.gpus, -holder.held_seconds, holder.pod_name))


def _holder(pod: Pod, now: float, names: Names) -> Holder:
    return Holder(
        namespace=pod.namespace,
        pod_name=pod.name,
        username=pod.task.username,
        person=names.get(pod.task.username or ""),
        run_id=pod.task.run_id,
        gpus=pod.gpus,
        state="unschedulable" if pod.unschedulable else "terminating" if pod.deletion_deadline else pod.life.state,
        held_seconds=held_seconds(pod, now),
        team=None,
        claim=None,
        stuck=unready_cause(pod) if is_stuck(pod, now) else None,
    )


def not_queued(body: Json) -> str:
    phase = (body.get("status") or {}).get("phase")
    if has_ended(body):
        return f"It has ended: {phase}."
    if body["metadata"].get("deletionTimestamp"):
        return "It is being deleted."
    if node := body["spec"].get("nodeName"):
        if (pod := PodReader().read(body)) and (obstacle := obstacle_of(pod)):
            return f"It is stuck on node {node} ({obstacle.reason}). {obstacle.message}"
        return f"It is {'running' if phase == 'Running' else 'starting'} on node {node}."
    if gates := gates_of(body["spec"]):
        return f"No quota holds it. Its scheduling gates are {', '.join(gates)}."
    said = conditions_of(body).get("PodScheduled", {}).get("message")
    return "No quota holds it, and it waits for a node." + (f" The scheduler says: {said}" if said else "")


def _escaped(value: str) -> str:
    return value.replace("\\", "\\\\").replace(",", "\\,").replace("=", "\\=")
