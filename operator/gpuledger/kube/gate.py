"""The writes that let one pod go."""

import time
from collections.abc import Callable
from contextlib import suppress

from gpuledger.kube import patches
from gpuledger.kube.api import Api, ApiError, pod_path, status_path
from gpuledger.model.dra.claim_totals import counted_in
from gpuledger.model.gpus.resources import GpuResources
from gpuledger.model.pods.charge import Charge
from gpuledger.model.pods.pod import Pod, PodReader
from gpuledger.model.requirements import Requirement
from gpuledger.model.values import version_of

MAX_CONFLICTS = 10
PATCH_SECONDS = 4
"""The API server is told too. It is less than the time from a leader's last act to its successor's first."""


async def let_go(api: Api, pod: Pod, charge: Charge, *, dry_run: bool = False) -> None:
    """Raises 409 if the pod has changed since it was read.

    The mark goes first. A kubelet that once saw it would keep writing it back for as long as the pod is starting.
    """
    pod = await clear_mark(api, pod, dry_run=dry_run)
    if pod.is_gated:
        await remove_gate(api, pod, charge, dry_run=dry_run)


async def clear_mark(api: Api, pod: Pod, nominee: str | None = None, *, dry_run: bool = False) -> Pod:
    """The same write names its node to the scheduler."""
    if pod.queued_message is None and (nominee == pod.nominated or not pod.is_gated):
        return pod
    path = status_path(pod.namespace, pod.name)
    unmarked = await api.patch(path, patches.unmark(pod, nominee), timeout=PATCH_SECONDS, dry_run=dry_run)
    return pod._replace(version=version_of(unmarked), queued_message=None, nominated=nominee)


async def remove_gate(
    api: Api,
    pod: Pod,
    charge: Charge,
    pin: tuple[Requirement, ...] = (),
    *,
    dry_run: bool = False,
    only_while: Callable[[], bool] = lambda: True,
) -> None:
    path, patch = pod_path(pod.namespace, pod.name), patches.release(pod, charge, api.clock.now(), pin=pin)
    released = await api.patch(path, patch, timeout=PATCH_SECONDS, dry_run=dry_run, only_while=only_while)
    if pin and (disowning := patches.disown_affinity(released["metadata"])):
        with suppress(ApiError):
            await api.patch(path, disowning, timeout=PATCH_SECONDS)


async def touch(api: Api, pod: Pod) -> int:
    """A harmless write to a held pod. Returns its version, which stays the same if it was touched in this second."""
    return version_of(await api.patch(status_path(pod.namespace, pod.name), patches.touch(pod, time.time()), timeout=1))


async def read_again(api: Api, pod: Pod) -> Pod | None:
    """From the API server itself. None if it is gone, or is no concern of ours any more."""
    body = await api.find(pod_path(pod.namespace, pod.name))
    reader = PodReader(GpuResources(name for name, _ in pod.gpu_amounts))  # It asks for what it always did.
    current = reader.read(body) if body else None
    if not current or current.uid != pod.uid:
        return None
    return counted_in(current, pod.claimed) if pod.claimed else current
