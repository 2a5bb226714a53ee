"""The page of one pod, or of one attempt of an AWS Batch job."""

import asyncio
from datetime import UTC, datetime
from typing import get_args

from aiohttp import web

from gpuledger.answers.history.compare import DIMENSIONS
from gpuledger.answers.history.tasks import TaskRow, where
from gpuledger.answers.live.evicted import eviction_of
from gpuledger.answers.live.outlook import NO_OUTLOOK
from gpuledger.errors import UserError
from gpuledger.model.pods.charge import EvictionReason
from gpuledger.web import charts
from gpuledger.web.now import redirect_if_live
from gpuledger.web.parameters import NotFound, Paging, Parameters
from gpuledger.web.site import page, sources_of
from gpuledger.web.sources import Sources


async def pod_page(request: web.Request) -> web.Response:
    given, sources = Parameters(request), sources_of(request)
    name, paging = given.required("id"), given.paging()
    tasks, ledger_problem = await _find(sources, name, paging)
    if not tasks and paging.number == 1:
        await redirect_if_live(request, name)
        problem = (await sources.now()).cluster_problem
        unasked = f" The cluster could not be asked, and may have it. {problem}" if problem else ""
        raise NotFound(f"The ledger has no pod {name}. Pods with no engine and no GPU are not recorded.{unasked}")
    if len(tasks) != 1 or paging.number > 1:
        return await page(request, "namesakes.html", name=name, tasks=paging.of_fetched(tasks))
    (task,), usage = await sources.with_live_use(tasks)
    outlook, evicted = NO_OUTLOOK, None
    now = None if task.is_over else await sources.now()
    if now and now.outlooks:
        outlook = await asyncio.to_thread(now.outlooks.of, task.id)
    elif task.reason in get_args(EvictionReason) and not ledger_problem:
        evicted = await sources.ask(lambda connection: eviction_of(connection, task.id))
    return await page(
        request,
        "pod.html",
        task=task,
        ledger_problem=ledger_problem,
        state=now,
        usage=usage,
        waiter=next((each for each in now.waiting if each.pod_uid == task.id), None) if now else None,
        unready=next((each for each in now.unready if each.pod_uid == task.id), None) if now else None,
        outlook=outlook,
        evicted=evicted,
        timeline=charts.timeline(tasks, DIMENSIONS[0], datetime.now(UTC)),
    )


async def _find(sources: Sources, name: str, paging: Paging) -> tuple[list[TaskRow], str | None]:
    """From the cluster where the ledger is down, lags or lacks it. Also gives what is wrong with the ledger."""
    if (problem := await sources.ledger_problem()) and (live := await sources.on_the_cluster(name)):
        return live, problem
    try:
        tasks = await sources.ask(lambda connection: where(connection, name, **paging.limit_and_offset))
    except UserError as error:
        if live := await sources.on_the_cluster(name):
            return live, str(error)
        raise
    if paging.number == 1 and all(task.stale_since for task in tasks):
        return await sources.on_the_cluster(name) or tasks, None
    return tasks, None
