"""Raises the alarm when something is gone without which tenants can pass their quotas."""

import asyncio

from prometheus_client import Gauge

from gpuledger.controller.problems import report, reported
from gpuledger.kube.admission import hole_in_protection
from gpuledger.kube.api import Api

CHECK_SECONDS = 10
_UNPROTECTED = Gauge("gpuledger_unprotected", "1 while an admission object that quotas rely on is missing.")


async def keep_checking_protection(api: Api) -> None:
    while True:
        with reported("webhook"):
            hole = await hole_in_protection(api)
            _UNPROTECTED.set(bool(hole))
            if hole:
                report("webhook", f"{hole} Run `helm upgrade`, or apply the manifests again.")
        await asyncio.sleep(CHECK_SECONDS)
