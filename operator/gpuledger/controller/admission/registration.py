"""Fills in the MutatingWebhookConfiguration, which ships empty so that no pod waits on an absent operator."""

import asyncio
from dataclasses import replace

from gpuledger.controller.admission import replicas
from gpuledger.controller.admission.entries import Entries, urls_in
from gpuledger.controller.admission.owned import keep
from gpuledger.controller.admission.policy import Policies
from gpuledger.controller.admission.webhook import Webhook
from gpuledger.controller.problems import reported
from gpuledger.controller.settings import Settings
from gpuledger.controller.watch.view import View
from gpuledger.kube.admission import LATE_WEBHOOKS
from gpuledger.kube.api import MERGE, WEBHOOKS, Api
from gpuledger.kube.lease import Lease
from gpuledger.model.values import Json

CHECK_SECONDS = 2
# For the API server to load a new configuration, and for a Service to gain its first endpoint.
_LOADING_SECONDS = 0.3
_ENDPOINT_SECONDS = 10


class Registration:
    def __init__(self, api: Api, settings: Settings, webhook: Webhook, lease: Lease, view: View) -> None:
        self._api = api
        self._settings = settings
        self._webhook = webhook
        self._lease = lease
        self._view = view
        self._policies = Policies(api, settings)
        self._by_service = not settings.record_only and not settings.webhook_url
        self._registered = False

    @property
    def ready(self) -> bool:
        """In a cluster, readiness must come first: it is what puts this replica behind the Service."""
        return self._registered or self._by_service

    async def run(self, replica_ready: asyncio.Event) -> None:
        if self._by_service:
            with reported("webhook"):
                await replicas.split_in_halves(self._api)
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
        own_url, ca_bundle, resources = self._settings.webhook_url, self._webhook.ca_bundle, self._view.reader.resources
        urls = await replicas.living(urls_in(current), own_url, ca_bundle) if own_url else []
        if self._registered and not self._lease.held and (not current or urls == urls_in(current)):
            return  # During a rolling update, replicas with different settings would undo each other.
        # Where claims cannot be read, a pod would be gated for nothing.
        gates_claims = bool(self._view.devices.watches)
        by_policy = False
        with reported("webhook"):
            by_policy = await self._policies.keep(resources, configuration, gates_claims=gates_claims)
        entries = Entries(self._settings, resources, gates_claims, urls, ca_bundle, current)
        wanted = [] if self._settings.record_only else entries.behind_a_policy() if by_policy else entries.alone()
        with reported("webhook"):
            await self._keep_late(entries if wanted and not by_policy else None, configuration)
        if wanted != current:
            version = {"resourceVersion": configuration["metadata"]["resourceVersion"]}
            await self._api.patch(WEBHOOKS, {"metadata": version, "webhooks": wanted or None}, MERGE)
            await asyncio.sleep(_LOADING_SECONDS)
        self._registered = True
        if self._by_service:
            await replicas.split_in_halves(self._api)

    async def _keep_late(self, entries: Entries | None, owner: Json) -> None:
        """For GPUs that another webhook adds. The API server never goes back to a webhook that it has skipped."""
        stored = await self._api.find(LATE_WEBHOOKS)
        wanted = None
        if entries:
            webhooks = replace(entries, stored=(stored or {}).get("webhooks") or []).for_ungated_pods()
            wanted = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "webhooks": webhooks}
        await keep(self._api, LATE_WEBHOOKS, stored, wanted, owner)
