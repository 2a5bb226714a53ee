"""The ways in which people name a run or a pod."""

import re
from collections.abc import Iterator

from sqlalchemy import ColumnElement, Connection, false, func, literal_column, or_, select

from gpuledger.ledger.planner import fenced
from gpuledger.ledger.tables import task_rows
from gpuledger.model.engines import airflow, prefect

_TASK = task_rows.c
_START_OF_A_UUID = re.compile(r"[0-9a-f]{6}[0-9a-f-]{0,29}")
_ANOTHER_NAME = literal_column(f"labels ->> '{prefect.RUN_NAME}'", _TASK.run_id.type)


def tasks_named(connection: Connection, name: str) -> ColumnElement[bool]:
    """The rows of `task_rows` that it names as a run or as a pod. An exact name hides any looser match."""
    ways = (run | pod for each in _trimmed(name) for run, pod in zip(_as_a_run(each), _as_a_pod(each), strict=True))
    return next((way for way in ways if _has_rows(connection, way)), false())


def run_ids(connection: Connection, name: str, limit: int = 20) -> list[str]:
    """As they are recorded. There are several only for a name that is not exact."""
    for way in (way for each in _trimmed(name) for way in _as_a_run(each)):
        matching = fenced(select(_TASK.run_id).where(way)).subquery()
        if found := connection.scalars(select(matching.c.run_id).distinct().order_by("run_id").limit(limit)).all():
            return list(found)
    return []


def names_a_pod(connection: Connection, name: str) -> bool:
    return any(_has_rows(connection, way) for way in _as_a_pod(name))


def _trimmed(name: str) -> list[str]:
    """A pasted name often brings a space along, and a recorded one may have one of its own."""
    return list(dict.fromkeys((name, name.strip())))


def _as_a_run(name: str) -> Iterator[ColumnElement[bool]]:
    """Exactly, then loosely."""
    workflow, _, rest = name.partition("/")
    yield (_TASK.run_id == name) | ((_TASK.run_id == rest) & (_TASK.workflow == workflow))
    yield or_(
        _TASK.run_id == airflow.as_a_label(name),
        (_TASK.run_id == airflow.as_a_label(rest)) & (_TASK.workflow == workflow) if rest else false(),
        (_TASK.engine == "prefect") & (name == _ANOTHER_NAME),
        _starts_with(_TASK.run_id, name),
    )


def _as_a_pod(name: str) -> Iterator[ColumnElement[bool]]:
    namespace, _, rest = name.partition("/")
    yield or_(_TASK.id == name, _TASK.pod_name == name, (_TASK.pod_name == rest) & (_TASK.namespace == namespace))
    yield _starts_with(_TASK.id, name)


def _starts_with(column: ColumnElement[str], name: str) -> ColumnElement[bool]:
    """As a range, which an index answers in any collation."""
    if not _START_OF_A_UUID.fullmatch(start := name.lower()):
        return false()
    return column.between(start, f"{start}g") & func.starts_with(column, start) & column.regexp_match("^[0-9a-f]{8}-")


def _has_rows(connection: Connection, way: ColumnElement[bool]) -> bool:
    return bool(connection.scalar(select(fenced(select(_TASK.id).where(way)).exists())))
