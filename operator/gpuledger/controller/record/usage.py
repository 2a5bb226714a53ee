"""Keeps each task's use soon after it ends, so that it outlives Prometheus' retention.

The rows to measure are found in Postgres, so whatever an outage or a restart left is made up for later.
"""

import asyncio
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from sqlalchemy import Row, bindparam, cast, func, select, tuple_
from sqlalchemy.dialects.postgresql import Insert, insert

from gpuledger.controller.stopping import in_daemon_thread
from gpuledger.errors import UserError
from gpuledger.ledger.encoding import moment
from gpuledger.ledger.planner import fenced
from gpuledger.ledger.tables import node_states, task_rows, usage_rows
from gpuledger.ledger.writer import TRANSACTION_SECONDS, Writer
from gpuledger.prometheus.client import Prometheus, PrometheusError
from gpuledger.prometheus.usage import Usage, measure, subject_of

POLL_SECONDS = 2
RETRY_SECONDS = 5
PAUSE_PER_FAILURE_SECONDS = 1
MAX_PAUSE_SECONDS = 60
SETTLE_SECONDS = 5
LATE_SAMPLE_SECONDS = 300
"""A task that is measured sooner than this is measured once more: remote write and exporters lag."""
RECENT_SECONDS = 900
LOOK_BACK_SECONDS = 15 * 86400
"""What Prometheus keeps by default."""
LOOK_BACK_EVERY_SECONDS = 3600
BATCH_ROWS = 100

_TASK, _KNOWN = task_rows.c, usage_rows.c


def _storing() -> Insert:
    """For a task that retention has not deleted meanwhile. A later look that finds no sample erases nothing."""
    columns = ("measured_at", *Usage._fields)
    values = (cast(bindparam(name), _KNOWN[name].type) for name in columns)
    row = select(_TASK.id, *values).where(_TASK.id == bindparam("task"))
    statement = insert(usage_rows).from_select(("id", *columns), row)
    merged = {name: func.coalesce(statement.excluded[name], _KNOWN[name]) for name in columns}
    return statement.on_conflict_do_update(index_elements=["id"], set_=merged)


class UsageCollector:
    def __init__(self, writer: Writer, prometheus: Prometheus, report: Callable[[Exception], object]) -> None:
        """`report` may be called from any thread."""
        self._writer = writer
        self._prometheus = prometheus
        self._report = report

    async def run(self, is_leader: Callable[[], bool]) -> None:
        looked_back_at = collected_at = 0.0
        while True:
            await asyncio.sleep(POLL_SECONDS)
            if not (self._writer.migrated.is_set() and is_leader()):
                continue
            now = self._writer.clock.now()
            # Rows can come late too, as after an outage of Postgres.
            far = now - looked_back_at > LOOK_BACK_EVERY_SECONDS
            since = now - LOOK_BACK_SECONDS if far else collected_at - RECENT_SECONDS
            try:
                failures = await in_daemon_thread(partial(self.collect, since, now))
                looked_back_at, collected_at = now if far else looked_back_at, now
                # While a store is down every query fails, and repeating them all at each poll would add to the load.
                await asyncio.sleep(min(failures * PAUSE_PER_FAILURE_SECONDS, MAX_PAUSE_SECONDS))
            except UserError as error:
                self._report(error)
                await asyncio.sleep(RETRY_SECONDS)

    def collect(self, since: float, now: float) -> int:
        """Measures the tasks that ended after `since`, newest first. Returns how many of them are still due."""
        failures = 0
        until, before_id = moment(now - SETTLE_SECONDS), ""
        while due := self._due(since, until, before_id, now):
            measured = [(task.id, self._measure(task)) for task in due]
            if rows := [{"task": id, "measured_at": moment(now), **usage._asdict()} for id, usage in measured if usage]:
                with self._writer.database.transaction(deadline=TRANSACTION_SECONDS) as connection:
                    connection.execute(_storing(), rows)
            failures += len(due) - len(rows)
            until, before_id = due[-1].closed_at, due[-1].id
        return failures

    def _due(self, since: float, until: datetime, before_id: str, now: float) -> list[Row[Any]]:
        again_at = _TASK.closed_at + timedelta(seconds=LATE_SAMPLE_SECONDS)
        measured = select(_KNOWN.id).where(
            _KNOWN.id == _TASK.id, (_KNOWN.measured_at >= again_at) | (again_at > moment(now))
        )
        query = (
            select(_TASK.id, _TASK.namespace, _TASK.pod_name, _TASK.started_at, _TASK.closed_at)
            .add_columns(_TASK.node_name, _TASK.gpus, node_states.c.shares_cards)
            .outerjoin_from(task_rows, node_states, node_states.c.id == _TASK.node_state_id)
            .where(
                _TASK.closed_at.between(moment(since), until), tuple_(_TASK.closed_at, _TASK.id) < (until, before_id)
            )
            .where(_TASK.cluster == self._writer.source.cluster, ~fenced(measured).exists())
            .where(_TASK.started_at.is_not(None), _TASK.pod_name.is_not(None))
            .order_by(_TASK.closed_at.desc(), _TASK.id.desc())
            .limit(BATCH_ROWS)
        )
        with self._writer.database.transaction(deadline=TRANSACTION_SECONDS) as connection:
            return list(connection.execute(query))

    def _measure(self, task: Row[Any]) -> Usage | None:
        """None if only this task's query fails or is answered in part. It is tried again, and holds up no other."""
        until = task.closed_at.timestamp()
        try:
            return measure(self._prometheus, subject_of(task), task.started_at.timestamp(), until)
        except PrometheusError as error:
            self._prometheus.query("vector(1)", until)  # Raises if it is Prometheus that is down.
            self._report(error)
            return None
