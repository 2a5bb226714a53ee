"""What a list of tasks can be narrowed and sorted by."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, case, func, or_, select

from gpuledger.answers.people import by_shown_name, people
from gpuledger.ledger.tables import node_states, task_rows, usage_rows

_TASK = task_rows.c
CAUSE = func.gpuledger.cause(
    *_TASK["platform", "state", "reason", "wait_reason", "was_held", "released_at", "node_name", "started_at"]
)
_STATE_OF_NODE = select(node_states).where(node_states.c.id == _TASK.node_state_id).correlate(task_rows)
MACHINE = func.coalesce(_STATE_OF_NODE.with_only_columns(node_states.c.instance_id).scalar_subquery(), _TASK.node_name)
_HELD_UNTIL = case((_TASK.was_held, func.coalesce(_TASK.closed_at, func.now())))
SORT_KEYS: dict[str, ColumnElement[Any]] = {
    "task": _TASK.pod_name,
    "user": by_shown_name(_TASK.username),
    "from": _TASK.scheduled_at,
    "state": _TASK.state,
    "why": CAUSE,
    "machine": MACHINE,
    "type": _STATE_OF_NODE.with_only_columns(node_states.c.instance_type).scalar_subquery(),
    "gpus": _TASK.gpus,
    "queued": func.coalesce(_TASK.released_at, _HELD_UNTIL) - _TASK.created_at,
    "startup": _TASK.started_at - _TASK.scheduled_at,
    "ran": func.coalesce(_TASK.finished_at, _TASK.closed_at, func.now()) - _TASK.started_at,
    "use": select(usage_rows.c.gpu_utilisation_percent).where(usage_rows.c.id == _TASK.id).scalar_subquery(),
}

Rows = Sequence[ColumnElement[bool]]
"""Conditions on `task_rows`."""


class Only(NamedTuple):
    """Narrows a list of tasks."""

    state: str | None = None
    cause: str | None = None
    machine: str | None = None
    name: str | None = None
    """A part of the name of its pod, step, user or machine."""

    def rows(self, connection: Connection) -> Rows:
        exact = ((_TASK.state, self.state), (CAUSE, self.cause), (MACHINE, self.machine))
        rows = [value == wanted for value, wanted in exact if wanted is not None]
        if self.name is not None:
            names = (*_TASK["pod_name", "step", "username", "node_name"], MACHINE)
            theirs = _TASK.username.in_(people(connection).ids_with(self.name))
            rows.append(or_(theirs, *(each.icontains(self.name, autoescape=True) for each in names)))
        return rows
