"""Bumps, manual releases and evictions, with the tasks that they were done to."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, select

from gpuledger.answers.people import shown_name
from gpuledger.answers.sql import EVERYONE, Scope, records, view
from gpuledger.formats.periods import Period
from gpuledger.ledger.tables import task_rows
from gpuledger.model.pods.actions import ActionKind


class RecordedAction(NamedTuple):
    """`reason` is a user's text."""

    at: datetime
    action: ActionKind
    id: str
    actor: str
    reason: str | None
    cluster: str
    namespace: str | None
    pod_name: str | None
    project: str | None
    username: str | None
    person: str | None
    workflow: str | None
    run_id: str | None
    gpus: int | None
    quotas: list[str] | None


_ACTIONS = view("actions", ("at", "action", "id", "actor", "reason"))


def actions(
    connection: Connection,
    period: Period,
    scope: Scope = EVERYONE,
    *,
    kinds: Collection[ActionKind] | None = None,
    ids: Collection[str] | None = None,
    limit: int | None = None,
) -> list[RecordedAction]:
    """Newest first. `scope` and `ids` choose the tasks, whoever the actor was."""
    action = _ACTIONS.c
    columns = {**task_rows.c, **action, "person": shown_name(task_rows.c.username)}
    query = (
        select(*(columns[name].label(name) for name in RecordedAction._fields))
        .join_from(_ACTIONS, task_rows, task_rows.c.id == action.id)
        .where(action.at >= period.since, action.at < period.until, scope.condition(connection, task_rows))
        .order_by(action.at.desc(), action.id, action.action)
    )
    for column, wanted in ((action.action, kinds), (action.id, ids)):
        if wanted is not None:
            query = query.where(column.in_(wanted))
    return records(connection, RecordedAction, query.limit(limit))
