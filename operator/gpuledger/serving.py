"""Serves a port, or says which setting moves it."""

import asyncio
import ipaddress
import ssl
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from itertools import chain

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily

from gpuledger.errors import UserError


async def serve(
    app: web.Application, address: tuple[str, int], flag: str, tls: ssl.SSLContext | None = None
) -> web.AppRunner:
    """The caller cleans the runner up."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, *address, ssl_context=tls).start()
    except OSError as error:
        raise UserError(
            f"Cannot listen on {address[0]}:{address[1]}: {error.strerror}. Set another with {flag}."
        ) from None
    return runner


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@dataclass
class _Scrape:
    metrics: Iterable[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.metrics


def metrics_route(metrics: Callable[[], Iterable[Metric]], allow: Callable[[str], Awaitable[bool]]) -> web.RouteDef:
    """The series of tasks name people and runs, so `allow` must accept the scraper's Authorization header.

    Others get the rest, so that a wrong token blinds no alert. What `metrics` returns is consumed in a thread, so it
    must have copied whatever can change.
    """

    async def scrape(request: web.Request) -> web.Response:
        allowed = await allow(request.headers.get("Authorization", ""))
        verdict = GaugeMetricFamily("gpuledger_scraper_authorized", "1 if this scrape has the tasks' series.", allowed)
        shown = (each for each in metrics() if allowed or not each.name.startswith("gpuledger_task_"))
        text = await asyncio.to_thread(generate_latest, _Scrape(chain([verdict], shown)))
        return web.Response(body=text, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    return web.get("/metrics", scrape)
