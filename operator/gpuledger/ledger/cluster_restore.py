"""Makes the ledger follow a cluster whose etcd was restored from a backup, and which so counts versions anew."""

from collections.abc import Collection

from sqlalchemy import Connection, text

from gpuledger.ledger.coverage import Resource, checkpoint_table
from gpuledger.ledger.rows import LOST, Source


def _lowered(table: str, *columns: str) -> str:
    values = ", ".join(f"{name} = CASE WHEN {name} > :version THEN :version ELSE {name} END" for name in columns)
    highest = f"greatest({', '.join(columns)})"
    return f"UPDATE gpuledger.{table} SET {values} WHERE cluster = :cluster AND {highest} > :version"


def _shifted(table: str, owner: str, scope: str) -> list[str]:
    """An object's states keep their order. They go by way of versions far below any other, as each must stay unique."""
    return [
        f"""UPDATE gpuledger.{table} s SET version = s.version - (ahead.newest - :version) - {2**62}
            FROM (SELECT {owner}, max(version) AS newest FROM gpuledger.{table} WHERE {scope}
                  GROUP BY {owner} HAVING max(version) > :version) ahead
            WHERE s.{owner} = ahead.{owner}""",
        f"UPDATE gpuledger.{table} SET version = version + {2**62} WHERE version < -{2**61}",
    ]


_OWN_LIVES = "SELECT id FROM gpuledger.node_lives WHERE cluster = :cluster"
_LOWER_VERSIONS = {
    "pods": [_lowered("task_rows", "version", "bound_version", "final_version", "wait_version")],
    "nodes": [
        _lowered("node_lives", "first_version", "deleted_version"),
        *_shifted("node_states", "life_id", f"life_id IN ({_OWN_LIVES})"),
        *_shifted("usable_gpu_states", "id", "cluster = :cluster"),
    ],
    "gpuquotas": _shifted("quota_states", "id", "cluster = :cluster"),
}

_REOPEN = {
    # A lost row gives way to the next sighting of its pod.
    "pods": f"""
        UPDATE gpuledger.task_rows
        SET state = '{LOST}', final_version = NULL, finished_at = NULL, reason = NULL, exit_code = NULL,
            rejected_at = NULL
        WHERE id = ANY (:ids) AND (closed_at IS NOT NULL OR final_version IS NOT NULL) AND version <= :version""",
    "nodes": """
        UPDATE gpuledger.node_lives SET deleted_at = NULL, deleted_version = NULL, replaced_at = NULL
        WHERE id = ANY (:ids) AND deleted_version <= :version""",
}


def lower_versions(connection: Connection, source: Source, resource: Resource, version: int) -> None:
    """Leaves no stored version above `version`, so that whatever happens from now on counts as later."""
    for statement in _LOWER_VERSIONS[resource]:
        connection.execute(text(statement), {"cluster": source.cluster, "version": version})
    table = checkpoint_table(resource)
    ahead = table.update().filter_by(cluster=source.cluster, resource=resource).where(table.c.version > version)
    connection.execute(ahead.values(version=version))


def reopen(connection: Connection, _: Source, resource: Resource, ids: Collection[str], version: int) -> None:
    """`ids` had not ended at `version`. Any that the ledger saw end before then were brought back by the restore."""
    if resource in _REOPEN:
        connection.execute(text(_REOPEN[resource]), {"ids": list(ids), "version": version})
