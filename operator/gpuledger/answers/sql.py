"""What the queries share: a read-only snapshot, rows as records, and the choice of whose tasks to look at."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import Connection, text

from gpuledger.ledger.database import Database

Record = TypeVar("Record")

PAGE = "LIMIT :limit OFFSET :offset"


@contextmanager
def reading(database: Database, *, deadline: float | None = None) -> Iterator[Connection]:
    """One snapshot, so that the parts of an answer agree. Times come back in UTC."""
    with database.transaction(deadline=deadline) as connection:
        connection.execute(text("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"))
        # Compiling the cost query takes Postgres longer than running it.
        connection.execute(text("SET LOCAL jit = off; SET LOCAL work_mem = '64MB'; SET LOCAL timezone = 'UTC'"))
        yield connection


def records(connection: Connection, record: Callable[..., Record], query: str, **values: Any) -> list[Record]:
    """The query's columns are named as the record's fields."""
    values = {name: _storable(value) if isinstance(value, str) else value for name, value in values.items()}
    return [record(**row) for row in connection.execute(text(query), values).mappings()]


class Scope(NamedTuple):
    """Which tasks to look at. Every field that is given must hold."""

    user: str | None = None
    """An id as recorded, or a person's name or e-mail address. Each stands for all that person's ids."""
    project: str | None = None
    workflow: str | None = None
    cluster: str | None = None

    def condition(self, connection: Connection, alias: str) -> tuple[str, dict[str, Any]]:
        """SQL for a WHERE clause, and its values."""
        values: dict[str, Any] = {name: value for name, value in self._asdict().items() if value is not None}
        parts = [f"{alias}.{name} = :{name}" for name in values if name != "user"]
        if self.user is not None:
            values["user"] = usernames(connection, self.user)
            parts.append(f"{alias}.username = ANY (:user)")
        return " AND ".join(parts) or "true", values


EVERYONE = Scope()


def usernames(connection: Connection, user: str) -> list[str]:
    query = """
        SELECT username FROM gpuledger.person_rows WHERE coalesce(email, name) IN (
            SELECT coalesce(email, name) FROM gpuledger.person_rows
            WHERE username = :user OR lower(:user) IN (lower(name), email))"""
    return [_storable(user), *connection.scalars(text(query), {"user": _storable(user)})]


def _storable(value: str) -> str:
    """The ledger holds no NUL, and the driver refuses to send one."""
    return value.replace("\0", "\ufffd").encode(errors="replace").decode()
