"""The queue for someone who may read only one namespace: from what the operator wrote on its pods and on the quotas."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote

from gpuledger.answers.live.advice import ADVICE
from gpuledger.answers.live.cluster import LiveCluster, conditions_in, explained
from gpuledger.answers.live.outlook import NO_OUTLOOK
from gpuledger.answers.live.queue import Overview, QuotaUse, Waiter, as_a_tree, waiter_of
from gpuledger.answers.live.unready import unready
from gpuledger.answers.live.why import Blocker, Why, holders_in, not_queued, timeouts_of
from gpuledger.kube.api import NAMESPACES, QUOTAS, Api, ApiError, pod_path
from gpuledger.kube.line import Line, read_line
from gpuledger.kube.settings import read_settings
from gpuledger.model.namespaces import read_namespace
from gpuledger.model.operator_settings import Overrides
from gpuledger.model.pods.pod import Pod
from gpuledger.model.quotas.quota import read_quota
from gpuledger.model.requests import request_of
from gpuledger.model.values import Json
from gpuledger.queue import LACK_OF_ROOM, Entry, Queue

_UNMARKED = "It is held, and the operator has yet to write why. If that lasts, see that the operator is running."
_SCOPES: dict[str, str] = {reason: scope for scope, reason in LACK_OF_ROOM.items()}


class OneNamespace(NamedTuple):
    name: str
    part: LiveCluster
    """It tells which quotas cover a pod. Its sums are too low, so no reason is worked out from it."""
    quotas: list[QuotaUse] | None
    """None without the right to read them."""
    line: Line

    @property
    def caveat(self) -> str:
        source = f"You may not list the whole cluster, so this is what the operator last wrote in namespace {self.name}"
        if self.quotas is None:
            return f"{source}. To see how full the quotas are, ask for the ClusterRole gpuledger-quota-reader."
        return f"{source} and on the quotas. Other namespaces' pods are unknown."


async def read_one(api: Api, name: str, flags: Overrides, names: Mapping[str, str]) -> OneNamespace:
    reader = (await read_settings(api)).overridden(flags).reader()
    state, pods, in_path = Queue(), {}, quote(name, safe="")
    state.advance(api.clock.now())
    with suppress(ApiError):  # It only pins the project.
        state.set_namespace(name, read_namespace(await api.get(f"{NAMESPACES}/{in_path}")))
    try:
        quotas = await _readable_quotas(api)
        for body in quotas or ():
            state.set_quota(body["metadata"]["name"], read_quota(body))
        async for body in api.items(pod_path(in_path)):
            if pod := reader.read(body):
                state.put(request_of(pod))
                pods[pod.uid] = pod
    except ApiError as error:
        raise explained(error) from None
    uses = None if quotas is None else as_a_tree([_use(each) for each in quotas if each.get("status")])
    return OneNamespace(name, LiveCluster(state, pods, {}, names=names), uses, await read_line(api))


def queue(seen: OneNamespace) -> Overview:
    waiting = [_waiter(seen, entry, pod) for entry, pod in seen.part.entries() if pod.life.state == "queued"]
    waiting.sort(key=lambda waiter: (waiter.position or math.inf, waiter.created_at, waiter.pod_name))
    return Overview(seen.quotas or [], waiting, [], [], unready(seen.part))


def why(seen: OneNamespace, line: list[Waiter], body: Json, job: Json | None) -> Why:
    metadata = body["metadata"]
    waiter = next((each for each in line if each.pod_uid == metadata["uid"]), None)
    if not waiter:
        return Why(seen.name, metadata["name"], False, not_queued(body), None, [], [], [], [], NO_OUTLOOK)
    scope = _SCOPES.get(waiter.reason, "total")
    # A quota's status has only its total, which says nothing of an allowance in it.
    blockers = [
        Blocker(use.quota, scope, use.limit_gpus, use.used_gpus, use.booked_gpus, None, waiter.message, waiter.reason)
        for use in seen.quotas or ()
        if use.quota == waiter.quota and scope == "total"
    ]
    entry = seen.part.state.entries[waiter.pod_uid]
    account = next((each for each in entry.accounts if (each.quota, each.scope) == (waiter.quota, scope)), None)
    holders = holders_in(seen.part, account) if account and waiter.reason != "budget" else []
    holders = [holder._replace(claim=None) for holder in holders]
    clocks = timeouts_of(body, job, entry.request)
    return Why(seen.name, waiter.pod_name, True, waiter.message, waiter, blockers, holders, [], clocks, NO_OUTLOOK)


async def _readable_quotas(api: Api) -> list[Json] | None:
    try:
        return [body async for body in api.items(QUOTAS)]
    except ApiError as error:
        if error.status == 403:
            return None
        raise


def _use(body: Json) -> QuotaUse:
    quota, status = read_quota(body), body["status"]
    figures = (status.get(key) or 0 for key in ("limitGpus", "usedGpus", "bookedGpus", "queuedPods", "queuedGpus"))
    limit, used, booked, pods, gpus = figures
    use = QuotaUse(quota.name, quota.enforced, limit, used, booked, pods, gpus, [], quota.pool)
    return use._replace(
        guaranteed_gpus=status.get("guaranteedGpus"),
        borrowed_gpus=status.get("borrowedGpus"),
        pools=(status.get("tree") or quota.name).split("/")[:-1],
        conditions=conditions_in(status),
    )


def _waiter(seen: OneNamespace, entry: Entry, pod: Pod) -> Waiter:
    reason = pod.queued_reason or "quota"
    return waiter_of(
        seen.part,
        pod,
        position=seen.line.position(pod),
        quota=pod.queued_in,
        reason=reason,
        message=pod.queued_message or _UNMARKED,
        quotas=sorted(filter(None, {pod.queued_in, *entry.quotas})),
        advice=ADVICE.get(reason),
    )
