"""The lists of runs, and of a machine's tasks."""

from typing import Any, cast, get_args

from aiohttp import web
from sqlalchemy import Connection

from gpuledger.answers.history import narrowing, runs, tasks
from gpuledger.answers.history.gaps import gap_notes, holes_in
from gpuledger.answers.history.machines import machines_named, unseen
from gpuledger.answers.history.search import unknown_in
from gpuledger.web.now import ask_about
from gpuledger.web.parameters import NotFound, Parameters
from gpuledger.web.rendering import link
from gpuledger.web.site import page, sources_of


async def runs_page(request: web.Request) -> web.Response:
    given = Parameters(request)
    period, scope, paging, sort = given.period(), given.scope(), given.paging(), given.sort(runs.SORT_KEYS)
    progress, active = cast(runs.Progress, given.choice("progress", get_args(runs.Progress))), given.flag("active")

    def read(connection: Connection) -> tuple[list[runs.Run], str | None, list[str]]:
        found = runs.runs(
            connection, period, scope, progress=progress, active=active, sort=sort, **paging.limit_and_offset
        )
        gaps = gap_notes(holes_in(connection, period, scope.cluster))
        return found, None if found else unknown_in(connection, scope), gaps

    found, unknown, gaps = await sources_of(request).ask(read)
    asked: dict[str, Any] = {"period": period, "scope": scope, "progress": progress, "active": active}
    return await page(request, "runs.html", runs=paging.of_fetched(found), unknown=unknown, gaps=gaps, **asked)


async def machine_page(request: web.Request) -> web.Response:
    given, sources = Parameters(request), sources_of(request)
    name, period, paging = given.required("id"), given.span("at"), given.paging()
    only, sort = given.only(), given.sort(narrowing.SORT_KEYS)

    named = await ask_about(request, name, lambda connection: machines_named(connection, name))
    if not named:
        raise NotFound(f"The ledger has no machine with {name} in its instance id or its node's name.")
    if named != [name]:
        raise web.HTTPFound(link("search", q=name) if named[1:] else link("machine", request.query, id=named[0]))

    def read(connection: Connection) -> tuple[list[tasks.TaskRow], list[str]]:
        rows = only.rows(connection)
        found = tasks.who(connection, name, period=period, only=rows, sort=sort, **paging.limit_and_offset)
        return found, unseen(connection, name, period) if period else []

    found, gaps = await sources.ask(read)
    found, usage = await sources.with_live_use(found)
    listed = paging.of_fetched(found)
    return await page(request, "machine.html", name=name, period=period, usage=usage, tasks=listed, gaps=gaps)
