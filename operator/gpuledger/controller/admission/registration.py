"""Fills in the MutatingWebhookConfiguration, which ships empty so that no pod waits on an absent operator."""

import asyncio
import ssl
from urllib.parse import urlsplit

from gpuledger.controller.admission.entries import CLAIMS_ENTRY, webhook_entries
from gpuledger.controller.admission.policy import PolicyProbe
from gpuledger.controller.admission.webhook import ROUTE, Webhook
from gpuledger.controller.problems import reported
from gpuledger.controller.settings import Settings
from gpuledger.controller.watch.devices import Devices
from gpuledger.kube.api import MERGE, WEBHOOKS, Api
from gpuledger.kube.lease import Lease

CHECK_SECONDS = 2
# For the API server to load a new configuration, and for a Service to gain its first endpoint.
_LOADING_SECONDS = 0.3
_ENDPOINT_SECONDS = 10
# Each API server loads a new policy in its own time, and our probe reaches only one.
_CHECKS_BEFORE_HANDING_OVER = 3


class Registration:
    def __init__(self, api: Api, settings: Settings, webhook: Webhook, lease: Lease, devices: Devices) -> None:
        self._api = api
        self._settings = settings
        self._webhook = webhook
        self._lease = lease
        self._devices = devices
        self._policy = PolicyProbe(api)
        self._own_url = settings.webhook_url
        self._by_service = not settings.record_only and not settings.webhook_url
        self._registered = False

    @property
    def ready(self) -> bool:
        """In a cluster, readiness must come first: it is what puts this replica behind the Service."""
        return self._registered or self._by_service

    async def run(self, replica_ready: asyncio.Event) -> None:
        if self._by_service:
            await replica_ready.wait()
            await asyncio.sleep(_ENDPOINT_SECONDS)
        while True:
            with reported("webhook"):
                await self._webhook.refresh_certificate()
                await self._register()
            await asyncio.sleep(CHECK_SECONDS)

    async def _register(self) -> None:
        configuration = await self._api.get(WEBHOOKS)
        current = configuration.get("webhooks") or []
        url = current[0]["clientConfig"].get("url", "").removesuffix(ROUTE) if current else None
        # Out of cluster there is no Service to pass over a dead replica, so the living take its place.
        abandoned = self._own_url and url and url != self._own_url and not await self._answers(url)
        if self._registered and not abandoned and not self._lease.held:
            return  # During a rolling update, replicas with different settings would undo each other.
        if abandoned or not self._registered or not url or not self._own_url:
            url = self._own_url
        entries = webhook_entries(self._settings, self._webhook.resources(), url, self._webhook.ca_bundle, current)
        # Where claims cannot be read, a pod would be gated only to be released.
        entries = [entry for entry in entries if self._devices.watches or entry["name"] != CLAIMS_ENTRY]
        if (wanted := entries if await self._needs_webhook(has_one=bool(current)) else []) != current:
            version = {"resourceVersion": configuration["metadata"]["resourceVersion"]}
            await self._api.patch(WEBHOOKS, {"metadata": version, "webhooks": wanted or None}, MERGE)
            await asyncio.sleep(_LOADING_SECONDS)
        self._registered = True

    async def _needs_webhook(self, *, has_one: bool) -> bool:
        if self._settings.record_only:
            return False
        if self._settings.admission == "webhook":
            return True
        checks = await self._policy.checks_passed()
        return checks < (_CHECKS_BEFORE_HANDING_OVER if has_one else 1)

    async def _answers(self, url: str) -> bool:
        parts = urlsplit(url)
        tls = ssl.create_default_context(cadata=self._webhook.ca_bundle.decode())
        try:
            async with asyncio.timeout(CHECK_SECONDS):
                _, connection = await asyncio.open_connection(parts.hostname, parts.port or 443, ssl=tls)
        except OSError:
            return False
        connection.close()
        return True
