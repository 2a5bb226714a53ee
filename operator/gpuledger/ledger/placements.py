"""Writes placements. A write can be repeated or come late, so replicas and replays need no order among them."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Executable, and_, case, func, or_, select, text
from sqlalchemy.dialects.postgresql import array, insert

from gpuledger.ledger.encoding import encode, recordset
from gpuledger.ledger.machines import link_placements
from gpuledger.ledger.rows import EARLIEST_WINS, LOST, PROGRESS, Placement, Source
from gpuledger.ledger.tables import task_rows


def take_turn(connection: Connection, source: Source) -> None:
    """Makes one cluster's writers take turns until the transaction ends: each then sees the nodes that others wrote."""
    connection.execute(
        text("SELECT pg_advisory_xact_lock(hashtext('gpuledger'), hashtext(:cluster))"), source._asdict()
    )


def write_placements(connection: Connection, source: Source, rows: Sequence[Placement]) -> None:
    """`rows` holds each id at most once."""
    connection.execute(_UPSERT, encode(task_rows, (row._asdict() | source._asdict() for row in rows)))
    link_placements(connection, [row.id for row in rows if row.node_name])


def _upsert() -> Executable:
    names = (*Placement._fields, *Source._fields)
    statement = insert(task_rows).from_select(names, select(recordset(task_rows, names)))
    known, seen = task_rows.c, statement.excluded
    was_lost = known.state == LOST
    seen_wins = and_(seen.version > known.version, or_(known.closed_at.is_(None), was_lost))

    def progress(state: ColumnElement[str]) -> ColumnElement[int]:
        return func.coalesce(func.array_position(array(PROGRESS), state), len(PROGRESS) + 1)

    merged: dict[str, ColumnElement[Any]] = {
        name: case((seen_wins, func.coalesce(seen[name], known[name])), else_=func.coalesce(known[name], seen[name]))
        for name in Placement._fields
        if name != "id"
    }
    further = or_(was_lost, progress(seen.state) > progress(known.state), seen.final_version < known.final_version)
    merged |= {name: func.least(known[name], seen[name]) for name in EARLIEST_WINS}
    merged |= {
        "version": func.greatest(known.version, seen.version),
        "state": case((further, seen.state), else_=known.state),
        "closed_at": case((was_lost, seen.closed_at), else_=merged["closed_at"]),
        # An AWS Batch attempt that fails to start on one machine can move to another.
        "node_state_id": case((merged["node_name"] == known.node_name, known.node_state_id)),
        "was_held": or_(known.was_held, seen.was_held),
    }
    # The second replica's copy, and each row listed again after a restart, rewrite nothing.
    is_news = or_(seen.version != known.version, was_lost, and_(known.closed_at.is_(None), seen.closed_at.is_not(None)))
    return statement.on_conflict_do_update(index_elements=["id"], set_=merged, where=is_news)


_UPSERT = _upsert()
