"""What gpuledger has evicted. The cluster shows a victim until it has stopped, and the ledger from then on."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from sqlalchemy import Connection

from gpuledger.answers.history.actions import RecordedAction, actions
from gpuledger.answers.live.cluster import LiveCluster
from gpuledger.answers.sql import EVERYONE, Scope
from gpuledger.formats.periods import Period
from gpuledger.ledger.encoding import moment

RECENT = timedelta(hours=24)
MAX_RECENT = 1000
_ALWAYS = Period(datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC))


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
    period = _ALWAYS._replace(since=datetime.now(UTC) - RECENT)
    return list(map(_evicted, actions(connection, period, scope, kinds=["evict"], limit=MAX_RECENT)))


def eviction_of(connection: Connection, pod_uid: str) -> Evicted | None:
    return next(map(_evicted, actions(connection, _ALWAYS, kinds=["evict"], ids=[pod_uid], limit=1)), None)


def merged(live: Iterable[Evicted], recorded: Iterable[Evicted]) -> list[Evicted]:
    """Each pod once, newest first."""
    by_uid = {each.pod_uid: each for each in recorded}
    for each in live:
        by_uid[each.pod_uid] = by_uid.get(each.pod_uid, each)._replace(stopping=True)
    return sorted(by_uid.values(), key=lambda each: (each.at, each.pod_uid), reverse=True)


def _evicted(action: RecordedAction) -> Evicted:
    reason, _, message = (action.reason or "").partition(": ")
    facts = action._asdict() | {"pod_uid": action.id, "quotas": list(action.quotas or ()), "stopping": False}
    facts |= {"reason": reason, "message": message}
    return Evicted._make(facts[name] for name in Evicted._fields)
