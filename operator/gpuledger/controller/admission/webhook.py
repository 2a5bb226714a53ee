"""The admission webhook's HTTPS server, with certificates shared among replicas through a Secret.

It has a thread and a loop of its own, so that no pod's creation waits for a decision of the queue.
"""

import asyncio
import ssl
import tempfile
import threading
from base64 import b64decode, b64encode
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, TypeVar

import orjson
from aiohttp import web

from gpuledger.controller.admission import certificates, claims, creator
from gpuledger.controller.admission.certificates import Certificate
from gpuledger.controller.admission.mutation import mutation, restoration
from gpuledger.controller.admission.replicas import SERVICES
from gpuledger.controller.settings import Settings
from gpuledger.controller.watch.view import View
from gpuledger.kube.api import NAMESPACES, Api, ignoring
from gpuledger.model.names import HOME_NAMESPACE
from gpuledger.model.values import Json
from gpuledger.serving import serve

SECRET = f"{NAMESPACES}/{HOME_NAMESPACE}/secrets/gpuledger-webhook-tls"
ROUTE = "/gate"
UPDATE_ROUTE = "/tolerations"
CREATOR_ROUTE = "/creator"
CLAIM_ROUTE = "/claim"
MAX_REVIEW_BYTES = 8 * 2**20

Result = TypeVar("Result")


class _Refusal(Exception):
    pass


class Webhook:
    def __init__(self, api: Api, settings: Settings, view: View) -> None:
        self._api = api
        self._settings = settings
        self._view = view
        own_host = [settings.webhook_address[0]] if settings.webhook_url and settings.webhook_address else []
        self._hosts = frozenset((*(f"{name}.{HOME_NAMESPACE}.svc" for name in SERVICES), *own_host))
        self._tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._serving: Certificate | None = None
        self.ca_bundle = b""
        self._own_loop, self._views_loop = asyncio.new_event_loop(), asyncio.get_running_loop()
        threading.Thread(target=self._own_loop.run_forever, name="webhook", daemon=True).start()

    @asynccontextmanager
    async def listening(self, address: tuple[str, int]) -> AsyncIterator[None]:
        await self.refresh_certificate()
        app = web.Application(client_max_size=MAX_REVIEW_BYTES)
        app.router.add_post(ROUTE, partial(self._review, self._patch_for_create))
        app.router.add_post(UPDATE_ROUTE, partial(self._review, self._patch_for_update))
        app.router.add_post(CREATOR_ROUTE, partial(self._review, self._patch_for_creator))
        app.router.add_post(CLAIM_ROUTE, partial(self._review, lambda each: _on(self._views_loop, self._check(each))))
        flag = "--webhook-url" if self._settings.webhook_url else "--webhook-port"
        runner = await _on(self._own_loop, serve(app, address, flag, self._tls))
        try:
            yield
        finally:
            await _on(self._own_loop, runner.cleanup())

    async def refresh_certificate(self) -> None:
        now = self._api.clock.now()  # It is the API server that must find the certificate valid.
        trusted = await self._shared_certificates(now)
        self.ca_bundle = b"".join(each.pem for each in trusted)
        if (certificate := certificates.to_serve(trusted, self._hosts, now)) != self._serving:
            await _on(self._own_loop, self._load(certificate))

    async def _load(self, certificate: Certificate) -> None:
        with tempfile.NamedTemporaryFile() as file:  # The ssl module reads keys only from files.
            file.write(certificate.pem + certificate.key_pem)
            file.flush()
            self._tls.load_cert_chain(file.name)
        self._serving = certificate

    async def _shared_certificates(self, now: float) -> list[Certificate]:
        while True:
            secret = await self._api.get(SECRET)
            stored = _certificates_in(secret.get("data") or {})
            wanted = certificates.renewed(stored, self._hosts, now, self._settings.certificate_lifetime)
            with ignoring(409):  # Another replica was first, and we take its certificate.
                if wanted != stored:
                    await self._api.request("PUT", SECRET, secret | {"data": _secret_data(wanted)})
                return wanted

    async def _patch_for_create(self, request: Json) -> list[Json]:
        patch = mutation(request["object"], self._view.reader.resources, self._settings.tolerations)
        return [*await self._patch_for_creator(request), *patch]

    async def _patch_for_creator(self, request: Json) -> list[Json]:
        if stored := request.get("oldObject"):
            return creator.kept(request["object"], stored)
        return creator.signed(request["object"], request.get("userInfo", {}))

    async def _patch_for_update(self, request: Json) -> list[Json]:
        resources = self._view.reader.resources
        return restoration(request["object"], request["oldObject"], resources, self._settings.tolerations)

    async def _check(self, request: Json) -> list[Json]:
        """Of a new ResourceClaim. Only this reads the view."""
        pods, inventory = self._view.pods.by_uid, self._view.devices.inventory
        if reason := claims.why_refused(request["object"], request["namespace"], pods, inventory):
            raise _Refusal(reason)
        return []

    async def _review(self, patch_for: Callable[[Json], Awaitable[list[Json]]], http: web.Request) -> web.Response:
        try:
            request = orjson.loads(await http.read())["request"]
            response: Json = {"uid": request["uid"], "allowed": True}
            patch = await patch_for(request)
        except _Refusal as refusal:
            patch, response = [], response | {"allowed": False, "status": {"code": 403, "message": str(refusal)}}
        except (orjson.JSONDecodeError, KeyError, TypeError, AttributeError):
            raise web.HTTPBadRequest(text="Expected an AdmissionReview of a Pod, a Job or a ResourceClaim.") from None
        if patch and not self._settings.record_only:
            response |= {"patchType": "JSONPatch", "patch": b64encode(orjson.dumps(patch)).decode()}
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        return web.Response(body=orjson.dumps(review), content_type="application/json")


async def _on(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, Result]) -> Result:
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


def _certificates_in(data: dict[str, str]) -> list[Certificate]:
    stems = sorted(name.removesuffix(".crt") for name in data if name.endswith(".crt"))
    found = (certificates.parse(b64decode(data[f"{s}.crt"]), b64decode(data.get(f"{s}.key", ""))) for s in stems)
    return [certificate for certificate in found if certificate]


def _secret_data(trusted: list[Certificate]) -> dict[str, str]:
    return {
        f"{index}.{ending}": b64encode(content).decode()
        for index, certificate in enumerate(trusted)
        for ending, content in (("crt", certificate.pem), ("key", certificate.key_pem))
    }
