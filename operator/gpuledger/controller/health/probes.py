"""`/metrics`, `/healthz` and `/readyz`."""

from collections.abc import Callable, Iterable
from itertools import chain

from aiohttp import web
from prometheus_client import REGISTRY, Metric

from gpuledger.kube.api import Api
from gpuledger.kube.scrapers import Scrapers
from gpuledger.serving import metrics_route


def probes_app(
    metrics: Callable[[], Iterable[Metric]],
    dead_tasks: Callable[[], list[str]],
    ready: Callable[[], bool],
    api: Api,
) -> web.Application:
    async def healthz(_: web.Request) -> web.Response:
        dead = dead_tasks()
        return web.Response(status=500, text=f"stopped: {', '.join(dead)}\n") if dead else web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n") if ready() else web.Response(status=503, text="not ready\n")

    scrape = metrics_route(lambda: chain(REGISTRY.collect(), metrics()), Scrapers(api).allow)
    app = web.Application()
    app.add_routes([scrape, web.get("/healthz", healthz), web.get("/readyz", readyz)])
    return app
