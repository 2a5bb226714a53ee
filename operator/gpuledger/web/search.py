"""The search box."""

from aiohttp import web

from gpuledger.answers.history.search import Match, holding, persons, search
from gpuledger.answers.people import People, folded
from gpuledger.errors import UserError
from gpuledger.web.now import redirect_if_live
from gpuledger.web.parameters import Parameters
from gpuledger.web.rendering import link
from gpuledger.web.site import page, sources_of
from gpuledger.web.sources import Now


async def search_page(request: web.Request) -> web.Response:
    text, sources = Parameters(request).text("q") or "", sources_of(request)
    now, problem = await sources.now(), None
    try:
        recorded = await sources.ask(lambda connection: search(connection, text))
    except UserError as error:
        recorded, problem = [], str(error)
    matches = _merged(text, recorded, now) if text else []
    if len(matches) == 1:
        raise web.HTTPFound(_address(matches[0]))
    if text and not matches:
        await redirect_if_live(request, text)
    found = [(match, _address(match)) for match in matches]
    return await page(request, "search.html", text=text, found=found, problem=problem, state=now)


def _merged(text: str, recorded: list[Match], now: Now) -> list[Match]:
    """The cluster knows what the ledger has yet to record. A whole name hides those that only have it as a part."""
    rows = [row for each in (now.waiting, now.running or [], now.unready) for row in each]
    people = now.people or People()
    live = {Match("quota", use.quota) for use in (now.queue.quotas if now.queue else ())}
    live |= {Match("project", row.project) for row in rows if row.project}
    live |= {Match("user", row.username) for row in rows if row.username and row.username not in people.names}
    known = {each: {folded(each.name)} for each in sorted(live)} | persons(people)
    every = list(dict.fromkeys([*recorded, *holding(text, known.items())]))
    return [each for each in every if folded(text) in known.get(each, {folded(each.name)})] or every


def _address(match: Match) -> str:
    return (
        link("runs", workflow=match.name, since="30d") if match.kind == "workflow" else link(match.kind, id=match.name)
    )
