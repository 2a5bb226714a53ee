"""What the queries share: a read-only snapshot, rows as records, and the choice of whose tasks to look at."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import (
    ColumnElement,
    Connection,
    Executable,
    FromClause,
    TableClause,
    and_,
    column,
    event,
    func,
    table,
    text,
    true,
)

from gpuledger.answers.people import People, people
from gpuledger.ledger.database import Database
from gpuledger.ledger.tables import metadata

Record = TypeVar("Record")


@contextmanager
def reading(database: Database, *, deadline: float | None = None) -> Iterator[Connection]:
    """One snapshot, so that the parts of an answer agree. Times come back in UTC."""
    with database.transaction(deadline=deadline) as connection:
        event.listen(connection, "before_cursor_execute", _with_storable_text, retval=True, named=True)
        connection.execute(text("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"))
        # Compiling the cost query takes Postgres longer than running it.
        connection.execute(text("SET LOCAL jit = off; SET LOCAL work_mem = '64MB'; SET LOCAL timezone = 'UTC'"))
        yield connection


def records(connection: Connection, record: Callable[..., Record], query: Executable, **values: Any) -> list[Record]:
    """The query's columns are named as the record's fields. `values` are for the parameters of written SQL."""
    return [record(**row) for row in connection.execute(query, values).mappings()]


def view(name: str, columns: Iterable[str]) -> TableClause:
    """One of the views, with the columns that a query needs."""
    return table(name, *map(column, columns), schema=metadata.schema)


_WHOSE = ("cluster", "project", "username", "workflow", "quotas", "valid_from", "valid_until")
_HELD = ("node_state_id", "gpus", "requests", "requested_gpu_models", "created_at", "scheduled_at", "closed_at")
task_spans = view("task_spans", (*_WHOSE, *_HELD, "exit_code", "wait_reason"))
"""Each task, once for each stretch of time in which its owner, labels and quotas stayed the same. Sums read this."""


class Sort(NamedTuple):
    key: str
    descending: bool = False

    def of(self, value: ColumnElement[Any]) -> ColumnElement[Any]:
        """What is unknown comes last either way."""
        return (value.desc() if self.descending else value.asc()).nulls_last()


class Scope(NamedTuple):
    """Which tasks to look at. Every field that is given must hold."""

    user: str | None = None
    """An id as recorded, or a person's name or e-mail address. Each stands for all that person's ids."""
    project: str | None = None
    workflow: str | None = None
    cluster: str | None = None

    def condition(self, connection: Connection, rows: FromClause) -> ColumnElement[bool]:
        """For a table or view that has the columns of the given fields."""
        exact = {"project": self.project, "workflow": self.workflow, "cluster": self.cluster}
        parts = [rows.c[name] == value for name, value in exact.items() if value is not None]
        if self.user is not None:
            parts.append(rows.c.username == func.any(usernames(people(connection), self.user)))
        return and_(true(), *parts)

    def values(self, known: People) -> dict[str, Any]:
        """For the parameters of `IN_SCOPE`."""
        return self._asdict() | {"ids": [] if self.user is None else usernames(known, self.user)}


EVERYONE = Scope()
IN_SCOPE = """(:project IS NULL OR project = :project) AND (:workflow IS NULL OR workflow = :workflow)
    AND (:user IS NULL OR username = ANY (:ids)) AND (:cluster IS NULL OR cluster = :cluster)"""
"""`Scope.condition` for written SQL."""


def usernames(known: People, user: str) -> list[str]:
    return sorted(map(_storable, known.ids_of(user)))


def _with_storable_text(statement: str, parameters: dict[str, Any], **_: object) -> tuple[str, dict[str, Any]]:
    cleaned = {name: _storable(value) if isinstance(value, str) else value for name, value in parameters.items()}
    return statement, cleaned


def _storable(value: str) -> str:
    """The ledger holds no NUL, and the driver refuses to send one."""
    return value.replace("\0", "\ufffd").encode(errors="replace").decode()
