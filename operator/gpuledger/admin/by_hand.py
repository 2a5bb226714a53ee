"""Bumps and releases held pods in the name of the user, with no operator."""

from collections.abc import AsyncIterator, Awaitable, Callable

from gpuledger.answers.live.claims import read_claim_book
from gpuledger.errors import UserError
from gpuledger.kube import patches
from gpuledger.kube.access import is_allowed
from gpuledger.kube.api import PODS, Api, ApiError, pod_path
from gpuledger.kube.gate import MAX_CONFLICTS, PATCH_SECONDS, clear_mark, read_again
from gpuledger.kube.settings import read_settings
from gpuledger.model.pods.actions import Action, Signature, read_actions
from gpuledger.model.pods.charge import read_release
from gpuledger.model.pods.pod import Pod
from gpuledger.model.requests import request_of
from gpuledger.model.values import Json
from gpuledger.queue import Queue


async def whoami(api: Api) -> str:
    """The name that the API server knows the user by."""
    user = await api.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
    return str(user["status"]["userInfo"]["username"])


async def signature_for(api: Api, reason: str | None) -> Signature:
    """Without the right, it stops before any pod is touched."""
    actor = await whoami(api)
    if not await is_allowed(api, "release", "gpuledger.io", "gpuquotas"):
        raise UserError(
            f"{actor} may not bump or release pods. That needs the verb `release` on gpuquotas.gpuledger.io, "
            "which a cluster admin has."
        )
    return Signature(actor, reason)


async def held_pods(api: Api, namespace: str | None) -> AsyncIterator[Pod]:
    """Also those that only still show Queued, as when the gate was removed with kubectl."""
    settings = await read_settings(api)
    reader = settings.reader()
    with_claims = []
    async for body in api.items(pod_path(namespace) if namespace else PODS):
        if (pod := reader.read(body)) and pod.claims:
            with_claims.append(pod)
        elif pod and _shows_held(pod):
            yield pod
    if any(map(_shows_held, with_claims)):
        book = await read_claim_book(api, settings)
        for pod in filter(_shows_held, book.count_in(with_claims) if book else with_claims):
            yield pod


def _shows_held(pod: Pod) -> bool:
    return pod.is_gated or pod.queued_message is not None


async def release_by_hand(api: Api, rules: Queue, pod: Pod, signature: Signature, now: float) -> Action | None:
    """`rules` has the quotas and namespaces, by which the pod is charged as the operator would."""
    charge = rules.charge_for(request_of(pod))

    async def release(current: Pod) -> Action | None:
        current = await clear_mark(api, current)
        return await _act(api, current, patches.release(current, charge, now, signature))

    return await _on_latest(api, pod, release)


async def bump_by_hand(api: Api, pod: Pod, signature: Signature, now: float) -> Action | None:
    return await _on_latest(api, pod, lambda current: _act(api, current, patches.bump(current, signature, now)))


async def _act(api: Api, pod: Pod, patch: Json) -> Action | None:
    """Returns the action as the operator will read it, or None if the pod is no longer held."""
    if not pod.is_gated:
        return None
    metadata = (await api.patch(pod_path(pod.namespace, pod.name), patch, timeout=PATCH_SECONDS))["metadata"]
    _, released_at = read_release(metadata)
    return read_actions(metadata, released_at, None)[-1]


async def _on_latest(api: Api, pod: Pod, write: Callable[[Pod], Awaitable[Action | None]]) -> Action | None:
    """An operator may be writing to the pod too. None if the pod is gone."""
    current: Pod | None = pod
    for attempts_left in reversed(range(MAX_CONFLICTS)):
        if not current:
            break
        try:
            return await write(current)
        except ApiError as error:
            if error.status not in (404, 409) or not attempts_left:
                raise
        current = await read_again(api, pod)
    return None
