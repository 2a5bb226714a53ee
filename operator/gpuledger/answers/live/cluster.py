"""Reads the cluster into the queue's state, as the operator's watches would."""

from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from gpuledger.answers.live.claims import read_claim_book
from gpuledger.errors import UserError
from gpuledger.kube.api import NAMESPACES, NODES, PODS, QUOTAS, Api, ApiError
from gpuledger.kube.groups import readable_sizes
from gpuledger.kube.settings import read_settings
from gpuledger.model.dra.claim_book import ClaimBook
from gpuledger.model.dra.inventory import Inventory
from gpuledger.model.namespaces import read_namespace
from gpuledger.model.nodes.node import read_node
from gpuledger.model.operator_settings import NO_OVERRIDES, Overrides
from gpuledger.model.pods.footprint import read_occupant
from gpuledger.model.pods.pod import Pod, PodReader
from gpuledger.model.quotas.quota import read_quota
from gpuledger.model.quotas.saved import read_saved
from gpuledger.model.requests import request_of
from gpuledger.model.values import Json
from gpuledger.queue import Entry, Queue

ANSWER_SECONDS = 5


class NotAllowed(UserError):
    pass


class LiveCluster(NamedTuple):
    state: Queue
    pods: dict[str, Pod]
    """Of each entry in the state."""
    conditions: Mapping[str, Mapping[str, str]]
    """Those that the operator has set on each quota: the message of each type."""
    eviction: str = "on"
    """The operator's `--eviction`."""
    names: Mapping[str, str] = {}
    """A person's name for each username that has one. They come from the ledger."""
    job_deadlines: Mapping[str, float] = {}
    """By the Job's UID. They are read only for estimates."""

    @property
    def evicts(self) -> bool:
        return self.eviction == "on" and not any("CannotEvict" in each for each in self.conditions.values())

    def entries(self) -> Iterator[tuple[Entry, Pod]]:
        return ((entry, self.pods[uid]) for uid, entry in self.state.entries.items())

    def whose(self, pod: Pod) -> dict[str, Any]:
        """The fields that every list of pods has."""
        return {
            "namespace": pod.namespace,
            "pod_name": pod.name,
            "pod_uid": pod.uid,
            "project": self.state.entries[pod.uid].project,
            "username": pod.task.username,
            "person": self.names.get(pod.task.username or ""),
            "workflow": pod.task.workflow,
            "run_id": pod.task.run_id,
            "gpus": pod.gpus,
        }


async def read_rules(api: Api, state: Queue, *, quotas_optional: bool = False) -> dict[str, Json]:
    """Namespaces and quotas, which say whom a pod is charged to. Midway through an uninstall, the CRD is gone.

    Returns each quota's status.
    """
    statuses = {}
    with suppress(*([ApiError] if quotas_optional else [])):
        async for body in api.items(QUOTAS):
            state.set_quota(body["metadata"]["name"], read_quota(body))
            statuses[body["metadata"]["name"]] = body.get("status") or {}
            state.seen.update(statuses[body["metadata"]["name"]].get("seen") or ())
    async for body in api.items(NAMESPACES):
        state.set_namespace(body["metadata"]["name"], read_namespace(body))
    return statuses


async def check_it_answers(api: Api) -> None:
    """A long list has a long time-out, so a frozen API server is found out first. A refusal is an answer too."""
    try:
        await api.request("GET", f"{QUOTAS}/any", timeout=ANSWER_SECONDS)
    except ApiError as error:
        if not error.refused:
            raise explained(error) from None


async def read_snapshot(api: Api, now: float, flags: Overrides = NO_OVERRIDES) -> LiveCluster:
    """Lists the whole cluster: a quota can span namespaces."""
    settings = (await read_settings(api)).overridden(flags)
    state, pods, ended = Queue(reserve_after=settings.reserve_after, enforce=not settings.record_only), {}, []
    state.advance(now)
    try:
        statuses = await read_rules(api, state)
        reader, book = settings.reader(), await read_claim_book(api, settings)
        inventory = book.inventory if book else Inventory()
        reader.resources = reader.resources.including(inventory.extended_resources())
        async for body in api.items(NODES):
            state.set_node(body["metadata"]["name"], inventory.completed(read_node(body, reader.resources)))
        async for pod in _read_pods(api, reader, book, state):
            state.put(request_of(pod))
            if pod.uid in state.entries:
                pods[pod.uid] = pod
            if pod.ended and pod.gpus and not pod.is_gated:
                ended.append(request_of(pod))
    except ApiError as error:
        raise explained(error) from None
    for lookup, size in (await readable_sizes(api, reader, state.sizing.wanted)).items():
        state.set_size(lookup, size)
    state.restore({name: read_saved(status) for name, status in statuses.items()}, ended)
    conditions = {name: conditions_in(status) for name, status in statuses.items()}
    return LiveCluster(state, pods, conditions, settings.eviction)


def conditions_in(status: Json) -> dict[str, str]:
    return {each["type"]: each.get("message") or "" for each in status.get("conditions") or ()}


async def _read_pods(api: Api, reader: PodReader, book: ClaimBook | None, state: Queue) -> AsyncIterator[Pod]:
    """Those with claims come last, since who carries a shared claim depends on them all."""
    with_claims = []
    async for body in api.items(PODS):
        if not ((pod := reader.read(body)) and pod.gpus):
            state.set_occupant(body["metadata"]["uid"], read_occupant(body))
        if pod and pod.claims and book:
            with_claims.append(pod)
        elif pod:
            yield pod
    for pod in book.count_in(with_claims) if book else ():
        yield pod


def explained(error: ApiError) -> UserError:
    if error.status == 403:
        advice = "Name a namespace of yours with --namespace, or ask for the ClusterRole gpuledger-queue-reader."
        return NotAllowed(f"Cannot read the queue: {error}. {advice}")
    if error.status == 404:
        advice = "gpuledger is not installed in this cluster: check `kubectl config current-context`."
        return UserError(f"Cannot read the queue: {error}. {advice}")
    return UserError(f"Cannot read the queue: {error}")
