"""Serves the site until it is told to stop."""

import asyncio
import signal
import sys
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

from aiohttp import web

from gpuledger.answers.live.cluster import LiveCluster
from gpuledger.errors import UserError
from gpuledger.kube.api import Api
from gpuledger.kube.credentials import Credentials
from gpuledger.ledger.database import Database
from gpuledger.model.operator_settings import Overrides
from gpuledger.prometheus.access import Access
from gpuledger.prometheus.client import Prometheus
from gpuledger.serving import is_loopback, serve
from gpuledger.web.app import application
from gpuledger.web.site import Site
from gpuledger.web.sources import LIVE_SECONDS, NO_DATABASE, NO_PROMETHEUS, Sources, snapshot_of


@dataclass(frozen=True)
class Settings:
    address: str
    port: int
    allowed_hosts: tuple[str, ...]
    database_url: str | None = field(repr=False)
    prometheus: Access | None
    overrides: Overrides
    refresh: float
    banner: str | None


async def run_site(settings: Settings) -> None:
    database = Database(settings.database_url) if settings.database_url else None
    prometheus = Prometheus.at(settings.prometheus, LIVE_SECONDS) if settings.prometheus else None
    async with AsyncExitStack() as stack:
        api = no_cluster = None
        try:
            api = await stack.enter_async_context(Api(Credentials()))
        except UserError as error:
            if not database:
                raise UserError(f"{error} Or set GPULEDGER_DATABASE_URL, for the history alone.") from None
            no_cluster = str(error)

        async def snapshot() -> LiveCluster:
            if not api:
                raise UserError(no_cluster)
            return await snapshot_of(api, settings.overrides)

        sources = Sources(snapshot, database, prometheus, settings.refresh)
        stack.callback(sources.close)
        private = is_loopback(settings.address)
        hosts = frozenset(settings.allowed_hosts) if private or settings.allowed_hosts else None
        site = Site(sources, settings.refresh, settings.banner, hosts)
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        runner = await serve(application(site), (settings.address, settings.port), "--port or --listen-address")
        stack.push_async_callback(runner.cleanup)
        exposed = not private and "The site has no login: whoever can reach this address can read it."
        for note in filter(None, (no_cluster, not database and NO_DATABASE, not prometheus and NO_PROMETHEUS, exposed)):
            print(note, file=sys.stderr)
        print(f"Serving {_url(runner)}", flush=True)
        await stop.wait()


def _url(runner: web.AppRunner) -> str:
    host, port = runner.addresses[0][:2]
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/"
