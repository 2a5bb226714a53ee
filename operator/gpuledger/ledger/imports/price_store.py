"""Writes prices."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from sqlalchemy import Connection, text

from gpuledger.ledger.encoding import in_batches
from gpuledger.ledger.imports.price_keys import Key, Price, PriceSource

# In `price_keys`, an empty name, or -1 GPUs, means any.
_UNSET = {"region": "", "capacity_type": "", "valid_from": "-infinity", "zone": "", "gpu_model": "", "gpus": -1}
_KEY = ", ".join(Key._fields)
_NEW = """jsonb_to_recordset(CAST(:rows AS jsonb)) new(
    instance_type text, region text, capacity_type text, zone text, gpu_model text, gpus integer, source text,
    valid_from timestamptz, price_per_hour double precision)"""
_ADD_KEYS = text(f"INSERT INTO gpuledger.price_keys ({_KEY}) SELECT DISTINCT {_KEY} FROM {_NEW} ON CONFLICT DO NOTHING")
# For `OFFSET 0`, see `ledger.planner.fenced`.
_ADD_POINTS = text(f"""
    INSERT INTO gpuledger.price_points
    SELECT k.id, valid_from, price_per_hour FROM {_NEW}, LATERAL (
        SELECT id FROM gpuledger.price_keys
        WHERE {" AND ".join(f"{name} = new.{name}" for name in Key._fields)} OFFSET 0) k
    ON CONFLICT (key_id, valid_from) DO UPDATE SET price_per_hour = excluded.price_per_hour""")


def lock_prices(connection: Connection) -> datetime:
    """One writer at a time, since each decides from what is stored. Readers do not wait. Returns the time."""
    connection.execute(text("SELECT pg_advisory_xact_lock(hashtext('gpuledger prices'))"))
    now: datetime = connection.execute(text("SELECT clock_timestamp()")).scalar_one()
    return now


def drop_prices(connection: Connection, source: PriceSource) -> None:
    connection.execute(text("DELETE FROM gpuledger.price_keys WHERE source = :source"), {"source": source})


def store_prices(connection: Connection, new: Sequence[Price]) -> None:
    """No two may share a key and a time. A price that is stored already is corrected."""
    for batch in in_batches(_rows(new)):
        connection.execute(_ADD_KEYS, batch)
        connection.execute(_ADD_POINTS, batch)


def _rows(prices: Iterable[Price]) -> Iterator[dict[str, object]]:
    return (_UNSET | {name: value for name, value in price._asdict().items() if value is not None} for price in prices)
