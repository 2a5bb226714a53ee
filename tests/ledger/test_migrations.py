import subprocess
import sys
from contextlib import closing

import pytest

from gpuledger.ledger.database import Database, DatabaseError
from gpuledger.ledger.schema import migrate
from tests.support.ledger import query

NODE = "node_name instance_id instance_type zone region gpu_model capacity_type node_labels node_gpus node_cpu_cores"
PROMISED = {
    "placements": f"""
        id platform cluster pod_uid namespace pod_name labels annotations
        engine project domain username workflow run_id step task_id attempt map_index gpus cpu_cores memory_bytes
        {NODE} node_memory_bytes created_at released_at scheduled_at started_at finished_at
        queued_seconds scheduling_seconds startup_seconds run_seconds state reason exit_code""",
    "machines": f"id platform cluster {NODE} node_memory_bytes created_at deleted_at",
    "coverage_gaps": "cluster resource started_at ended_at reason dropped_rows",
}


def test_replicas_that_migrate_at_once_give_the_promised_views(database_url):
    command = [sys.executable, "-m", "gpuledger", "migrate", f"--database-url={database_url}"]
    replicas = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    said = [replica.communicate()[0] for replica in replicas]
    assert [replica.returncode for replica in replicas] == [0, 0, 0]
    assert sum(line.startswith("Migrated") for line in said) == 1
    for view, columns in PROMISED.items():
        assert query(database_url, f"SELECT {', '.join(columns.split())} FROM gpuledger.{view}") == []


def test_a_server_that_is_too_old_is_refused_and_left_alone(database_url, monkeypatch):
    monkeypatch.setattr("gpuledger.ledger.schema.OLDEST_POSTGRES", 99)
    with closing(Database(database_url)) as database, pytest.raises(DatabaseError, match="99 or later") as refusal:
        migrate(database)
    assert not refusal.value.caused_by_row
    assert query(database_url, "SELECT to_regnamespace('gpuledger') AS made") == [{"made": None}]
