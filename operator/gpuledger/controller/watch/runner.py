"""Runs kopf, set up for many events and handlers that keep no state on the objects."""

import asyncio
import itertools
import time
from collections.abc import Callable
from typing import Any, cast

import kopf
from kopf._core.reactor.inventory import ResourceMemories, ResourceMemory

from gpuledger.controller.problems import report
from gpuledger.controller.stopping import stop
from gpuledger.controller.watch.handlers import register_handlers
from gpuledger.controller.watch.position import Watch
from gpuledger.controller.watch.view import View
from gpuledger.kube.api import HEADERS, LIST_SECONDS, OPERATOR_PAGE_SIZE, WATCH_GRACE_SECONDS, WATCH_SECONDS, Api

STALLED_SECONDS = 45


class _NoDiffBase(kopf.DiffBaseStorage):
    """kopf would copy each body four times, for a diff that `on.event` never uses."""

    def build(self, **_: Any) -> Any:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        pass


class _NoMemories(ResourceMemories):
    """kopf would keep a kilobyte of each object, for timers and daemons, of which there are none."""

    async def recall(self, raw_body: kopf.RawBody, **_: Any) -> ResourceMemory:
        return ResourceMemory()


async def run_kopf(api: Api, view: View, reclaim_signals: Callable[[], None]) -> None:
    """Starts kopf again if it stops or stalls, since ending the process would lose the rows that wait in memory."""
    while True:
        watches = view.watches
        tasks = await kopf.spawn_tasks(
            registry=_registry(api, view),
            settings=_settings(),
            clusterwide=True,
            standalone=True,
            memories=_NoMemories(),
            identity=cast(Any, "gpuledger"),  # Its default needs a user name, which a container's user may lack.
        )
        reclaim_signals()
        tasks = [*tasks, asyncio.create_task(_until_in_trouble(view, watches))]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            outcomes = await stop(tasks)
        for watch in view.watches:
            watch.forget_position()
        # Not an exception's text, which may quote an object.
        causes = [each if isinstance(each, str) else type(each).__name__ for each in outcomes if _is_cause(each)]
        report("watch", f"Listing everything anew, after {', '.join(causes) or 'kopf stopped'}.")
        await asyncio.sleep(1)


def _is_cause(outcome: object) -> bool:
    return isinstance(outcome, str | Exception)


async def _until_in_trouble(view: View, watches: tuple[Watch, ...]) -> str:
    started_at = time.monotonic()
    while True:
        await asyncio.sleep(0.2)
        if view.watches != watches:
            return "a change in whether ResourceClaims can be read"
        for watch in watches:
            if watch.went_back:
                return "the cluster was restored to an earlier state"
            if time.monotonic() - max(watch.requested_at, watch.progressed_at, started_at) > STALLED_SECONDS:
                return f"a long silence on {watch.path}"


def _registry(api: Api, view: View) -> kopf.OperatorRegistry:
    registry = kopf.OperatorRegistry()
    register_handlers(registry, view)

    @kopf.on.login(registry=registry)
    async def login(**_: Any) -> kopf.AiohttpSession:
        session = api.credentials.session(HEADERS, *(watch.intercept for watch in view.watches))
        return kopf.AiohttpSession(server=api.credentials.server, aiohttp_session=session)

    return registry


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.scanning.disabled = True  # It would need the right to watch every CRD.
    settings.process.ultimate_exiting_timeout = None
    settings.persistence.diffbase_storage = _NoDiffBase()
    settings.persistence.progress_storage = kopf.MultiProgressStorage([])
    settings.queueing.idle_timeout = 0.02  # An object's worker holds on to its last body for this long.
    settings.queueing.exit_timeout = 0.1
    settings.watching.chunk_size = OPERATOR_PAGE_SIZE
    settings.watching.server_timeout = WATCH_SECONDS
    settings.watching.client_timeout = WATCH_SECONDS + WATCH_GRACE_SECONDS
    settings.watching.reconnect_backoff = 0.5
    settings.networking.request_timeout = LIST_SECONDS
    settings.networking.error_backoffs = itertools.repeat(1)
    return settings
