"""What the metrics port serves: `/metrics`, `/healthz`, `/readyz` and `/machine/POD_UID`."""

from collections.abc import Callable, Iterable
from itertools import chain

from aiohttp import web
from prometheus_client import REGISTRY, Metric

from gpuledger.controller.watch.view import View
from gpuledger.kube.api import Api
from gpuledger.kube.scrapers import Scrapers
from gpuledger.serving import metrics_route

_FACTS = ("instance_type", "instance_id", "zone", "gpu_model", "capacity_type")


def probes_app(
    api: Api, view: View, metrics: Callable[[], Iterable[Metric]], dead_tasks: list[str], ready: Callable[[], bool]
) -> web.Application:
    async def healthz(_: web.Request) -> web.Response:
        dead = ", ".join(dead_tasks)
        return web.Response(status=500, text=f"stopped: {dead}\n") if dead else web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n") if ready() else web.Response(status=503, text="not ready\n")

    async def machine(request: web.Request) -> web.Response:
        """A task knows its pod's UID, and may not read its node."""
        if not (node := view.node_under(request.match_info["uid"])):
            return web.json_response({"error": "No live pod with that UID is known to be on a node."}, status=404)
        return web.json_response({fact: getattr(node.machine, fact) for fact in _FACTS})

    scrape = metrics_route(lambda: chain(REGISTRY.collect(), metrics()), Scrapers(api).allow)
    app = web.Application()
    app.add_routes(
        [scrape, web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/machine/{uid}", machine)]
    )
    return app
