"""Which machine a name means, and what is known of it where the record has a gap."""

from datetime import datetime

from sqlalchemy import Connection, text

from gpuledger.answers.history.gaps import gap_notes, gaps_in
from gpuledger.answers.history.tasks import last_seen_on
from gpuledger.formats.periods import Period, minute
from gpuledger.formats.wording import some_of, user

OFFERED = 20

# A pod can name a node that was never recorded.
_CLUSTERS = text("""
SELECT l.cluster FROM gpuledger.node_states s JOIN gpuledger.node_lives l ON l.id = s.life_id WHERE instance_id = :name
UNION SELECT cluster FROM gpuledger.node_lives WHERE node_name = :name
UNION (SELECT cluster FROM gpuledger.task_rows WHERE node_name = :name LIMIT 1)""")
_IN_PART = text("""
SELECT name, lower(name) = lower(:part) AS is_whole FROM (
    SELECT CASE WHEN strpos(lower(instance_id), lower(:part)) > 0 THEN instance_id
                WHEN strpos(lower(node_name), lower(:part)) > 0 THEN node_name END AS name, l.created_at
    FROM gpuledger.node_states s JOIN gpuledger.node_lives l ON l.id = s.life_id) machines
WHERE name IS NOT NULL GROUP BY name ORDER BY is_whole DESC, max(created_at) DESC, name LIMIT :offered""")


def is_a_machine(connection: Connection, name: str) -> bool:
    return bool(_clusters_of(connection, name))


def machines_named(connection: Connection, typed: str) -> list[str]:
    """The instance id or node name that it is, in any case. Or else the newest that have it as a part."""
    if is_a_machine(connection, typed):
        return [typed]
    found = connection.execute(_IN_PART, {"part": typed.strip(), "offered": OFFERED}).all() if typed.strip() else []
    return [each.name for each in found if each.is_whole] or [each.name for each in found]


def unseen(connection: Connection, machine: str, period: Period, cluster: str | None = None) -> list[str]:
    """Sentences on the period's coverage gaps, and on who was on the machine when the first of them began."""
    clusters = _clusters_of(connection, machine)
    gaps = [gap for gap in gaps_in(connection, period, cluster) if gap.cluster in clusters]
    began = next((gap.started_at for gap in gaps if gap.started_at), None)
    return [*gap_notes(gaps), *([_last_seen(connection, machine, began)] if began else [])]


def _last_seen(connection: Connection, machine: str, before: datetime) -> str:
    tasks, left_at = last_seen_on(connection, machine, before)
    if not tasks:
        return "No task was seen on it before the gap."
    names = some_of([f"{user(task) or 'an unknown user'} ({task.pod_name or task.id})" for task in tasks])
    return f"Last seen on it, at {minute(left_at)} UTC: {names}."


def _clusters_of(connection: Connection, name: str) -> set[str]:
    return set(connection.scalars(_CLUSTERS, {"name": name}))
