"""The page of one run, or of one pod."""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from aiohttp import web
from sqlalchemy import Connection

from gpuledger.answers.compare import DIMENSIONS, Timing, compare
from gpuledger.answers.runs import Run, runs_named
from gpuledger.answers.sql import Scope
from gpuledger.answers.tasks import TaskRow, where
from gpuledger.web import charts
from gpuledger.web.now import redirect_if_live
from gpuledger.web.parameters import NotFound, Parameters
from gpuledger.web.site import page, sources_of

CHARTED_TASKS = 5000
_TELLING_APART = {"workflow": "workflow", "cluster": "cluster", "namespace": "namespace", "user": "username"}


async def run_page(request: web.Request) -> web.Response:
    given, sources = Parameters(request), sources_of(request)
    name, paging, by, step = given.required("id"), given.paging(), given.choice("by", DIMENSIONS), given.text("step")
    wanted = {field: value for parameter, field in _TELLING_APART.items() if (value := given.text(parameter))}

    namesakes, runs = await sources.ask(lambda connection: _find(connection, name, wanted))
    if not runs:
        raise NotFound(f"The ledger has no run {name}. It may be past the ledger's retention, or in another database.")
    if len(runs) > 1:
        return await page(request, "namesakes.html", name=name, runs=paging.of_all(runs))
    run = runs[0]
    # Some engines name one run's workflow in several ways, so it counts only where it parts two runs.
    workflow = run.workflow if any(other.workflow != run.workflow for other in namesakes) else None
    scope = Scope(user=run.username if len(namesakes) > 1 else None, workflow=workflow, cluster=run.cluster)

    def read(connection: Connection) -> tuple[list[TaskRow], list[TaskRow]]:
        return (
            where(connection, run.run_id, scope, namespace=run.namespace, costs=False, limit=CHARTED_TASKS),
            where(connection, run.run_id, scope, namespace=run.namespace, limit=paging.limit, offset=paging.offset),
        )

    tasks, listed = await sources.ask(read)
    listed = await sources.with_live_use(listed)
    drawn = await asyncio.to_thread(_charts, tasks, by, step)
    return await page(request, "run.html", run=run, by=by, tasks=paging.of_fetched(listed, run.tasks), **drawn)


async def pod_page(request: web.Request) -> web.Response:
    given, sources = Parameters(request), sources_of(request)
    name, paging = given.required("id"), given.paging()
    tasks = await sources.ask(lambda connection: where(connection, name, limit=paging.limit, offset=paging.offset))
    if not tasks and paging.number == 1:
        await redirect_if_live(request, name)
        raise NotFound(f"The ledger has no pod {name}. Pods with no engine and no GPU are not recorded.")
    if len(tasks) != 1 or paging.number > 1:
        return await page(request, "namesakes.html", name=name, tasks=paging.of_fetched(tasks))
    (task,), waiter = await sources.with_live_use(tasks), None
    if task.state == "queued" and (queue := (await sources.now()).queue):
        waiter = next((each for each in queue.waiting if each.pod_uid == task.id), None)
    timeline = charts.timeline(tasks, DIMENSIONS[0], datetime.now(UTC))
    return await page(request, "pod.html", task=task, waiter=waiter, timeline=timeline)


def _find(connection: Connection, name: str, wanted: dict[str, str]) -> tuple[list[Run], list[Run]]:
    """The runs with this id, and those of them that are wanted. Also takes WORKFLOW/RUN."""
    workflow, _, run_id = name.partition("/")
    if not (namesakes := runs_named(connection, name)) and run_id:
        namesakes, wanted = runs_named(connection, run_id), wanted | {"workflow": workflow}
    if len(namesakes) == 1:
        wanted = {field: value for field, value in wanted.items() if field != "workflow"}
    return namesakes, [run for run in namesakes if all(getattr(run, field) == wanted[field] for field in wanted)]


def _charts(tasks: Sequence[TaskRow], by: str, step: str | None) -> dict[str, Any]:
    steps: dict[tuple[str | None, str | None], list[Timing]] = {}
    for timing in compare(tasks):
        if timing.by == by:
            steps.setdefault((timing.workflow, timing.step), []).append(timing)
    fanned_out = [timings for timings in steps.values() if sum(timing.tasks for timing in timings) > 1]
    shown = next((timings for timings in fanned_out if step in (None, timings[0].step)), None)
    if step and not shown:
        raise NotFound(f"This run has no step {step} with two tasks that succeeded.")
    return {
        "charted": len(tasks),
        "timeline": charts.timeline(tasks, by, datetime.now(UTC)),
        "steps": [timings[0].step for timings in fanned_out],
        "plot": charts.strips(shown, tasks) if shown else None,
    }
