"""A ledger of years: lookups and answers at 5 million rows against 500,000, and the cost of writing."""

import time
import uuid

from sqlalchemy import text

from benchmarks import reports
from benchmarks.history import TASKS_A_NODE, TASKS_A_RUN, USERS, fill
from benchmarks.load import Workload
from benchmarks.results import median_ms
from benchmarks.size import sized
from gpuledger.ledger.database import Database
from gpuledger.ledger.placements import take_turn, write_placements
from gpuledger.ledger.rows import Source, placement_of
from gpuledger.ledger.schema import migrate
from gpuledger.ledger.writer import BATCH_ROWS
from gpuledger.model.pods.pod import PodReader
from gpuledger.sandbox.postgres import Postgres

SIZES = (sized(500_000), sized(5_000_000))
SAMPLES = 200

# Each takes the number of a row, spread over the whole history.
LOOKUPS = {
    "run": f"run_id = CAST(:row / {TASKS_A_RUN} AS text)",
    "pod name": "pod_name = 'task-' || :row",
    "pod UID": "pod_uid = CAST(CAST(md5(CAST(:row AS text)) AS uuid) AS text)",
    "instance id": f"instance_id = 'i-' || left(md5('node' || :row / {TASKS_A_NODE}), 17)",
    "user over a week": f"username = 'user-' || :row % {USERS} AND created_at > now() - interval '7 days'",
}


def ledger(results):
    with Postgres(durable=True, settings={"shared_buffers": "2GB", "max_wal_size": "8GB"}) as postgres:
        database = Database(postgres.create_database())
        migrate(database)
        timings = []
        for rows in SIZES:
            fill(database, rows)
            answers = {f"Answer: {name}": 1000 * seconds for name, seconds in reports.measure(database).items()}
            timings.append(_lookups(database, rows) | answers)
        small, large = timings
        for name in small:
            results.ratio(f"{name}, 10x the rows", large[name], small[name], "ms", at_most=2)
        with database.transaction() as connection:
            tables = ("task_rows", "node_lives", "node_states")
            size = sum(connection.scalar(text(f"SELECT pg_total_relation_size('gpuledger.{t}')")) for t in tables)
        results.amount("Disk for each row, with indexes and nodes", size / SIZES[-1], "bytes")
        batched, single = _write_rate(database, BATCH_ROWS, 40), _write_rate(database, 1, 500)
        results.ratio("Rows written in batches, to one at a time", batched, single, "a second")


def _lookups(database, rows):
    timings = {}
    with database.transaction() as connection:
        for name, condition in LOOKUPS.items():
            statement = f"SELECT * FROM gpuledger.placements WHERE {condition}"
            plan = "\n".join(connection.scalars(text(f"EXPLAIN {statement}"), {"row": 7}))
            assert "Seq Scan on task_rows" not in plan, plan
            samples = []
            for sample in range(SAMPLES):
                started_at = time.perf_counter()
                assert connection.execute(text(statement), {"row": (sample * 7_368_787 + 11) % rows}).all()
                samples.append(time.perf_counter() - started_at)
            timings[f"Lookup by {name}"] = median_ms(samples)
    return timings


def _write_rate(database, size, batches):
    source, reader = Source("writes"), PodReader()

    def row(index):
        body = Workload("team", 0, gated=True).body(index)
        body["metadata"] |= {"uid": str(uuid.uuid4()), "namespace": "team"}
        return placement_of(reader.read(body), "team", time.time())

    prepared = [[row(batch * size + index) for index in range(size)] for batch in range(batches)]
    started_at = time.perf_counter()
    for rows in prepared:
        with database.transaction() as connection:
            take_turn(connection, source)
            write_placements(connection, source, rows)
    return size * batches / (time.perf_counter() - started_at)
