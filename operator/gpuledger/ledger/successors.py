"""What follows when a Node's name comes again: either a new machine has taken it, or the same one is back.

A kubelet whose Node was deleted registers again under a new UID, and its pods run on. Those two lives become one, under
the newer UID, so that the machine is charged once.
"""

from collections.abc import Collection, Sequence

from sqlalchemy import Connection, func, select, text

from gpuledger.ledger.rows import NodeSighting, Source
from gpuledger.ledger.tables import node_lives

_LIVES_BY_NAME = """FROM gpuledger.node_lives WHERE node_name = ANY (:names) AND cluster = :cluster
    WINDOW line AS (PARTITION BY node_name ORDER BY created_at, first_version)"""

# A deletion that is replayed is seen late, but it was over by the time that the name was taken again.
_NOTE_SUCCESSORS = text(f"""
    UPDATE gpuledger.node_lives n
    SET replaced_at = next.born, deleted_at = CASE WHEN n.deleted_at > next.born THEN next.born ELSE n.deleted_at END
    FROM (SELECT id AS after, lead(created_at) OVER line AS born {_LIVES_BY_NAME}) next
    WHERE n.id = next.after AND next.born IS NOT NULL
      AND (n.replaced_at IS DISTINCT FROM next.born OR n.deleted_at > next.born)""")

_INSTANCE = """(SELECT ARRAY[instance_id, instance_type] FROM gpuledger.node_states
                WHERE life_id = {} ORDER BY version DESC LIMIT 1)"""
_SAME_MACHINE = text(f"""
    SELECT earlier, later
    FROM (SELECT id AS earlier, lead(id) OVER line AS later, deleted_at, replaced_at {_LIVES_BY_NAME}) pair
    WHERE replaced_at IS NOT NULL AND {_INSTANCE.format("earlier")} = {_INSTANCE.format("later")}
      -- With no pod that lasted, it may have been switched off in between, and two lives are right. After a long
      -- absence an open row is no proof, since its end may be yet to come in. OFFSET 0 keeps this an index lookup.
      AND EXISTS (SELECT FROM gpuledger.node_states s JOIN gpuledger.task_rows t ON t.node_state_id = s.id
                  WHERE s.life_id = earlier AND coalesce(t.closed_at, 'infinity') > replaced_at
                    AND (t.closed_at IS NOT NULL OR deleted_at IS NULL OR replaced_at - deleted_at < '1 hour') OFFSET 0)
    LIMIT 1""")

_JOIN = text("""
    UPDATE gpuledger.node_states SET life_id = :later WHERE life_id = :earlier;
    WITH earlier AS (DELETE FROM gpuledger.node_lives WHERE id = :earlier RETURNING *)
    UPDATE gpuledger.node_lives later
    SET created_at = earlier.created_at, first_version = least(earlier.first_version, later.first_version),
        former_ids = earlier.former_ids || earlier.id || later.former_ids
    FROM earlier WHERE later.id = :later""")


def without_former_lives(
    connection: Connection, source: Source, sightings: Sequence[NodeSighting]
) -> list[NodeSighting]:
    """A replay, or a second replica, must not bring back a life that has become part of another."""
    lives = select(func.unnest(node_lives.c.former_ids)).where(node_lives.c.cluster == source.cluster)
    former = set(connection.scalars(lives.where(node_lives.c.node_name.in_({each.node_name for each in sightings}))))
    return [each for each in sightings if each.id not in former]


def note_successors(connection: Connection, source: Source, node_names: Collection[str]) -> None:
    connection.execute(_NOTE_SUCCESSORS, {"cluster": source.cluster, "names": list(node_names)})


def join_lives(connection: Connection, source: Source, node_names: Collection[str]) -> None:
    """Call it after news of these nodes or of their pods: either may come last."""
    values = {"cluster": source.cluster, "names": list(node_names)}
    while node_names and (pair := connection.execute(_SAME_MACHINE, values).first()):
        connection.execute(_JOIN, pair._asdict())
