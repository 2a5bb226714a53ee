"""The page of one run."""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from aiohttp import web
from sqlalchemy import Connection

from gpuledger.answers.history import narrowing, tasks
from gpuledger.answers.history.compare import DIMENSIONS, MACHINE, by_step, compare, fanned_out, left_out
from gpuledger.answers.history.naming import run_ids
from gpuledger.answers.history.runs import Run, runs_named
from gpuledger.answers.history.troubles import troubles
from gpuledger.web import charts
from gpuledger.web.now import ask_about
from gpuledger.web.parameters import NotFound, Parameters
from gpuledger.web.site import page, sources_of

CHARTED_TASKS = 5000
CHARTED_MACHINES = 12
_TELLING_APART = {
    "workflow": "workflow",
    "cluster": "cluster",
    "namespace": "namespace",
    "user": "username",
    "engine": "engine",
    "platform": "platform",
    "uid": "run_uid",
}


async def run_page(request: web.Request) -> web.Response:
    given, sources = Parameters(request), sources_of(request)
    name, paging, step = given.required("id"), given.paging(), given.exact("step")
    by = given.choice("by", (*DIMENSIONS, MACHINE))
    only, sort = given.only(), given.sort(narrowing.SORT_KEYS)
    wanted = {field: value for parameter, field in _TELLING_APART.items() if (value := given.exact(parameter))}

    runs = await ask_about(request, name, lambda connection: _find(connection, name, wanted))
    if not runs:
        raise NotFound(f"The ledger has no run {name}. It may be past the ledger's retention, or in another database.")
    if len(runs) > 1:
        return await page(request, "namesakes.html", name=name, runs=paging.of_all(runs))
    (run,) = runs
    rows = tasks.rows_of(run)

    def read(connection: Connection) -> dict[str, Any]:
        narrowed = [*rows, *only.rows(connection)]
        return {
            "charted": tasks.listed(connection, rows, costs=False, limit=CHARTED_TASKS),
            "listed": tasks.listed(connection, narrowed, sort=sort, **paging.limit_and_offset),
            "matching": tasks.count_of(connection, narrowed),
            "queued": [] if run.is_over else tasks.queued_ids(connection, rows),
            "troubles": troubles(connection, rows),
            # Cost is worked out task by task.
            "total": tasks.total_of(connection, rows) if run.tasks <= CHARTED_TASKS else None,
        }

    facts = await sources.ask(read)
    measured, usage = await sources.with_live_use(facts.pop("listed"))
    listed = paging.of_fetched(measured, facts.pop("matching"))
    state = None if run.is_over else await sources.now()
    queued = set(facts.pop("queued"))
    facts["waiting"] = [each for each in state.waiting if each.pod_uid in queued] if state else []
    facts |= await asyncio.to_thread(_charts, facts["charted"], by, step)
    return await page(request, "run.html", run=run, by=by, tasks=listed, state=state, usage=usage, **facts)


def _find(connection: Connection, name: str, wanted: dict[str, str]) -> list[Run]:
    """The runs with this name that are wanted."""
    ids = run_ids(connection, name)
    namesakes = [run for run_id in ids for run in runs_named(connection, run_id)]
    if name not in ids and "/" in name:
        wanted = wanted | {"workflow": name.partition("/")[0]}
    # Some engines name one run's workflow in several ways, so it counts only where it parts two runs.
    but_workflow = {field: value for field, value in wanted.items() if field != "workflow"}
    matching = [run for run in namesakes if _has(run, but_workflow)]
    matching = [run for run in matching if _has(run, wanted)] or (matching if len(matching) == 1 else [])
    # A run's own link has all that is known of it, so what the link leaves out is unknown.
    return [run for run in matching if _has(run, dict.fromkeys(_TELLING_APART.values()) | wanted)] or matching


def _has(run: Run, values: dict[str, Any]) -> bool:
    return all(getattr(run, field) == value for field, value in values.items())


def _charts(rows: Sequence[tasks.TaskRow], by: str, step: str | None) -> dict[str, Any]:
    steps = fanned_out(by_step(compare(rows, [by])))
    shown = next((timings for timings in steps if step in (None, timings[0].step)), None)
    if step and not shown:
        raise NotFound(f"This run has no step {step} with two tasks that succeeded.")
    return {
        "charted": len(rows),
        "timeline": charts.timeline(rows, DIMENSIONS[0] if by == MACHINE else by, datetime.now(UTC)),
        "steps": [timings[0].step for timings in steps],
        "plot": charts.strips(shown[: CHARTED_MACHINES if by == MACHINE else None], rows) if shown else None,
        "timings": shown,
        "left_out": left_out((task for task in rows if task.step == shown[0].step), by) if shown else None,
    }
