"""What gpuledger has evicted. The cluster shows a victim until it has stopped, and the ledger from then on."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, select

from gpuledger.answers.live.cluster import LiveCluster
from gpuledger.answers.people import shown_name
from gpuledger.answers.sql import EVERYONE, Scope, view
from gpuledger.ledger.encoding import moment
from gpuledger.ledger.tables import task_rows

RECENT = timedelta(hours=24)
MAX_RECENT = 1000
_ACTIONS = view("actions", ("at", "action", "id", "reason"))


class Evicted(NamedTuple):
    at: datetime
    cluster: str | None
    """None for a pod that the ledger does not show as evicted yet."""
    namespace: str | None
    pod_name: str | None
    pod_uid: str
    project: str | None
    username: str | None
    person: str | None
    workflow: str | None
    run_id: str | None
    gpus: int | None
    quotas: list[str]
    """Those that it counted in."""
    reason: str
    """`Reclaimed`, `StartTimeout`, `RunTimeout` or `Idle`."""
    message: str
    stopping: bool
    """It still holds its GPUs."""


def being_evicted(cluster: LiveCluster) -> list[Evicted]:
    return [
        Evicted(
            at=moment(eviction.at),
            cluster=None,
            **cluster.whose(pod),
            quotas=sorted({account.quota for account in entry.accounts}),
            reason=eviction.reason,
            message=eviction.message,
            stopping=True,
        )
        for entry, pod in cluster.entries()
        if entry.uses_gpus and (eviction := pod.eviction)
    ]


def recently_evicted(connection: Connection, scope: Scope = EVERYONE) -> list[Evicted]:
    return _recorded(connection, _ACTIONS.c.at >= datetime.now(UTC) - RECENT, scope.condition(connection, task_rows))


def eviction_of(connection: Connection, pod_uid: str) -> Evicted | None:
    return next(iter(_recorded(connection, _ACTIONS.c.id == pod_uid)), None)


def merged(live: Iterable[Evicted], recorded: Iterable[Evicted]) -> list[Evicted]:
    """Each pod once, newest first."""
    by_uid = {each.pod_uid: each for each in recorded}
    for each in live:
        by_uid[each.pod_uid] = by_uid.get(each.pod_uid, each)._replace(stopping=True)
    return sorted(by_uid.values(), key=lambda each: (each.at, each.pod_uid), reverse=True)


def _recorded(connection: Connection, *conditions: ColumnElement[bool]) -> list[Evicted]:
    """Newest first."""
    action, task = _ACTIONS.c, task_rows.c
    whose = (*task["namespace", "pod_name", "id", "project", "username"], shown_name(task.username))
    query = (
        select(action.at, task.cluster, *whose, *task["workflow", "run_id", "gpus", "quotas"], action.reason)
        .join_from(_ACTIONS, task_rows, task.id == action.id)
        .where(action.action == "evict", *conditions)
        .order_by(action.at.desc(), action.id)
    )
    found = []
    for *facts, quotas, told in connection.execute(query.limit(MAX_RECENT)):
        reason, _, message = (told or "").partition(": ")
        found.append(Evicted._make([*facts, list(quotas or ()), reason, message, False]))
    return found
