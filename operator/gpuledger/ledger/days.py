"""The tables of summarised days and closed months, as far as Python builds statements on them."""

from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, Double, Table, Text
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

from gpuledger.ledger.tables import TIMESTAMPTZ, metadata

LEVELS = ("wanted", "held", "present", "assumed", "peak_wanted", "peak_held", "peak_waiting")


def _required(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names]


# What a closed month's report needs beside its days. Nothing changes or deletes a row.
statement_rows = Table(
    "statement_rows",
    metadata,
    Column("month", Text, primary_key=True),
    *_required(TIMESTAMPTZ, "since", "until", "closed_at"),
    *_required(Text, "timezone", "currency", "split"),
    *_required(JSONB, "gaps", "budgets", "people"),
)

# A day in UTC. With no `statement` it is a summary, which is deleted when its rows change. With one, it is what that
# statement charged for the day, or for the day's part of the month. A later statement may have a corrected copy.
days = Table(
    "days",
    metadata,
    Column("id", BigInteger, primary_key=True),
    *_required(TIMESTAMPTZ, "since", "until"),
    Column("statement", Text),
    *_required(Boolean, "is_stale"),
    *_required(ARRAY(Text), "lacks_labels"),
    *_required(JSONB, "standings", "owners"),
)

# Each hour of each line of `demand`, for one cluster and, with none, for all together.
day_demand = Table(
    "day_demand",
    metadata,
    *_required(BigInteger, "day_id"),
    *_required(Text, "lines_by"),
    Column("cluster", Text),
    *_required(Boolean, "is_total"),
    Column("key", Text),
    *_required(TIMESTAMPTZ, "since"),
    *_required(Double, *LEVELS),
)
