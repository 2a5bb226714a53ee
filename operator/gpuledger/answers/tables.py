"""The private tables under the views of prices, people and usage."""

from sqlalchemy import BigInteger, Column, Double, Table, Text

from gpuledger.ledger.tables import Moment, metadata

# Keys are in lower case. An empty region or capacity type means any, and no date is stored as -infinity.
price_rows = Table(
    "price_rows",
    metadata,
    *(Column(name, Text, primary_key=True) for name in ("instance_type", "region", "capacity_type")),
    Column("valid_from", Moment, primary_key=True),
    Column("price_per_hour", Double, nullable=False),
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
    Column("measured_at", Moment, nullable=False),
    *(Column(name, Double) for name in ("gpu_utilisation_percent", "mean_cpu_cores")),
    *(Column(name, BigInteger) for name in ("peak_gpu_memory_bytes", "peak_rss_bytes")),
)
