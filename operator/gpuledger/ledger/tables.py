"""The private tables under the views. Migrations create them, and a test holds the two alike."""

from sqlalchemy import BigInteger, Boolean, Column, DateTime, Double, Integer, MetaData, Table, Text
from sqlalchemy.dialects.postgresql import JSONB

metadata = MetaData(schema="gpuledger")
Moment = DateTime(timezone=True)

# One row for each Node object. Names are reused; ids are not.
node_lives = Table(
    "node_lives",
    metadata,
    Column("id", Text, primary_key=True),
    *(Column(name, Text, nullable=False) for name in ("platform", "cluster", "node_name")),
    Column("created_at", Moment),
    Column("deleted_at", Moment),
    Column("first_version", BigInteger, nullable=False),
    Column("deleted_version", BigInteger),
)

# One row each time a node's facts change. Pods point at the one that held when they were bound.
node_states = Table(
    "node_states",
    metadata,
    Column("id", BigInteger, primary_key=True),
    Column("life_id", Text, nullable=False),
    Column("version", BigInteger, nullable=False),
    Column("seen_at", Moment, nullable=False),
    Column("digest", Text, nullable=False),
    *(Column(name, Text) for name in ("instance_id", "instance_type", "zone", "region", "gpu_model", "capacity_type")),
    Column("node_labels", JSONB),
    *(Column(name, BigInteger) for name in ("node_gpus", "node_memory_bytes")),
    *(Column(name, Double) for name in ("node_cpu_cores", "node_gpu_cards", "cards_per_gpu")),
)

task_rows = Table(
    "task_rows",
    metadata,
    Column("id", Text, primary_key=True),
    *(Column(name, Text, nullable=False) for name in ("platform", "cluster", "state")),
    Column("version", BigInteger, nullable=False),
    Column("was_held", Boolean, nullable=False),
    *(Column(name, Text) for name in ("pod_uid", "namespace", "pod_name", "node_name", "reason")),
    *(Column(name, Text) for name in ("engine", "project", "domain", "username", "workflow", "run_id", "step")),
    Column("task_id", Text),
    *(Column(name, JSONB) for name in ("labels", "annotations")),
    *(Column(name, Integer) for name in ("attempt", "map_index", "exit_code")),
    *(Column(name, BigInteger) for name in ("gpus", "memory_bytes", "bound_version", "final_version", "node_state_id")),
    *(Column(name, Double) for name in ("gpu_cards", "cpu_cores")),
    *(Column(f"{step}_at", Moment) for step in ("created", "released", "scheduled", "started", "finished", "closed")),
)

checkpoints = Table(
    "checkpoints",
    metadata,
    *(Column(name, Text, primary_key=True) for name in ("cluster", "resource")),
    Column("version", BigInteger, nullable=False),
    Column("seen_at", Moment, nullable=False),
)

gap_rows = Table(
    "gap_rows",
    metadata,
    *(Column(name, Text, primary_key=True) for name in ("cluster", "resource", "reason")),
    Column("started_at", Moment, primary_key=True),
    Column("ended_at", Moment, nullable=False),
    Column("dropped_rows", BigInteger),
)
