"""The live page: quotas, the queue, and what runs, is stuck or was evicted. Also the list of all quotas."""

from collections import Counter, defaultdict
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from aiohttp import web
from sqlalchemy import Connection

from gpuledger.answers.cost.waste import LOW_GPU_PERCENT
from gpuledger.errors import UserError
from gpuledger.web import charts
from gpuledger.web.parameters import Parameters
from gpuledger.web.rendering import link
from gpuledger.web.selection import (
    EVICTED_KEYS,
    QUEUE_KEYS,
    UNREADY_KEYS,
    Keys,
    QuotaLine,
    Selected,
    Selection,
    by_user,
    in_order,
    quota_lines,
    selected,
    worst_first,
)
from gpuledger.web.site import page, sources_of
from gpuledger.web.sources import Answer, Now

CARDS = 6
SHORT_LIST = 5
_QUOTA_KEYS: Keys = {
    "quota": lambda line: line.use.quota,
    "pool": lambda line: line.use.pool,
    "used": lambda line: line.use.used_gpus,
    "limit": lambda line: line.use.limit_gpus,
    "guaranteed": lambda line: line.use.guaranteed_gpus,
    "borrowed": lambda line: line.use.borrowed_gpus,
    "waiting": lambda line: line.use.queued_pods,
    "wait": lambda line: line.longest_wait,
    "stuck": lambda line: line.stuck,
}


async def now_page(request: web.Request) -> web.Response:
    given = Parameters(request)
    wanted = Selection(given.text("q"), quota=given.text("quota"))
    return await page(request, "now.html", **await live_context(request, wanted))


async def quotas_page(request: web.Request) -> web.Response:
    given, now = Parameters(request), await sources_of(request).now()
    part, sort = (given.text("name") or "").casefold(), given.sort(_QUOTA_KEYS)
    lines = [line for line in quota_lines(now) if any(part in name for name in line.use.path)]
    listed = given.paging().of_all(in_order(lines, sort, _QUOTA_KEYS) if sort else worst_first(lines))
    return await page(request, "quotas.html", state=now, taken_at=_taken_at(now), lines=listed)


async def redirect_if_live(request: web.Request, name: str) -> None:
    """For what the ledger lacks, because it lags or there is none."""
    found = selected(await sources_of(request).now(), Selection(name))
    if found.waiting or found.running or found.unready:
        raise web.HTTPFound(link("./", q=name))


async def ask_about(request: web.Request, name: str, question: Callable[[Connection], Answer]) -> Answer:
    """Without the ledger, the cluster still knows what of a run or a machine waits or runs now."""
    try:
        return await sources_of(request).ask(question)
    except UserError:
        await redirect_if_live(request, name)
        raise


async def live_context(request: web.Request, wanted: Selection) -> dict[str, Any]:
    """What the parts in `live.html` are drawn from."""
    given, sources = Parameters(request), sources_of(request)
    only_low, reason = given.choice("use", ("any", "low")) == "low", given.text("reason")
    queue_paging, running_paging = given.paging("queue_page"), given.paging("running_page")
    quota_paging, evicted_paging = given.paging("quota_page"), given.paging("evicted_page", SHORT_LIST)
    unready_paging, queue_sort = given.paging("unready_page", SHORT_LIST), given.sort(QUEUE_KEYS, "queue_sort")
    unready_sort, evicted_sort = given.sort(UNREADY_KEYS, "unready_sort"), given.sort(EVICTED_KEYS, "evicted_sort")
    usage, now = await sources.usage_and_now()

    use, found = usage.value or {}, selected(now, wanted)
    running_keys = _running_keys(use)
    low = [task for task in found.running if task.id in use and use[task.id] < LOW_GPU_PERCENT]
    running = in_order(low if only_low else found.running, given.sort(running_keys, "running_sort"), running_keys)
    listed = running_paging.of_all(running)
    waiting = [each for each in found.waiting if reason in (None, each.reason)]
    lines, trees = _with_trees(_relevant(quota_lines(now), now, wanted, found), wanted)
    cards = quota_paging._replace(rows=CARDS).of_all(lines)
    unsure_who = now.people is None and bool(wanted.user or wanted.text)
    unidentified = unsure_who and not any(found)
    return {
        "state": now,
        "wanted": wanted,
        "found": found,
        "unsure_who": unsure_who,
        "unidentified": unidentified,
        "known": now.running is not None and (now.queue or not wanted.quota) and not unidentified,
        "only_low": only_low,
        "taken_at": _taken_at(now),
        "longest": max(found.waiting, key=lambda waiter: waiter.queued_seconds, default=None),
        "longest_of_all": max(now.waiting, key=lambda waiter: waiter.queued_seconds, default=None),
        "quotas": cards,
        "trees": trees,
        "bars": charts.quota_bars([line.use for line in cards.rows]),
        "stuck_in": {line.use.quota: line.stuck for line in cards.rows},
        "reasons": Counter(each.reason for each in found.waiting).most_common(),
        "queue": queue_paging.of_all(in_order(waiting, queue_sort, QUEUE_KEYS)),
        "unready": unready_paging.of_all(in_order(found.unready, unready_sort, UNREADY_KEYS)),
        "evicted": evicted_paging.of_all(in_order(found.evicted, evicted_sort, EVICTED_KEYS)),
        "low": low,
        "listed": listed,
        "crashing": {each.pod_uid for each in found.unready if each.cause == "CrashLoopBackOff"},
        "at_risk": {task.id for task in listed.rows if now.outlooks and now.outlooks.is_at_risk(task.id)},
        "use": use,
        "usage": usage,
    }


def _relevant(lines: list[QuotaLine], now: Now, wanted: Selection, found: Selected) -> list[QuotaLine]:
    """Those that the shown pods count in. Where they do not all fit, the longest wait comes first."""
    if wanted.quota is not None:
        return worst_first([line for line in lines if wanted.quota in line.use.path])
    if any(wanted):
        names = {name for rows in (found.waiting, found.unready) for row in rows for name in row.quotas}
        names.update(name for task in found.running for name in now.quotas_of_holders.get(task.id, ()))
        lines = [line for line in lines if line.use.quota in names]
    return lines if len(lines) <= CARDS else worst_first(lines)


def _with_trees(lines: list[QuotaLine], wanted: Selection) -> tuple[list[QuotaLine], dict[str, list[QuotaLine]]]:
    """The lines that get a card. All that is under a pool with departments goes into its card, as a tree."""
    under: defaultdict[str, list[QuotaLine]] = defaultdict(list)
    for line in lines:
        if (top := wanted.quota or line.use.path[0]) != line.use.quota:
            under[top].append(line)
    trees = {top: members for top, members in under.items() if any(line.use.teams for line in members)}
    return [line for line in lines if trees.keys().isdisjoint(line.use.pools)], trees


def _running_keys(use: dict[str, float]) -> Keys:
    return {
        "task": lambda task: task.pod_name or task.id,
        "use": lambda task: use.get(task.id),
        "gpus": lambda task: task.gpus,
        "user": by_user,
        "project": lambda task: task.project,
        "for": lambda task: -task.started_at.timestamp() if task.started_at else None,
    }


def _taken_at(now: Now) -> datetime:
    return datetime.fromtimestamp(now.taken_at, UTC)
