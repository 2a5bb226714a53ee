"""Why GPUs were waited for, and what would help."""

from collections import Counter, defaultdict
from typing import NamedTuple

from sqlalchemy import Connection, Text, column, func, select, text
from sqlalchemy.dialects.postgresql import ARRAY

from gpuledger.answers.causes import cause_of
from gpuledger.answers.demand.spans import ModelQuotas, keys_of
from gpuledger.formats.periods import Period

_MORE = "more GPUs or a higher limit"
_HELP = {
    "quota": _MORE,
    "full": _MORE,
    "reserved": _MORE,
    "user-limit": "a higher `perUserLimit`",
    "project-limit": "a higher `perProjectLimit`",
    "guarantee": "a larger guarantee, or a larger pool",
    "crowded-out": "a guarantee, or smaller pods",
    "too-large": "smaller pods, or a higher limit",
    "budget": "a larger budget",
    "unevictable-limit": "a larger guarantee, or pods that may be evicted",
    "eviction-refused": "a looser disruption budget",
    "gathering": "creating a group's pods together",
    "no-node": "more nodes, or nodes that come sooner",
}
# The ledger has a task's last reason. The queue's are in lower case, and the time after a release is the nodes'.
# The rows are added up before anything is worked out of them, so that this costs one pass.
_WAITS = """
SELECT cluster, project, quotas, requested_gpu_models, requested_gpu_models AS models, wait_reason,
       min(created_at) AS counts_from,
       sum(gpus * date_part('epoch', greatest(since, least(released, until)) - since)) AS queued,
       sum(gpus * date_part('epoch', until - since)) AS waited
FROM gpuledger.task_rows,
LATERAL (SELECT greatest(created_at, :since) AS since,
                CASE WHEN was_held THEN released_at ELSE created_at END AS released,
                least(coalesce(scheduled_at, closed_at, gpuledger.silent_since(cluster)), :until) AS until) waiting
WHERE gpus > 0 AND since < until AND (:cluster IS NULL OR cluster = :cluster) AND created_at < :until AND (
    created_at >= CAST(:since AS timestamptz) - interval '1 day' AND created_at < :until OR closed_at IS NULL
    OR (closed_at - created_at > '1 day' AND closed_at > :since AND created_at < :until))
GROUP BY 1, 2, 3, 4, 6
"""
_COLUMNS = ("cluster", "project", "wait_reason", "counts_from", "queued", "waited")
_LISTS = ("quotas", "requested_gpu_models", "models")


class Wait(NamedTuple):
    reason: str
    percent: float
    """Of the GPU-hours that the line waited."""

    @property
    def words(self) -> str:
        return cause_of(self.reason).words

    @property
    def help(self) -> str | None:
        return _HELP.get(self.reason)


def waits_of(
    connection: Connection, period: Period, by: str, cluster: str | None, model_quotas: ModelQuotas
) -> tuple[dict[str | None, list[Wait]], list[Wait]]:
    """By each line's key, and in total. The longest first."""
    written = text(_WAITS).bindparams(cluster=cluster, **period._asdict())
    rows = written.columns(*map(column, _COLUMNS), **dict.fromkeys(_LISTS, ARRAY(Text))).cte()
    numbered = select(rows, func.row_number().over().label("number")).subquery()
    query = select(keys_of(numbered, by, model_quotas), *numbered.c["number", "wait_reason", "queued", "waited"])
    lines, total, counted = defaultdict[str | None, Counter[str]](Counter), Counter[str](), set()
    for key, number, reason, queued, waited in connection.execute(query):
        for seconds in (lines[key], *([] if number in counted else [total])):
            seconds[reason if reason and reason.islower() and reason != "has-room" else "quota"] += queued
            seconds["no-node"] += waited - queued
        counted.add(number)
    return {key: _ranked(seconds) for key, seconds in lines.items()}, _ranked(total)


def _ranked(seconds: Counter[str]) -> list[Wait]:
    waits = (Wait(reason, 100 * each / seconds.total()) for reason, each in seconds.items() if each > 0)
    return sorted(waits, key=lambda wait: (-wait.percent, wait.reason))
