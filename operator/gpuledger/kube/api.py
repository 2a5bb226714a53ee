"""Plain JSON requests, paged lists and watches.

The client library's typed models are left out: they drop fields that they do not know, and cost more than the rest
of the operator's work on a pod.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from typing import Self

import aiohttp
import orjson
from aiohttp.abc import AbstractStreamWriter

from gpuledger.errors import UserError
from gpuledger.kube.clock import ServerClock
from gpuledger.kube.credentials import Credentials
from gpuledger.model.names import HOME_NAMESPACE
from gpuledger.model.values import Json, version_of, whole

PODS = "/api/v1/pods"
NODES = "/api/v1/nodes"
NAMESPACES = "/api/v1/namespaces"
QUOTAS = "/apis/gpuledger.io/v1/gpuquotas"
ADMISSION = "/apis/admissionregistration.k8s.io"
WEBHOOKS = f"{ADMISSION}/v1/mutatingwebhookconfigurations/gpuledger"
OPERATOR = f"/apis/apps/v1/namespaces/{HOME_NAMESPACE}/deployments/gpuledger"
DRA_GROUP = "resource.k8s.io"
DRA = f"/apis/{DRA_GROUP}/v1"
CLAIMS = f"{DRA}/resourceclaims"
CLAIM_TEMPLATES = f"{DRA}/resourceclaimtemplates"
SLICES = f"{DRA}/resourceslices"
DEVICE_CLASSES = f"{DRA}/deviceclasses"

STRATEGIC = "application/strategic-merge-patch+json"
MERGE = "application/merge-patch+json"

# Compressing a page takes longer than sending it inside a cluster.
HEADERS = {"User-Agent": "gpuledger", "Accept-Encoding": "identity"}

PAGE_SIZE = 500
OPERATOR_PAGE_SIZE = 100
"""A page is parsed in one go, which holds up admission, and the largest one sets the peak of memory."""
REQUEST_SECONDS = 10
LIST_SECONDS = 30
WATCH_SECONDS = 5
# The server ends each watch on time, so one that stays quiet this much longer has gone silent.
WATCH_GRACE_SECONDS = 5

_THROTTLED_RETRIES = 3
_ADVICE = {
    0: "Check that the cluster is up, and that KUBECONFIG names it.",
    401: "The credentials were not accepted: log in again, or check KUBECONFIG.",
}
_METADATA_ONLY = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1,application/json"


def pod_path(namespace: str, name: str = "") -> str:
    return f"{NAMESPACES}/{namespace}/pods/{name}".rstrip("/")


def status_path(namespace: str, name: str) -> str:
    return f"{pod_path(namespace, name)}/status"


def job_path(namespace: str, name: str) -> str:
    return f"/apis/batch/v1/namespaces/{namespace}/jobs/{name}"


class ApiError(UserError):
    """A failed request. `status` is 0 when no answer came."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{message} {_ADVICE.get(status, '')}".strip())
        self.status = status

    @property
    def refused(self) -> bool:
        """The request certainly changed nothing. After a time-out or a 5xx it may have."""
        return 400 <= self.status < 500 and self.status != 408

    @property
    def turned_away(self) -> bool:
        """The API server would take no request of ours just now. A webhook can deny with these codes too."""
        return self.status in (401, 429) and "denied" not in str(self)


@contextmanager
def ignoring(*statuses: int) -> Iterator[None]:
    """Like `suppress`, for the answers that are no failure here."""
    try:
        yield
    except ApiError as error:
        if error.status not in statuses:
            raise


class _GuardedBody(aiohttp.BytesPayload):
    """Asks again at the last moment, as a process can be frozen between deciding on a request and sending it."""

    def __init__(self, content: bytes, allowed: Callable[[], bool]) -> None:
        super().__init__(content)
        self._allowed = allowed

    async def write_with_length(self, writer: AbstractStreamWriter, content_length: int | None) -> None:
        if not self._allowed():
            raise ConnectionAbortedError("the request is no longer wanted")
        await super().write_with_length(writer, content_length)


