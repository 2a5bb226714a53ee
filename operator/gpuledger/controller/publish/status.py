"""Writes each quota's status, at most once a round however many pods have moved."""

import asyncio
from collections.abc import Callable

from gpuledger.controller.leadership.leader import Leader
from gpuledger.controller.problems import reported
from gpuledger.controller.publish.conditions import Condition, Means, conditions_of
from gpuledger.controller.watch.view import View
from gpuledger.kube.api import MERGE, QUOTAS, Api, ignoring
from gpuledger.model.pods.attribution import Conventions
from gpuledger.model.quotas.quota import Quota
from gpuledger.model.quotas.saved import Saved, read_saved
from gpuledger.model.values import Json, rfc3339
from gpuledger.queue import QuotaStanding

ROUND_SECONDS = 1
PAUSE_SECONDS = 0.02
PAUSE_BESIDE_RELEASES_SECONDS = 0.2
SAVE_SECONDS = 60
_FEW_NAMES = 50
"""A save with no more than these goes along with any other change."""
_NOTHING_SAVED = {"budgetUsedGpuHours": None, "saved": None}


def status_of(quota: Quota, standing: QuotaStanding, conditions: list[Condition], shown: Json, now: float) -> Json:
    since = {each["type"]: each.get("lastTransitionTime") for each in shown.get("conditions") or ()}
    return {
        "limitGpus": standing.limit,
        "usedGpus": standing.used,
        "bookedGpus": standing.booked,
        "queuedPods": standing.queued_pods,
        "queuedGpus": standing.queued_gpus,
        "guaranteedGpus": standing.guaranteed,
        "borrowedGpus": standing.borrowed,
        "nodes": standing.nodes,
        "tree": "/".join(standing.path) if standing.pool or standing.teams else None,
        "observedGeneration": quota.generation,
        "conditions": [
            {
                **condition._asdict(),
                "status": "True",
                "lastTransitionTime": since.get(condition.type) or rfc3339(now),
                "observedGeneration": quota.generation,
            }
            for condition in conditions
        ],
    }


def status_to_write(status: Json, saved: Saved | None, shown: Json) -> Json | None:
    """Recent use changes all the time, so alone it is written only once a minute."""
    status = status if saved else status | _NOTHING_SAVED
    changed = any(shown.get(key) != value for key, value in status.items())
    if saved and (
        _is_due(saved, read_saved(shown), status["usedGpus"])
        or (changed and len(saved.users) + len(saved.teams) <= _FEW_NAMES)
    ):
        return status | saved.to_status()
    return status if changed else None


def _is_due(saved: Saved, shown: Saved, used_gpus: int) -> bool:
    if (saved.budget_used or 0) - (shown.budget_used or 0) > (used_gpus + 1) * SAVE_SECONDS / 3600:
        return True  # The ledger has added earlier use.
    if any(until > shown.refusals.get(uid, 0) + 1 for uid, until in saved.refusals.items()):
        return True
    return abs((saved.at or 0) - (shown.at or 0)) >= SAVE_SECONDS or _urgent_part(saved) != _urgent_part(shown)


def _urgent_part(saved: Saved) -> object:
    """What a new leader could not make up from the pods."""
    return saved.backoffs.keys(), saved.promises, saved.guarantees, saved.budget_used is None


async def keep_statuses(
    api: Api, view: View, leader: Leader, means: Callable[[], Means], conventions: Conventions
) -> None:
    while True:
        await asyncio.sleep(ROUND_SECONDS)
        for quota, status in _outdated(view, means(), conventions) if leader.active else ():
            if leader.active:
                patch = {"metadata": {"uid": quota.uid}, "status": status}
                with reported("status"), ignoring(404, 409):
                    await api.patch(f"{QUOTAS}/{quota.name}/status", patch, MERGE)
                await asyncio.sleep(PAUSE_BESIDE_RELEASES_SECONDS if view.pods.is_releasing else PAUSE_SECONDS)


def _outdated(view: View, means: Means, conventions: Conventions) -> list[tuple[Quota, Json]]:
    queue, outdated = view.queue, []
    explainer = queue.explain()
    standings, unmatched = explainer.standings(), explainer.unmatched()
    for name, standing in standings.items():
        quota, shown = queue.quotas[name], view.quota_objects[name].status
        conditions = conditions_of(quota, queue.quotas, standings, means, unmatched.get(name))
        status = status_of(quota, standing, conditions, shown, queue.now)
        status |= conventions.to_status() | {"seen": explainer.seen_names(name) or None}
        if to_write := status_to_write(status, queue.save(name), shown):
            outdated.append((quota, to_write))
    return outdated
