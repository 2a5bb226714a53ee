"""Reading the ledger as a user would: by SQL on the views."""

from contextlib import closing

import psycopg2
from psycopg2.extras import RealDictCursor

from tests.support.waiting import eventually

TAKE_TURN = "SELECT pg_advisory_xact_lock(hashtext('gpuledger'), hashtext('east'))"
"""Before dropping tables under an operator with `--cluster-name=east`, or that can deadlock with its writer."""


def query(url, statement, *parameters):
    with closing(psycopg2.connect(url, cursor_factory=RealDictCursor)) as link, link, link.cursor() as cursor:
        cursor.execute(statement, parameters or None)
        return [dict(row) for row in cursor] if cursor.description is not None else None


def states(url, namespace):
    """By pod name. Empty until the database has been migrated."""
    try:
        rows = query(url, "SELECT pod_name, state FROM gpuledger.placements WHERE namespace = %s", namespace)
    except psycopg2.errors.UndefinedTable:
        return {}
    return {row["pod_name"]: row["state"] for row in rows}


def wait_row(url, body, view="placements", **expected):
    """Returns the row of this pod, or of this node in `machines`, once it has the expected values."""

    def probe():
        rows = query(url, f"SELECT * FROM gpuledger.{view} WHERE id = %s", body["metadata"]["uid"])
        assert rows and {key: rows[0][key] for key in expected} == expected, rows
        return rows[0]

    return eventually(probe, ignoring=[psycopg2.errors.UndefinedTable], interval=0.1)


def gaps(url):
    return query(url, "SELECT * FROM gpuledger.coverage_gaps WHERE resource = 'pods' ORDER BY started_at")


def wait_recorded_until(url, moment):
    """Waits until the checkpoints of pods, nodes and quotas have all passed that time."""
    statement = """SELECT FROM (TABLE gpuledger.checkpoints UNION ALL TABLE gpuledger.quota_checkpoints) c
                   WHERE seen_at > %s"""
    eventually(lambda: len(query(url, statement, moment)), 3, ignoring=[psycopg2.errors.UndefinedTable], interval=0.2)
