"""Why one pod has not started, and what could stop it."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from gpuledger.answers.live.cluster import LiveCluster
from gpuledger.answers.live.outlook import Outlook, Outlooks
from gpuledger.answers.live.queue import Waiter
from gpuledger.answers.live.targets import Found, NoSuchPod, RunNow, Wanted, find, run_now
from gpuledger.answers.live.unready import held_seconds, is_stuck, obstacle_of, unready_cause
from gpuledger.kube.api import Api, ApiError, job_path
from gpuledger.model.engines import timeouts
from gpuledger.model.engines.clock import Timeout
from gpuledger.model.engines.job import job_name
from gpuledger.model.pods.controllers import PROGRESS_DEADLINE
from gpuledger.model.pods.pod import PodReader, gates_of
from gpuledger.model.pods.status import conditions_of, has_ended
from gpuledger.model.requests import Request
from gpuledger.model.values import Json
from gpuledger.queue import Account, Claim, Queue, Wait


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
    run: RunNow | None = None
    """If a run was asked about."""


async def subject_of(api: Api, reader: PodReader, wanted: Wanted) -> tuple[list[Found], RunNow | None]:
    """A pod's name goes before a run's id."""
    if wanted.name and wanted.run:
        with suppress(NoSuchPod):
            return (await find(api, reader, wanted._replace(run=None)))[0], None
    found, run_id = await find(api, reader, wanted)
    return found, run_now(run_id, [each.pod for each in found]) if run_id else None


def most_telling(found: Sequence[Found], waiting: Sequence[Waiter]) -> Json:
    """Of a run's pods: the first in line, else one that waits otherwise or is stuck, else the latest."""
    turns = {each.pod_uid: (each.position is None, each.position or 0, turn) for turn, each in enumerate(waiting)}

    def rank(each: Found) -> tuple[object, ...]:
        pod = each.pod
        trouble = (pod.ended, not obstacle_of(pod), pod.life.state == "running", not pod.gpus)
        return pod.uid not in turns, turns.get(pod.uid), trouble, -(pod.life.created_at or 0), pod.name

    return min(found, key=rank).body


async def job_of(api: Api, pod: Json) -> Json | None:
    if job := job_name(pod):
        with suppress(ApiError):  # Reading Jobs is optional: the answer then names the setting without its value.
            return await api.get(job_path(pod["metadata"]["namespace"], job))
    return None


def why(cluster: LiveCluster, line: list[Waiter], body: Json, job: Json | None) -> Why:
    metadata, state = body["metadata"], cluster.state
    explainer = state.explain()
    outlook = Outlooks(cluster).of(metadata["uid"], job)
    waiter = next((each for each in line if each.pod_uid == metadata["uid"]), None)
    if not waiter:
        return Why(metadata["namespace"], metadata["name"], False, not_queued(body), None, [], [], [], [], outlook)
    waits = explainer.verdict(waiter.pod_uid).waits
    waits = (*waits[:1], *(wait for wait in waits[1:] if wait.reason != "no-node"))  # A full quota has full nodes.
    account = waits[0].account if waits else None
    before = line[: line.index(waiter)] if account and waiter.position else []
    return Why(
        namespace=waiter.namespace,
        pod_name=waiter.pod_name,
        queued=True,
        message=waiter.message,
        waiter=waiter,
        blockers=[_blocker(state, w, w.account, explainer.message(waiter.pod_uid, w)) for w in waits if w.account],
        holders=holders_in(cluster, account) if account and waiter.reason != "budget" else [],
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


def holders_in(cluster: LiveCluster, account: Account) -> list[Holder]:
    explainer, now = cluster.state.explain(), cluster.state.now
    holders = (
        Holder(
            **{name: value for name, value in cluster.whose(pod).items() if name in Holder._fields},
            state="unschedulable" if pod.unschedulable else "terminating" if pod.deletion_deadline else pod.life.state,
            held_seconds=held_seconds(pod, now),
            team=entry.team and entry.team.holder,
            claim=explainer.claim_of_holder(entry),
            stuck=unready_cause(pod) if is_stuck(pod, now) else None,
        )
        for entry, pod in cluster.entries()
        if entry.uses_gpus and account in entry.accounts
    )
    return sorted(holders, key=lambda holder: (not holder.stuck, -holder.gpus, -holder.held_seconds, holder.pod_name))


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
