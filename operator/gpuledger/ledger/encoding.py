"""Rows as one JSON parameter, with values that Postgres would refuse made storable."""

import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from itertools import islice
from typing import Any

import orjson
from sqlalchemy import BigInteger, DateTime, Integer, Table, TableValuedAlias, Text, bindparam, cast, column, func
from sqlalchemy.dialects.postgresql import JSONB

MAX_TEXT = 512
"""Characters. Postgres cannot index much more."""
_BATCH_ROWS = 5000
_NUL = re.compile(rb"(?<!\\)((?:\\\\)*)\\u0000")


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def recordset(table: Table, names: Iterable[str]) -> TableValuedAlias:
    """The rows in the parameter `rows`, typed as in `table`. One parameter keeps Python's share of a write small."""
    columns = [column(name, table.c[name].type) for name in names]
    rows = func.jsonb_to_recordset(cast(bindparam("rows", type_=Text), JSONB))
    return rows.table_valued(*columns).render_derived("seen", with_types=True)


def encode(table: Table, rows: Iterable[Mapping[str, Any]]) -> dict[str, str]:
    convert = {each.name: _CONVERSIONS[type(each.type)] for each in table.c if type(each.type) in _CONVERSIONS}
    document = orjson.dumps(
        [
            {
                name: convert[name](value) if name in convert else value
                for name, value in row.items()
                if value is not None
            }
            for row in rows
        ]
    )
    if b"\\u0000" in document:
        document = _NUL.sub(rb"\1\\ufffd", document)
    return {"rows": document.decode()}


def in_batches(rows: Iterable[Mapping[str, object]]) -> Iterator[dict[str, str]]:
    """Values for the parameter `rows`, of an import whose cells are checked already."""
    remaining = iter(rows)
    while batch := list(islice(remaining, _BATCH_ROWS)):
        yield {"rows": orjson.dumps(batch).decode()}


def _storable_moment(seconds: float) -> datetime | None:
    return moment(seconds) if 0 < seconds < 253_402_300_800 else None  # Up to the year 9999.


_CONVERSIONS: dict[type, Any] = {
    Text: lambda text: text[:MAX_TEXT],
    Integer: lambda number: number if abs(number) < 2**31 else None,
    BigInteger: lambda number: number if abs(number) < 2**63 else None,
    DateTime: _storable_moment,
}
