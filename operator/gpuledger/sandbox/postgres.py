"""A real Postgres on loopback."""

import itertools
import os
import pwd
import secrets
import signal
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Self

import psycopg2
from psycopg2 import sql

from gpuledger.sandbox import programs
from gpuledger.sandbox.processes import LOOPBACK, Process, Workspace

USER = "gpuledger"


class Postgres:
    """`with Postgres() as postgres: url = postgres.create_database()`.

    The data is in memory and never synced. For a benchmark, `durable=True` puts it on disk with `fsync` on.
    `settings` are lines of postgresql.conf. `bin` holds `psql` and the other client programs.
    """

    process: Process

    def __init__(self, *, durable: bool = False, settings: Mapping[str, str] | None = None) -> None:
        self.bin = programs.install(programs.POSTGRES)
        self.password = secrets.token_hex(12)
        self._account = pwd.getpwnam("nobody") if os.geteuid() == 0 else None  # Postgres refuses to run as root.
        self._numbers = itertools.count(1)
        self._workspace = Workspace(in_memory=not durable)
        self._data = self._workspace.directory / "data"
        self.port = self._workspace.port()
        self._settings = {
            "listen_addresses": LOOPBACK,
            "port": str(self.port),
            "unix_socket_directories": "",
            "dynamic_shared_memory_type": "mmap",  # Kept with the data, so `kill -9` leaks none.
            "fsync": "on" if durable else "off",
            **(settings or {}),
        }

    def __enter__(self) -> Self:
        try:
            self._initialise()
            self.start()
        except BaseException:
            self._workspace.close()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._workspace.close()

    def url(self, database: str = "postgres") -> str:
        """The superuser's URL, password included."""
        return f"postgresql://{USER}:{self.password}@{LOOPBACK}:{self.port}/{database}"

    def create_database(self, name: str | None = None) -> str:
        """Makes an empty database and returns its URL."""
        name = name or f"ledger_{next(self._numbers)}"
        self._execute(sql.SQL("CREATE DATABASE {}").format(sql.Identifier(name)))
        return self.url(name)

    def has_relation(self, database: str, name: str) -> bool:
        return (
            self._execute(sql.SQL("SELECT WHERE to_regclass({}) IS NOT NULL").format(sql.Literal(name)), database) > 0
        )

    def start(self) -> None:
        """Starts it, or starts it again with the same port and data."""
        options = [f"--{name}={value}" for name, value in self._settings.items()]
        self.process = self._run("postgres", "-D", self._data, *options)
        self.process.wait_until(self._answers)

    def _initialise(self) -> None:
        password_file = self._workspace.write("password", self.password)
        if self._account:
            for path in (self._workspace.directory, password_file):
                os.chown(path, self._account.pw_uid, self._account.pw_gid)
        options = ["--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync"]
        initdb = self._run("initdb", "-D", self._data, f"--username={USER}", f"--pwfile={password_file}", *options)
        if initdb.wait() != 0:
            raise initdb.failure("failed")

    def _run(self, program: str, *arguments: str | Path) -> Process:
        return self._workspace.adopt(
            Process(
                [self.bin / program, *arguments],
                self._workspace.directory / f"{program}.log",
                env={"PATH": os.defpath, "LC_ALL": "C", "TZ": "UTC", "PGPASSWORD": self.password},
                user=self._account,
                halt_signal=signal.SIGQUIT,  # As quick as SIGKILL, and it gives back its shared memory.
            )
        )

    def _answers(self) -> bool:
        try:
            self._execute(sql.SQL("SELECT 1"))
        except psycopg2.OperationalError:
            return False
        return True

    def _execute(self, statement: sql.Composable, database: str = "postgres") -> int:
        """Returns the number of rows."""
        with closing(psycopg2.connect(self.url(database), connect_timeout=30, sslmode="disable")) as connection:
            connection.autocommit = True
            cursor = connection.cursor()
            cursor.execute(statement)
            return cursor.rowcount
