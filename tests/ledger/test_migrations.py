import importlib
import pkgutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import inspect

from gpuledger import ledger
from gpuledger.ledger.database import Database, DatabaseError
from gpuledger.ledger.schema import migrate
from gpuledger.ledger.tables import metadata
from tests.support.ledger import query
from tests.support.waiting import eventually

NODE = "node_name instance_id instance_type zone region gpu_model capacity_type node_labels node_gpus node_cpu_cores"
PROMISED = {
    "placements": f"""
        id platform cluster pod_uid namespace pod_name labels annotations
        engine project domain username workflow run_id step task_id attempt map_index gpus cpu_cores memory_bytes
        {NODE} node_memory_bytes created_at released_at scheduled_at started_at finished_at
        queued_seconds scheduling_seconds startup_seconds run_seconds state reason exit_code
        priority requested_gpu_models quotas group_name group_size created_by wait_reason wait_message""",
    "machines": f"id platform cluster {NODE} node_memory_bytes created_at deleted_at",
    "coverage_gaps": "cluster resource started_at ended_at reason dropped_rows",
    "actions": "at action id actor reason",
}


def test_replicas_that_migrate_at_once_give_the_promised_views(database_url):
    program = [sys.executable, "-m", "gpuledger", "migrate", f"--database-url={database_url}"]
    replicas = [subprocess.Popen(program, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    said = [replica.communicate()[0] for replica in replicas]
    assert [replica.returncode for replica in replicas] == [0, 0, 0]
    assert sum(line.startswith("Migrated") for line in said) == 1
    for view, columns in PROMISED.items():
        assert query(database_url, f"SELECT {', '.join(columns.split())} FROM gpuledger.{view}") == []


def test_the_tables_match_the_migrations(database_url):
    for module in pkgutil.walk_packages(ledger.__path__, "gpuledger.ledger."):
        importlib.import_module(module.name)  # Any of them may define a table.
    with closing(Database(database_url)) as database:
        migrate(database)
        with database.transaction() as connection:
            connection.exec_driver_sql("SET LOCAL search_path = public")  # Or each table is found twice.
            inspector = inspect(connection)
            made = [table.name for table in metadata.tables.values()]
            keys = {name: set(inspector.get_pk_constraint(name, "gpuledger")["constrained_columns"]) for name in made}
            context = MigrationContext.configure(
                connection, opts={"include_schemas": True, "version_table_schema": "gpuledger"}
            )
            changes = [each[0] if isinstance(each, list) else each for each in compare_metadata(context, metadata)]
    assert keys == {table.name: set(table.primary_key.columns.keys()) for table in metadata.tables.values()}
    # Indexes, constraints, and the tables that only written SQL uses are left to the migrations.
    left = ("remove_index", "remove_fk", "remove_constraint", "remove_table")
    assert [each for each in changes if each[0] not in left] == []


def migrate_as_the_previous_release(database):
    upgrade = command.upgrade
    with pytest.MonkeyPatch.context() as earlier:
        earlier.setattr(command, "upgrade", lambda config, _: upgrade(config, "0008"))
        migrate(database)


def test_an_upgrade_leaves_the_planner_no_empty_statistics(database_url):
    with closing(Database(database_url)) as database:
        migrate_as_the_previous_release(database)
        query(
            database_url,
            """INSERT INTO gpuledger.task_rows (id, platform, cluster, state, version, was_held,
                                                gpus, cpu_cores, memory_bytes, created_at, closed_at)
               VALUES ('a', 'kubernetes', 'c', 'deleted', 1, false, 1, 1, 1, now(), now())""",
        )
        migrate(database)
    filled = "SELECT null_frac FROM pg_stats_ext_exprs WHERE statistics_name = 'task_rows_life'"
    assert query(database_url, filled) == [{"null_frac": 0}]


@pytest.mark.parametrize(
    "order", [("task_rows", "node_lives"), ("usage_rows", "task_rows"), ("runs", "prices")], ids=" then ".join
)
def test_an_upgrade_does_not_deadlock_with_a_transaction_of_the_previous_release(database_url, order):
    waiting = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
    with closing(Database(database_url)) as database, ThreadPoolExecutor() as pool:
        migrate_as_the_previous_release(database)
        with database.transaction() as old:
            old.exec_driver_sql(f"LOCK gpuledger.{order[0]} IN ROW EXCLUSIVE MODE")
            upgrade = pool.submit(migrate, database)
            eventually(lambda: len(query(database_url, waiting)), 1)
            old.exec_driver_sql(f"LOCK gpuledger.{order[1]} IN ROW EXCLUSIVE MODE")
        assert upgrade.result().before == "0008"


def test_general_prices_move_to_the_one_store_and_the_previous_release_can_still_write_them(database_url):
    def write(price, valid_from="-infinity"):
        statement = """INSERT INTO gpuledger.price_rows VALUES ('g5.xlarge', '', 'spot', %s, %s)
                       ON CONFLICT (instance_type, region, capacity_type, valid_from)
                       DO UPDATE SET price_per_hour = excluded.price_per_hour"""
        query(database_url, statement, valid_from, price)

    def prices():
        return [row["price_per_hour"] for row in query(database_url, "TABLE gpuledger.prices ORDER BY valid_from")]

    with closing(Database(database_url)) as database:
        migrate_as_the_previous_release(database)
        write(1)
        write(2, "2025-03-01Z")
        query(database_url, "INSERT INTO gpuledger.node_lives VALUES ('a', 'kubernetes', 'c', 'n', NULL, NULL, 1)")
        migrate(database)
    assert (prices(), query(database_url, "TABLE gpuledger.price_rows")) == ([2, 1], [])
    assert query(database_url, "SELECT former_ids FROM gpuledger.node_lives") == [{"former_ids": []}]
    write(3)
    assert prices() == [2, 3]
    query(database_url, "DELETE FROM gpuledger.price_rows")
    assert prices() == []


def test_a_server_that_is_too_old_is_refused_and_left_alone(database_url, monkeypatch):
    monkeypatch.setattr("gpuledger.ledger.schema.OLDEST_POSTGRES", 99)
    with closing(Database(database_url)) as database, pytest.raises(DatabaseError, match="99 or later") as refusal:
        migrate(database)
    assert not refusal.value.caused_by_row
    assert query(database_url, "SELECT to_regnamespace('gpuledger') AS made") == [{"made": None}]
