"""Stops the operator and all that adds its gate, so that no pod is held after those that are released next."""

import asyncio
import time

from gpuledger.errors import UserError
from gpuledger.kube.api import ADMISSION, MERGE, OPERATOR, WEBHOOKS, Api, ApiError, pod_path
from gpuledger.model.names import HOME_NAMESPACE
from gpuledger.model.status import has_ended

STOP_SECONDS = 120
LOADING_SECONDS = 3
"""For every API server to learn that the gate is no longer wanted."""
_GATING = (
    WEBHOOKS,
    f"{ADMISSION}/v1/mutatingadmissionpolicybindings/gpuledger-gate",
    f"{ADMISSION}/v1beta1/mutatingadmissionpolicybindings/gpuledger-gate",
)


async def stop_operator(api: Api) -> None:
    if await api.find(f"{OPERATOR}/scale"):
        await api.patch(f"{OPERATOR}/scale", {"spec": {"replicas": 0}}, MERGE)
    until = time.monotonic() + STOP_SECONDS
    selector = "app.kubernetes.io/name=gpuledger,app.kubernetes.io/component=operator"
    while [pod async for pod in api.items(pod_path(HOME_NAMESPACE), labelSelector=selector) if not has_ended(pod)]:
        if time.monotonic() > until:
            raise UserError(f"The operator's pods have not stopped in {STOP_SECONDS} s.")
        await asyncio.sleep(0.5)


async def stop_gating(api: Api) -> None:
    for path in _GATING:
        try:
            await api.request("DELETE", path)
        except ApiError as error:
            if error.status != 404:
                raise
    await asyncio.sleep(LOADING_SECONDS)
