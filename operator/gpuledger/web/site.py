"""What every handler is given."""

import asyncio
import io
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from aiohttp import web

from gpuledger.formats.export import plain, write_csv
from gpuledger.formats.periods import Period
from gpuledger.web.rendering import link, render
from gpuledger.web.sources import Sources


@dataclass(frozen=True)
class Site:
    sources: Sources
    refresh: float
    banner: str | None
    hosts: frozenset[str] | None
    """The names that it answers to besides loopback's own. None for any."""


SITE = web.AppKey("site", Site)


def sources_of(request: web.Request) -> Sources:
    return request.app[SITE].sources


async def page(request: web.Request, template: str, status: int = 200, **context: Any) -> web.Response:
    site, query = request.app[SITE], dict(request.query)
    path = request.path.lstrip("/") or "./"
    lags = await site.sources.lags()
    context.setdefault("currency", site.sources.currency or "")
    context |= {
        "site": site,
        "root": "../" * (request.rel_url.raw_path.count("/") - 1) or "./",
        "path": path,
        "query": query,
        "here": lambda **changes: link(path, query, **changes),
        "now": datetime.now(UTC),
        "lags": lags,
    }
    # A run of thousands of tasks takes long enough to hold up other viewers.
    html = await asyncio.to_thread(render, template, context)
    response = web.Response(text=html, status=status, content_type="text/html")
    response.enable_compression()
    return response


def csv_file(name: str, period: Period, fields: list[str], rows: list[dict[str, Any]]) -> web.Response:
    file = io.StringIO()
    write_csv(file, fields, plain(rows))
    saved_as = f"{name}-{period.since:%Y-%m-%d}-to-{period.until:%Y-%m-%d}.csv"
    headers = {"Content-Disposition": f'attachment; filename="{saved_as}"'}
    return web.Response(text=file.getvalue(), content_type="text/csv", headers=headers)
