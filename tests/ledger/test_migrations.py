import subprocess
import sys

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
