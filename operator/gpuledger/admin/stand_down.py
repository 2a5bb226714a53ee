"""Stops the operator and all that adds its gate, so that no pod is held after those that are released next."""

import asyncio
import time

from gpuledger.errors import UserError
from gpuledger.kube.admission import LATE_WEBHOOKS, operator_pods
from gpuledger.kube.api import ADMISSION, MERGE, OPERATOR, WEBHOOKS, Api, ignoring

STOP_SECONDS = 120
LOADING_SECONDS = 3
"""For every API server to learn that the gate is no longer wanted."""
# The first owns the others, but the garbage collector takes its time.
_GATING = (
    WEBHOOKS,
    LATE_WEBHOOKS,
    f"{ADMISSION}/v1/mutatingadmissionpolicybindings/gpuledger-gate",
    f"{ADMISSION}/v1beta1/mutatingadmissionpolicybindings/gpuledger-gate",
)


async def stop_operator(api: Api) -> None:
    if await api.find(f"{OPERATOR}/scale"):
        await api.patch(f"{OPERATOR}/scale", {"spec": {"replicas": 0}}, MERGE)
    until = time.monotonic() + STOP_SECONDS
    while await operator_pods(api):
        if time.monotonic() > until:
            raise UserError(f"The operator's pods have not stopped in {STOP_SECONDS} s.")
        await asyncio.sleep(0.5)


async def stop_gating(api: Api) -> None:
    for path in _GATING:
        with ignoring(404):
            await api.request("DELETE", path)
    await asyncio.sleep(LOADING_SECONDS)
