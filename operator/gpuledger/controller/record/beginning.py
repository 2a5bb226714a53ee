"""When the record began, kept on the Lease. That tells a database which was emptied or replaced from a first one."""

import asyncio
from collections.abc import Callable

from gpuledger.controller.problems import reported
from gpuledger.kube.api import Api, ignoring
from gpuledger.kube.lease import LEASE
from gpuledger.ledger.writer import Writer
from gpuledger.model.values import rfc3339_micro, seconds

RECORDED_SINCE = "gpuledger.io/recorded-since"
LOOK_EVERY_SECONDS = 0.7
"""Out of step with the Lease's renewals."""


async def recorded_since(api: Api) -> float | None:
    metadata = (await api.find(LEASE) or {}).get("metadata", {})
    return seconds(metadata.get("annotations", {}).get(RECORDED_SINCE))


async def keep_beginning_noted(api: Api, writer: Writer, leads: Callable[[], bool]) -> None:
    is_noted = False
    while True:
        await asyncio.sleep(LOOK_EVERY_SECONDS)
        if is_noted or not (leads() and writer.migrated.is_set() and (checkpoint := writer.pods.checkpoint)):
            continue
        with reported("ledger"), ignoring(409):  # The Lease was renewed meanwhile.
            lease = await api.get(LEASE)
            if RECORDED_SINCE not in (annotations := lease["metadata"].setdefault("annotations", {})):
                since = writer.inherited_since or checkpoint.unbroken_since or checkpoint.seen_at
                annotations[RECORDED_SINCE] = rfc3339_micro(since)
                await api.request("PUT", LEASE, lease)
            is_noted = True
