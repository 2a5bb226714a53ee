"""Brings a database to the current schema."""

from typing import NamedTuple

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import text

from gpuledger.bundled import MIGRATIONS
from gpuledger.ledger.database import Database, DatabaseError

OLDEST_POSTGRES = 14
"""The first with statistics on an expression."""


class Migrated(NamedTuple):
    before: str | None
    after: str | None
    newer: bool = False
    """A later release has migrated the database. Migrations only add, so this one works on it too."""


def migrate(database: Database, *, deadline: float | None = None) -> Migrated:
    config = Config()
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    scripts = ScriptDirectory.from_config(config)
    known = {script.revision for script in scripts.walk_revisions()}
    with database.transaction(deadline=deadline) as connection:
        version = int(connection.execute(text("SHOW server_version_num")).scalar_one()) // 10_000
        if version < OLDEST_POSTGRES:
            needed = f"gpuledger needs {OLDEST_POSTGRES} or later"
            raise DatabaseError(f"Postgres at {database} is version {version}, and {needed}. Upgrade it.", code="")
        connection.execute(text("SELECT pg_advisory_xact_lock(hashtext('gpuledger migration'))"))
        # IF NOT EXISTS would need the right to create schemas even where an administrator has made this one.
        if not connection.scalar(text("SELECT to_regnamespace('gpuledger')")):
            connection.execute(text("CREATE SCHEMA gpuledger"))
        context = MigrationContext.configure(connection, opts={"version_table_schema": "gpuledger"})
        before = context.get_current_revision()
        if before is not None and before not in known:
            return Migrated(before, before, newer=True)
        if before != scripts.get_current_head():
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
        return Migrated(before, scripts.get_current_head())
