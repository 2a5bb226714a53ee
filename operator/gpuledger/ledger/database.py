"""The database URL, and transactions that never hang, and whose failures read as one line with no password in it."""

import math
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg2
from sqlalchemy import URL, Connection, create_engine, make_url, text
from sqlalchemy.exc import ArgumentError, DBAPIError

from gpuledger.errors import UserError

ANSWER_SECONDS = 5
"""A server that leaves a new connection unanswered for this long is frozen or cut off."""
PROBE_EVERY_SECONDS = 1
_NO_ANSWER = "timeout expired"
"""As libpq words it."""
_FORM = "postgresql://USER:PASSWORD@HOST:5432/DATABASE"
_USUAL_ADVICE = "Check that it is up, and that GPULEDGER_DATABASE_URL is right."
_ADVICE = {
    "42P01": "Run `gpuledger migrate`.",
    "42703": "Run `gpuledger migrate`.",
    "42883": "Run `gpuledger migrate`.",
    "3F000": "Run `gpuledger migrate`.",
    "42501": "Grant this user that right, or use another in GPULEDGER_DATABASE_URL.",
}
# Data exception, constraint, program limit, and an error raised by a trigger.
_ROW_FAULTS = ("22", "23", "54", "P0")


class DatabaseError(UserError):
    def __init__(self, message: str, code: str) -> None:
        super().__init__(message)
        self.code = code
        """The server's SQLSTATE. Empty if it sent none."""
        self.caused_by_row = code.startswith(_ROW_FAULTS)


def parse_url(spelling: str) -> URL:
    try:
        url = make_url(spelling.strip())
    except (ArgumentError, ValueError):
        raise UserError(f"GPULEDGER_DATABASE_URL is not a URL. Write it as {_FORM}") from None
    if url.get_backend_name() not in ("postgres", "postgresql"):
        raise UserError(f"GPULEDGER_DATABASE_URL must name a Postgres database. Write it as {_FORM}")
    if "@" in f"{url.host}{url.database}{list(url.query)}":
        # The rest of the password would be taken for the host, and printed in the next error.
        raise UserError("GPULEDGER_DATABASE_URL has a stray @. In a password, write it as %40.")
    return url.set(drivername="postgresql+psycopg2")


class Database:
    def __init__(self, url: str) -> None:
        self.url = parse_url(url)
        defaults = {"connect_timeout": ANSWER_SECONDS, "application_name": "gpuledger"}
        options = {key: value for key, value in defaults.items() if key not in self.url.query}
        # The pool must not ping, since a ping would wait for ever on a server that hangs.
        self.engine = create_engine(self.url, connect_args=options, hide_parameters=True, pool_pre_ping=False)
        self._login = {**self.engine.dialect.create_connect_args(self.url)[1], **options}
        self._sockets: set[socket.socket] = set()

    def __str__(self) -> str:
        return f"{self.url.host or 'localhost'}:{self.url.port or 5432}/{self.url.database or ''}"

    @contextmanager
    def transaction(self, *, deadline: float | None = None) -> Iterator[Connection]:
        """A long query is waited for while the server answers new connections, and at most `deadline` seconds."""
        gave_up = threading.Event()
        try:
            with self.engine.connect() as connection, self._watched(connection, deadline, gave_up), connection.begin():
                if deadline:
                    # The first stops the server's work too. The second frees a frozen replica's locks.
                    limits = f"SET LOCAL statement_timeout = {math.ceil(deadline * 1000)}"
                    connection.execute(text(f"{limits}; SET LOCAL idle_in_transaction_session_timeout = '10s'"))
                yield connection
        except DBAPIError as error:
            # The driver takes our hanging up for the server's.
            is_silent = gave_up.is_set() or _NO_ANSWER in str(error.orig)
            explained = self._explained("no answer in time" if is_silent else error.orig)
            if not explained.caused_by_row:
                self.engine.dispose()  # After a failover, an open connection may lead to a server that is read-only.
            raise explained from None

    def close(self) -> None:
        """Also ends transactions that other threads are waiting in."""
        for link in list(self._sockets):
            _cut(link)
        self.engine.dispose()

    @contextmanager
    def _watched(self, connection: Connection, deadline: float | None, gave_up: threading.Event) -> Iterator[None]:
        done, until = threading.Event(), time.monotonic() + (deadline or math.inf) + PROBE_EVERY_SECONDS

        def watch() -> None:
            while not done.wait(PROBE_EVERY_SECONDS):
                if time.monotonic() > until or self._is_frozen():
                    gave_up.set()
                    _cut(link)
                    return

        with socket.socket(fileno=socket.dup(connection.connection.fileno())) as link:
            self._sockets.add(link)
            threading.Thread(target=watch, daemon=True).start()
            try:
                yield
            finally:
                done.set()
                self._sockets.discard(link)

    def _is_frozen(self) -> bool:
        """A refusal, as for too many connections, is an answer."""
        try:
            psycopg2.connect(**self._login).close()
        except psycopg2.Error as error:
            return _NO_ANSWER in str(error)
        return False

    def _explained(self, error: Any) -> DatabaseError:
        code = getattr(error, "pgcode", None) or ""
        # Later lines quote the statement and its values.
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        advice = _ADVICE.get(code, "") if code else _USUAL_ADVICE
        return DatabaseError(f"Postgres at {self}: {cause}. {advice}".strip(), code)


def _cut(link: socket.socket) -> None:
    with suppress(OSError):
        link.shutdown(socket.SHUT_RDWR)
