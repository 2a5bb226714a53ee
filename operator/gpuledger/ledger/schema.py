"""Brings a database to the current schema."""

from typing import NamedTuple

from sqlalchemy import Connection, text

from gpuledger.bundled import MIGRATIONS
from gpuledger.ledger.database import Database, DatabaseError

OLDEST_POSTGRES = 14
"""The first with statistics on an expression."""

# Migrations lock tables in another order than the writers and readers that run meanwhile. So all are locked first, and
# this waits only while it holds none: for one that is busy it lets go of the others, and begins again with that one.
_LOCK_ALL = """
DO $$
DECLARE
    busy regclass := 'gpuledger.alembic_version';
    relation record;
BEGIN
    LOOP
        BEGIN
            EXECUTE 'LOCK ' || busy;
            FOR relation IN
                SELECT CAST(oid AS regclass) AS name, relkind FROM pg_class
                WHERE relnamespace = to_regnamespace('gpuledger') AND relkind IN ('r', 'v')
                  AND pg_has_role(relowner, 'USAGE') ORDER BY relkind
            LOOP
                -- To wait for a view would be to wait for its tables one by one.
                busy := CASE WHEN relation.relkind = 'r' THEN relation.name ELSE busy END;
                EXECUTE 'LOCK ' || relation.name || ' NOWAIT';
            END LOOP;
            RETURN;
        EXCEPTION WHEN lock_not_available THEN
            PERFORM pg_sleep(0.05);
        END;
    END LOOP;
END $$"""


class Migrated(NamedTuple):
    before: str | None
    after: str | None
    newer: bool = False
    """A later release has migrated the database. Migrations only add, so this one works on it too."""


def migrate(database: Database, *, deadline: float | None = None) -> Migrated:
    known = known_revisions()
    with database.transaction(deadline=deadline) as connection:
        version = int(connection.execute(text("SHOW server_version_num")).scalar_one()) // 10_000
        if version < OLDEST_POSTGRES:
            needed = f"gpuledger needs {OLDEST_POSTGRES} or later"
            raise DatabaseError(f"Postgres at {database} is version {version}, and {needed}. Upgrade it.", code="")
        connection.execute(text("SELECT pg_advisory_xact_lock(hashtext('gpuledger migration'))"))
        # IF NOT EXISTS would need the right to create schemas even where an administrator has made this one.
        if not connection.scalar(text("SELECT to_regnamespace('gpuledger')")):
            connection.execute(text("CREATE SCHEMA gpuledger"))
        before = revision_of(connection)
        if before is not None and before not in known:
            return Migrated(before, before, newer=True)
        if before != known[-1]:
            _upgrade(connection, new_ledger=before is None)
        return Migrated(before, known[-1])


def known_revisions() -> list[str]:
    return sorted(path.name.partition("_")[0] for path in (MIGRATIONS / "versions").glob("[0-9]*.py"))


def revision_of(connection: Connection) -> str | None:
    if not connection.scalar(text("SELECT to_regclass('gpuledger.alembic_version')")):
        return None
    return connection.execute(text("SELECT version_num FROM gpuledger.alembic_version")).scalar_one_or_none()


def _upgrade(connection: Connection, *, new_ledger: bool) -> None:
    # Alembic takes 9 MiB, and most processes find nothing to migrate.
    from alembic import command
    from alembic.config import Config

    if not new_ledger:
        connection.execute(text(_LOCK_ALL))
    config = Config(attributes={"connection": connection, "new_ledger": new_ledger})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, "head")
