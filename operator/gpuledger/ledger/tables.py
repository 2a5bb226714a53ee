"""The private tables on which Python builds statements. Migrations create them, and a test holds the two alike."""

from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, DateTime, Double, Integer, MetaData, Table, Text
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

from gpuledger.ledger.fields import Field, Merge, Trait, fields_of
from gpuledger.ledger.rows import Placement, Source
from gpuledger.model.nodes.node import Machine

metadata = MetaData(schema="gpuledger")
TIMESTAMPTZ = DateTime(timezone=True)

_SQL_TYPES: dict[type, Any] = {
    str: Text,
    int: BigInteger,
    float: Double,
    bool: Boolean,
    dict: JSONB,
    list: JSONB,
    tuple: ARRAY(Text),
}


def columns_of(record: type) -> list[Column[Any]]:
    """A column for each field of a NamedTuple. One named `id` is the key."""
    return [
        Column(field.name, _sql_type(field), nullable=field.optional, primary_key=field.name == "id")
        for field in fields_of(record)
        if field.merge is not Merge.APART
    ]


def _sql_type(field: Field) -> Any:
    if Trait.TIME in field.traits:
        return TIMESTAMPTZ
    return Integer if Trait.INT32 in field.traits else _SQL_TYPES[field.kind]


# One row for each Node object. Names are reused; ids are not.
node_lives = Table(
    "node_lives",
    metadata,
    Column("id", Text, primary_key=True),
    *columns_of(Source),
    Column("node_name", Text, nullable=False),
    Column("created_at", TIMESTAMPTZ),
    Column("deleted_at", TIMESTAMPTZ),
    Column("first_version", BigInteger, nullable=False),
    Column("deleted_version", BigInteger),
    Column("replaced_at", TIMESTAMPTZ),
    Column("former_ids", ARRAY(Text), nullable=False),
)

# One row each time a node's facts change. Pods point at the one that held when they were bound.
node_states = Table(
    "node_states",
    metadata,
    Column("id", BigInteger, primary_key=True),
    Column("life_id", Text, nullable=False),
    Column("version", BigInteger, nullable=False),
    Column("seen_at", TIMESTAMPTZ, nullable=False),
    Column("digest", Text, nullable=False),
    *columns_of(Machine),
)

task_rows = Table(
    "task_rows", metadata, *columns_of(Placement), *columns_of(Source), Column("node_state_id", BigInteger)
)

checkpoints = Table(
    "checkpoints",
    metadata,
    *(Column(name, Text, primary_key=True) for name in ("cluster", "resource")),
    Column("version", BigInteger, nullable=False),
    Column("seen_at", TIMESTAMPTZ, nullable=False),
)

gap_rows = Table(
    "gap_rows",
    metadata,
    *(Column(name, Text, primary_key=True) for name in ("cluster", "resource", "reason")),
    Column("started_at", TIMESTAMPTZ, primary_key=True),
    Column("ended_at", TIMESTAMPTZ, nullable=False),
    Column("dropped_rows", BigInteger),
)

split_setting = Table(
    "split_setting",
    metadata,
    Column("only_row", Boolean, primary_key=True),
    Column("split", Text, nullable=False),
    Column("currency", Text, nullable=False),
)

person_rows = Table(
    "person_rows",
    metadata,
    Column("username", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("email", Text),
)

usage_rows = Table(
    "usage_rows",
    metadata,
    Column("id", Text, primary_key=True),
    Column("measured_at", TIMESTAMPTZ, nullable=False),
    *(Column(name, Double) for name in ("gpu_utilisation_percent", "mean_cpu_cores")),
    *(Column(name, BigInteger) for name in ("peak_gpu_memory_bytes", "peak_rss_bytes")),
)
