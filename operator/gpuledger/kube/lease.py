"""Which replica may write to pods, decided by a Lease."""

import asyncio
import logging
import secrets
import socket
import time
from collections.abc import Callable

from gpuledger.kube.api import Api, ApiError
from gpuledger.model.names import HOME_NAMESPACE
from gpuledger.model.values import Json, rfc3339_micro

log = logging.getLogger(__name__)

LEASES = f"/apis/coordination.k8s.io/v1/namespaces/{HOME_NAMESPACE}/leases"
LEASE = f"{LEASES}/gpuledger"

LEASE_SECONDS = 15
ACTING_SECONDS = 10
"""A leader acts only this long after sending a renewal. Its last writes land or time out before the lease does."""
RENEW_SECONDS = 2
POLL_SECONDS = 0.5
_REQUEST_SECONDS = 4


class Lease:
    def __init__(self, api: Api, report: Callable[[ApiError], None], annotate: Callable[[Json], None]) -> None:
        """`annotate` edits the Lease's annotations each time that this replica takes or renews it."""
        self._api = api
        self._annotate = annotate
        self._report = report
        self._identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self._acts_until = 0.0
        self._seen_version = ""
        self._seen_at = 0.0
        self.term = 0
        """Rises each time this replica gains the lease, or regains it after a lapse."""
        self.gained_at = 0.0

    @property
    def held(self) -> bool:
        return time.monotonic() < self._acts_until

    async def run(self, fit_to_lead: Callable[[], bool]) -> None:
        """While this replica is unfit, its lease runs out and another can take it."""
        while True:
            await asyncio.sleep(RENEW_SECONDS if self.held else POLL_SECONDS)
            if fit_to_lead():
                await self.contend()

    async def contend(self) -> None:
        try:
            await self._take_or_renew()
        except ApiError as error:
            if error.status != 409:
                self._report(error)

    def stop_acting(self) -> None:
        self._acts_until = 0

    async def hand_over(self) -> None:
        """Lets a standby lead at once. Call it only when no write of ours can still land."""
        try:
            lease = await self._api.request("GET", LEASE, timeout=1)
            if lease["spec"].get("holderIdentity") == self._identity:
                del lease["spec"]["holderIdentity"]
                await self._api.request("PUT", LEASE, lease, timeout=1)
        except ApiError as error:
            self._report(error)

    async def _take_or_renew(self) -> None:
        absent = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "gpuledger"}}
        lease: Json = await self._api.find(LEASE, timeout=_REQUEST_SECONDS) or absent
        spec = lease.get("spec") or {}
        ours = spec.get("holderIdentity") == self._identity
        if not ours:
            self.stop_acting()
            if not self._is_free(lease):
                return
        stamp = rfc3339_micro(time.time())
        spec |= {"holderIdentity": self._identity, "leaseDurationSeconds": LEASE_SECONDS, "renewTime": stamp}
        if not ours:
            spec |= {"acquireTime": stamp, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        self._annotate(lease["metadata"].setdefault("annotations", {}))
        method, path = ("PUT", LEASE) if "uid" in lease["metadata"] else ("POST", LEASES)
        sent_at = time.monotonic()
        await self._api.request(method, path, lease | {"spec": spec}, timeout=_REQUEST_SECONDS)
        if not self.held:
            self.term += 1
            self.gained_at = time.monotonic()
            log.info("This replica has the lease.")
        self._acts_until = sent_at + ACTING_SECONDS

    def _is_free(self, lease: Json) -> bool:
        """By our own clock: the times in the lease come from another machine's."""
        if not (version := lease["metadata"].get("resourceVersion")):
            # If it was deleted under a live leader, that one either makes it again or stops acting.
            return not self._seen_version or time.monotonic() - self._seen_at > LEASE_SECONDS
        if version != self._seen_version:
            self._seen_version, self._seen_at = version, time.monotonic()
        holder = (lease.get("spec") or {}).get("holderIdentity")
        return not holder or time.monotonic() - self._seen_at > LEASE_SECONDS
