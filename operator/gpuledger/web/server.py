"""Serves the site until it is told to stop."""

import asyncio
import signal
import sys
from contextlib import AsyncExitStack

from aiohttp import web

from gpuledger.answers.live.cluster import LiveCluster, check_it_answers, read_snapshot
from gpuledger.answers.live.estimates.forecasts import with_job_deadlines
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
from gpuledger.web.sources import LIVE_SECONDS, NO_DATABASE, NO_PROMETHEUS, Sources


async def run_site(
    listen: tuple[str, int],
    allowed_hosts: frozenset[str],
    database_url: str | None,
    access: Access | None,
    flags: Overrides,
    refresh: float,
    banner: str | None,
) -> None:
    database = Database(database_url) if database_url else None
    prometheus = Prometheus.at(access, LIVE_SECONDS) if access else None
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
            await check_it_answers(api)
            cluster = await read_snapshot(api, api.clock.now(), flags)
            return await with_job_deadlines(api, cluster) if database and cluster.state.has_waiting else cluster

        sources = Sources(snapshot, database, prometheus, refresh)
        stack.callback(sources.close)
        private = is_loopback(listen[0])
        hosts = allowed_hosts if private or allowed_hosts else None
        site = Site(sources, refresh, banner, hosts)
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        runner = await serve(application(site), listen, "--port or --listen-address")
        stack.push_async_callback(runner.cleanup)
        exposed = not private and "The site has no login: whoever can reach this address can read it."
        for note in filter(None, (no_cluster, not database and NO_DATABASE, not prometheus and NO_PROMETHEUS, exposed)):
            print(note, file=sys.stderr)
        print(f"Serving {_url(runner)}", flush=True)
        await stop.wait()


def _url(runner: web.AppRunner) -> str:
    host, port = runner.addresses[0][:2]
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/"
