"""The pages of one person, one project and one quota: their part of the live page, and their latest runs."""

from datetime import UTC, datetime
from typing import Any

from aiohttp import web
from sqlalchemy import Connection

from gpuledger.answers.history.runs import Run, runs
from gpuledger.answers.history.search import unknown_in
from gpuledger.answers.people import People
from gpuledger.answers.sql import Scope
from gpuledger.errors import UserError
from gpuledger.formats.periods import WEEK, Period
from gpuledger.web.now import live_context
from gpuledger.web.parameters import NotFound, Parameters
from gpuledger.web.selection import Selection
from gpuledger.web.site import page, sources_of

LATEST_RUNS = 10


async def subject_page(request: web.Request) -> web.Response:
    given, kind = Parameters(request), request.match_info["kind"]
    name = given.required("id")
    live = await live_context(request, Selection(given.text("q"), **{kind: name}))
    if kind == "quota" and live["state"].queue and not live["quotas"].rows:
        raise NotFound(f"This cluster has no GpuQuota named {name}.")
    called = (live["state"].people or People()).called(name) if kind == "user" else []
    title = " and ".join({each.email or each.name: each.shown_as for each in called}.values()) or name
    history = {"runs": None} if kind == "quota" else await _history(request, Scope(**{kind: name}), live)
    return await page(request, "subject.html", kind=kind, name=name, title=title, **live, **history)


async def _history(request: web.Request, scope: Scope, live: dict[str, Any]) -> dict[str, Any]:
    now = datetime.now(UTC)

    def read(connection: Connection) -> tuple[list[Run], str | None]:
        found = runs(connection, Period(now - WEEK, now), scope, active=True, limit=LATEST_RUNS)
        return found, None if found else unknown_in(connection, scope)

    if live["state"].ledger_problem:
        return {"runs": None}
    try:
        latest, unknown = await sources_of(request).ask(read)
    except UserError as error:
        return {"runs": None, "runs_problem": str(error)}
    if unknown and not (any(live["found"]) or live["wanted"].text):
        raise NotFound(unknown)
    return {"runs": latest}