class Api:
    def __init__(self, credentials: Credentials) -> None:
        self.credentials = credentials
        self.clock = ServerClock()
        self._session = credentials.session(HEADERS, _wait_turn, self.clock.read)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        content_type: str = "application/json",
        accept: str = "application/json",
        params: dict[str, str] | None = None,
        timeout: float = REQUEST_SECONDS,
        only_while: Callable[[], bool] = lambda: True,
    ) -> Json:
        with self._transport_errors():
            async with self._session.request(
                method,
                self.credentials.server + path,
                params=params,
                data=None if body is None else _GuardedBody(orjson.dumps(body), only_while),
                headers={"Content-Type": content_type, "Accept": accept},
                timeout=aiohttp.ClientTimeout(total=timeout),
            ) as response:
                await _check(response)
                answer: Json = orjson.loads(await response.read())
                return answer

    async def get(self, path: str) -> Json:
        return await self.request("GET", path)

    async def find(self, path: str, *, timeout: float = REQUEST_SECONDS) -> Json | None:
        with ignoring(404):
            return await self.request("GET", path, timeout=timeout)
        return None

    async def patch(
        self,
        path: str,
        body: object,
        content_type: str = STRATEGIC,
        *,
        timeout: int = REQUEST_SECONDS,
        dry_run: bool = False,
        only_while: Callable[[], bool] = lambda: True,
    ) -> Json:
        """Returns the patched object's metadata alone. The server gives up after `timeout` too."""
        return await self.request(
            "PATCH",
            path,
            body,
            content_type=content_type,
            accept=_METADATA_ONLY.format(""),
            params={"timeout": f"{timeout}s"} | ({"dryRun": "All"} if dry_run else {}),
            timeout=timeout,
            only_while=only_while,
        )

    async def pages(
        self, path: str, *, metadata_only: bool = False, size: int = PAGE_SIZE, **selectors: str
    ) -> AsyncIterator[Json]:
        """The pages of one consistent list. Each has `items`, and the same `metadata.resourceVersion`."""
        params = {"limit": str(size), **selectors}
        accept = _METADATA_ONLY.format("List") if metadata_only else "application/json"
        while True:
            page = await self.request("GET", path, params=params, accept=accept, timeout=LIST_SECONDS)
            page["items"] = page.get("items") or []
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            params["continue"] = token

    async def current_version(self, path: str) -> int:
        """From a list of at most one object, which costs the server the same however many there are."""
        if path in (PODS, CLAIMS, CLAIM_TEMPLATES):
            root, _, resource = path.rpartition("/")
            path = f"{root}/namespaces/{HOME_NAMESPACE}/{resource}"
        params = {"limit": "1", "fieldSelector": "metadata.name=gpuledger"}
        return version_of(await self.request("GET", path, params=params, accept=_METADATA_ONLY.format("List")))

    async def items(self, path: str, **selectors: str) -> AsyncIterator[Json]:
        async for page in self.pages(path, metadata_only=False, size=PAGE_SIZE, **selectors):
            for item in page["items"]:
                yield item

    async def watch(self, path: str, version: int, seconds: int = WATCH_SECONDS) -> AsyncIterator[tuple[str, Json]]:
        """Events after `version`, bookmarks included, for `seconds`. Raises 410 if that version has expired."""
        opened_at = time.monotonic()
        params = {"watch": "1", "allowWatchBookmarks": "1", "resourceVersion": version, "timeoutSeconds": seconds}
        timeout = aiohttp.ClientTimeout(connect=WATCH_GRACE_SECONDS, sock_read=seconds + WATCH_GRACE_SECONDS)
        with self._transport_errors():
            async with self._session.get(
                self.credentials.server + path, params={k: str(v) for k, v in params.items()}, timeout=timeout
            ) as response:
                await _check(response)
                rest = b""
                async for chunk in response.content.iter_any():
                    *lines, rest = (rest + chunk).split(b"\n")
                    for line in lines:
                        event = orjson.loads(line)
                        if event["type"] == "ERROR":
                            raise ApiError(event["object"].get("code", 500), event["object"].get("message", ""))
                        yield event["type"], event["object"]
        if time.monotonic() - opened_at < seconds / 2:  # So its silence does not mean that nothing happened.
            raise ApiError(503, "The watch was closed early.")

    @contextmanager
    def _transport_errors(self) -> Iterator[None]:
        try:
            yield
        except (aiohttp.ClientError, OSError, orjson.JSONDecodeError) as error:
            cause = str(error) or "timed out"
            raise ApiError(0, f"No answer from the API server at {self.credentials.server}: {cause}.") from None


async def _wait_turn(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """Without this, one 429 among a long list's pages would start it over. The request's own time-out still holds."""
    is_eviction = request.url.path.endswith("/eviction")  # There, 429 is a disruption budget's answer.
    for _ in range(0 if is_eviction else _THROTTLED_RETRIES):
        response = await send(request)
        if response.status != 429:
            return response
        response.release()
        await asyncio.sleep(whole(response.headers.get("Retry-After")) or 0.2)
    return await send(request)


async def _check(response: aiohttp.ClientResponse) -> None:
    if response.ok:
        return
    is_status = response.content_type == "application/json"
    message = orjson.loads(await response.read()).get("message", "") if is_status else response.reason
    # A 422 goes on to print a diff of the pod's spec, with its environment.
    raise ApiError(response.status, f"HTTP {response.status}: " + str(message).partition("\n")[0][:400])
