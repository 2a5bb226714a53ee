"""The live page: quotas, the queue and what runs."""

from datetime import UTC, datetime

from aiohttp import web

from gpuledger.answers.live import Waiter
from gpuledger.answers.tasks import TaskRow
from gpuledger.answers.usage import LOW_GPU_PERCENT
from gpuledger.web import charts
from gpuledger.web.parameters import Parameters
from gpuledger.web.site import page, sources_of


def is_named(row: Waiter | TaskRow, text: str) -> bool:
    """By any whole name that the search box takes."""
    names = [row.pod_name, row.run_id, row.username, f"{row.namespace}/{row.pod_name}", f"{row.workflow}/{row.run_id}"]
    names += [row.pod_uid] if isinstance(row, Waiter) else [row.id, row.instance_id, row.node_name]
    return text in names or text.casefold() == (row.person or "").casefold()


async def now_page(request: web.Request) -> web.Response:
    given, sources = Parameters(request), sources_of(request)
    name, quota, only_low = given.text("q"), given.text("quota"), given.choice("use", ("any", "low")) == "low"
    queue_paging, running_paging = given.paging("queue_page"), given.paging("running_page")
    quota_paging = given.paging("quota_page")
    usage = await sources.usage()
    now = await sources.now()

    use = {id: each.gpu_utilisation_percent for id, each in (usage.value or {}).items()}
    waiting = [each for each in now.queue.waiting if not name or is_named(each, name)] if now.queue else []
    running = [task for task in now.running or () if not name or is_named(task, name)]
    low = [task for task in running if (percent := use.get(task.id)) is not None and percent < LOW_GPU_PERCENT]
    quotas = quota_paging.of_all(now.queue.quotas if now.queue else [])
    return await page(
        request,
        "now.html",
        state=now,
        taken_at=datetime.fromtimestamp(now.taken_at, UTC),
        quotas=quotas,
        bars=charts.quota_bars(quotas.rows),
        waiting=waiting,
        queue=queue_paging.of_all([each for each in waiting if quota in (None, each.quota)]),
        running=running,
        low=low,
        listed=running_paging.of_all(low if only_low else running),
        use=use,
        usage_problem=usage.problem,
    )
