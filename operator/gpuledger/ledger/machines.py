"""Writes nodes, and points each placement at its node as that node was when the pod was bound."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import orjson
from sqlalchemy import Connection, func, select, text, update
from sqlalchemy.dialects.postgresql import insert

from gpuledger.ledger.encoding import encode, recordset
from gpuledger.ledger.rows import NodeSighting, Source
from gpuledger.ledger.successors import join_lives, note_successors, without_former_lives
from gpuledger.ledger.tables import node_lives, node_states
from gpuledger.model.nodes.node import Machine

# Times have whole seconds, so versions break their ties: pods and nodes draw them from one counter.
_LINK = """
UPDATE gpuledger.task_rows AS t SET node_state_id = found.state
FROM (
    SELECT t.id, best.state
    FROM gpuledger.task_rows t,
    LATERAL (SELECT greatest(t.created_at, t.scheduled_at) AS at) bound,
    LATERAL (
        SELECT s.id AS state
        FROM gpuledger.node_lives n
        JOIN gpuledger.node_states s ON s.life_id = n.id,
        LATERAL (SELECT (n.created_at, n.first_version) <= (bound.at, t.bound_version) AS yes) existed
        WHERE n.node_name = t.node_name AND n.cluster = t.cluster
          -- Not gone before the pod came, and not born after the pod had started or ended.
          AND (n.deleted_at IS NULL OR n.deleted_at >= bound.at + '1s' OR n.deleted_version > t.bound_version)
          AND (n.created_at > greatest(bound.at, coalesce(t.started_at, t.closed_at, 'infinity'))) IS NOT TRUE
        ORDER BY CASE WHEN existed.yes THEN n.created_at END DESC NULLS LAST,
                 CASE WHEN existed.yes THEN n.first_version END DESC NULLS LAST,
                 n.created_at, n.first_version,
                 s.version > t.bound_version, abs(s.version - t.bound_version)
        LIMIT 1
    ) best
    WHERE t.id = ANY ({rows}) {condition}
) found
WHERE t.id = found.id AND t.node_state_id IS DISTINCT FROM found.state
"""
_LINK_NEW_ROWS = text(_LINK.format(rows=":ids", condition="AND t.node_state_id IS NULL"))
# Pods and nodes come on separate watches, so a pod may have been written before the node's news.
_LINK_AFTER_NEWS = text(
    _LINK.format(
        rows="""ARRAY(
            SELECT t.id FROM unnest(CAST(:names AS text[]), CAST(:versions AS bigint[])) news(name, version)
            JOIN gpuledger.task_rows t ON t.node_name = news.name AND t.cluster = :cluster
            WHERE t.node_state_id IS NULL OR t.bound_version > news.version)""",
        condition="",
    )
)


def link_placements(connection: Connection, ids: list[str]) -> None:
    if ids:
        connection.execute(_LINK_NEW_ROWS, {"ids": ids})


def write_nodes(connection: Connection, source: Source, sightings: Sequence[NodeSighting]) -> None:
    sightings = sorted(without_former_lives(connection, source, sightings), key=lambda sighting: sighting.version)
    node_names = {each.node_name for each in sightings}
    _write_lives(connection, source, sightings)
    note_successors(connection, source, node_names)
    if news := list(_changes(connection, sightings)):
        _write_states(connection, source, news)
        join_lives(connection, source, node_names)
        _fill_unknowns(connection, {each.id for each in news})


def _write_states(connection: Connection, source: Source, news: Sequence[NodeSighting]) -> None:
    names = ("life_id", "version", "seen_at", "digest", *Machine._fields)
    states = (
        {"life_id": each.id, "version": each.version, "seen_at": each.seen_at, "digest": _digest(each.machine)}
        | each.machine._asdict()
        for each in news
    )
    connection.execute(
        insert(node_states).from_select(names, select(recordset(node_states, names))).on_conflict_do_nothing(),
        encode(node_states, states),
    )
    connection.execute(
        _LINK_AFTER_NEWS,
        {"cluster": source.cluster, "names": [n.node_name for n in news], "versions": [n.version for n in news]},
    )


def completed(history: Sequence[Machine]) -> list[Machine]:
    """One node's states, with each unknown taken from the next state that knows it, else from the last that did."""
    states = list(history)
    for index in reversed(range(len(states) - 1)):
        later = states[index + 1]
        labels = (later.node_labels or {}) | (states[index].node_labels or {})
        states[index] = _filled(states[index], later)._replace(node_labels=labels)
    for index in range(1, len(states)):
        states[index] = _filled(states[index], states[index - 1])
    return states


def _filled(machine: Machine, other: Machine) -> Machine:
    # Zero GPUs is unknown too: they show only while the device plugin runs.
    pairs = zip(machine, other, strict=True)
    return Machine._make(theirs if theirs and not own and own is not False else own for own, theirs in pairs)


def _write_lives(connection: Connection, source: Source, sightings: Iterable[NodeSighting]) -> None:
    lives: dict[str, dict[str, Any]] = {}
    for each in sightings:
        life = {
            "id": each.id,
            "node_name": each.node_name,
            "created_at": each.created_at,
            "first_version": each.version,
            "former_ids": (),
        }
        lives.setdefault(each.id, life | source._asdict())
        if each.gone:
            lives[each.id] |= {"deleted_at": each.seen_at, "deleted_version": each.version}
    names = node_lives.c.keys()
    statement = insert(node_lives).from_select(names, select(recordset(node_lives, names)))
    known, seen = node_lives.c, statement.excluded
    earliest = ("created_at", "first_version", "deleted_at", "deleted_version")
    connection.execute(
        statement.on_conflict_do_update(
            index_elements=["id"], set_={name: func.least(known[name], seen[name]) for name in earliest}
        ),
        encode(node_lives, lives.values()),
    )


def _changes(connection: Connection, sightings: Sequence[NodeSighting]) -> Iterator[NodeSighting]:
    """The sightings that differ from the state before them."""
    digests: defaultdict[str, dict[int, str]] = defaultdict(dict)
    stored = select(node_states.c.life_id, node_states.c.version, node_states.c.digest)
    for life, version, digest in connection.execute(stored.where(node_states.c.life_id.in_({s.id for s in sightings}))):
        digests[life][version] = digest
    for each in sightings:
        before = max((version for version in digests[each.id] if version <= each.version), default=-1)
        if digests[each.id].get(before) != (digest := _digest(each.machine)):
            digests[each.id][each.version] = digest
            yield each


def _fill_unknowns(connection: Connection, lives: set[str]) -> None:
    histories: defaultdict[str, dict[int, Machine]] = defaultdict(dict)
    stored = select(node_states.c.life_id, node_states.c.id, *(node_states.c[name] for name in Machine._fields))
    for life, state, *facts in connection.execute(
        stored.where(node_states.c.life_id.in_(lives)).order_by(node_states.c.version)
    ):
        histories[life][state] = Machine._make(facts)
    for history in histories.values():
        for (state, before), after in zip(history.items(), completed(list(history.values())), strict=True):
            if after != before:
                connection.execute(update(node_states).where(node_states.c.id == state).values(after._asdict()))


def _digest(machine: Machine) -> str:
    """Of the facts as they were seen. The stored ones are filled in later."""
    facts = [sorted(fact.items()) if isinstance(fact, dict) else str(fact) for fact in machine]
    return hashlib.blake2b(orjson.dumps(facts), digest_size=12).hexdigest()
