"""The routes, and what guards them."""

from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from gpuledger.errors import UserError
from gpuledger.serving import is_loopback
from gpuledger.web import demand, lookups, now, pod, run, search, subjects, usage
from gpuledger.web.parameters import BadParameter, NotFound, in_plain_words
from gpuledger.web.site import SITE, Site, page

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "private, no-cache",
}


def application(site: Site) -> web.Application:
    app = web.Application(middlewares=[_check_host, _explain_errors])
    app[SITE] = site
    app.on_response_prepare.append(_add_headers)
    app.add_routes(
        [
            web.get("/", now.now_page),
            web.get("/quotas", now.quotas_page),
            web.get("/{kind:user|project|quota}", subjects.subject_page),
            web.get("/runs", lookups.runs_page),
            web.get("/run", run.run_page),
            web.get("/pod", pod.pod_page),
            web.get("/machine", lookups.machine_page),
            web.get("/search", search.search_page),
            web.get("/usage", usage.usage_page),
            web.get("/usage.csv", usage.usage_csv),
            web.get("/demand", demand.demand_page),
            web.get("/demand.csv", demand.demand_csv),
            web.get("/healthz", _healthz),
            web.static("/static", Path(__file__).with_name("static")),
        ]
    )
    return app


@web.middleware
async def _check_host(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Any web site can point a name of its own at 127.0.0.1, and would then read these pages through a browser."""
    hosts = request.app[SITE].hosts
    try:
        host = request.url.host or ""
    except ValueError:
        host = ""
    if hosts is not None and host not in hosts and not is_loopback(host):
        advice = "Use http://localhost, or start `gpuledger ui` with that name in --allowed-hosts."
        return web.Response(status=421, text=f"This site does not answer to the name in the Host header. {advice}\n")
    return await handler(request)


@web.middleware
async def _explain_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPNotFound:
        status, title, message = 404, "Not found", "There is no page at this address."
    except NotFound as error:
        status, title, message = 404, "Not found", str(error)
    except BadParameter as error:
        status, title, message = 400, "That cannot be shown as it was asked for", in_plain_words(error)
    except UserError as error:
        status, title, message = 503, "The ledger is not available", str(error)
    can_be_mended = status in (400, 404) and any(request.query.values()) and not request.match_info.http_exception
    may_pass = status != 400 and not request.match_info.http_exception
    facts = {"title": title, "message": message, "can_be_mended": can_be_mended, "may_pass": may_pass}
    return await page(request, "problem.html", status, **facts)


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


async def _healthz(_: web.Request) -> web.Response:
    return web.Response(text="ok\n")
