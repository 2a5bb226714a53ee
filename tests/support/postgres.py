"""The sandbox's Postgres, which a test can also stop, kill, freeze and take back in time."""

import shutil
import signal
from contextlib import closing
from pathlib import Path

from psycopg2 import sql

from gpuledger.ledger.database import Database
from gpuledger.ledger.schema import migrate
from gpuledger.sandbox import postgres
from gpuledger.sandbox.postgres import USER
from gpuledger.sandbox.processes import LOOPBACK


class Postgres(postgres.Postgres):
    def __enter__(self):
        """Tests connect thousands of times, and each would hash the password 4,096 times."""
        super().__enter__()
        statement = sql.SQL("SET scram_iterations = 1; ALTER ROLE CURRENT_USER PASSWORD {}")
        self._execute(statement.format(sql.Literal(self.password)))
        return self

    def create_ledger(self) -> str:
        """A new database with the current schema. Copying one is much quicker than migrating."""
        if not self._execute(sql.SQL("SELECT FROM pg_database WHERE datname = 'migrated'")):
            with closing(Database(self.create_database("migrated"))) as database:
                migrate(database)
        name = f"ledger_{next(self._numbers)}"
        self._execute(sql.SQL("CREATE DATABASE {} TEMPLATE migrated STRATEGY FILE_COPY").format(sql.Identifier(name)))
        return self.url(name)

    def drop_database(self, url: str) -> None:
        name = sql.Identifier(url.rpartition("/")[2])
        self._execute(sql.SQL("DROP DATABASE IF EXISTS {} WITH (FORCE)").format(name))

    def stop(self) -> None:
        """A fast, clean shutdown that drops every connection."""
        self.process.terminate(number=signal.SIGINT)

    def kill(self) -> None:
        """`kill -9` for all its processes. The next `start` recovers from the write-ahead log."""
        self.process.kill()

    def freeze(self) -> None:
        """Connections stay open, and nothing answers until `thaw`."""
        self.process.freeze()

    def thaw(self) -> None:
        self.process.thaw()

    def restore(self) -> None:
        """Makes it answer again, whether it was stopped, killed, frozen or well."""
        if self.process.exit_code is None:
            self.thaw()
        else:
            self.start()

    def snapshot(self) -> Path:
        """Takes a base backup of all its databases while it runs, for `go_back_to`."""
        backup = self._workspace.directory / f"snapshot-{next(self._numbers)}"
        server = (f"--host={LOOPBACK}", f"--port={self.port}", f"--username={USER}")
        copying = self._run("pg_basebackup", *server, "-D", backup, "--checkpoint=fast", "--no-sync", "--no-manifest")
        if copying.wait() != 0:
            raise copying.failure("failed")
        return backup

    def go_back_to(self, snapshot: Path) -> None:
        """Crashes, and starts from the snapshot at the same address, as after a failover to a replica that lagged.

        That uses the snapshot up.
        """
        self.kill()
        shutil.rmtree(self._data)
        snapshot.rename(self._data)
        self.start()
