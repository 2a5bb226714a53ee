"""Keeps room on chosen nodes for the requests whose turn it is. Those behind them go on filling the other nodes.

The choice is made anew each time. It stays the same, since a node that is kept only gets emptier.
"""

from collections.abc import Iterable
from typing import NamedTuple

from gpuledger.queue.lanes.lane import Lane
from gpuledger.queue.nodes.placing import Placement, find, find_whole, keep
from gpuledger.queue.nodes.room import Room
from gpuledger.queue.policy.node_keepers import Contender, head_of, node_keepers
from gpuledger.queue.policy.nodes import free_nodes
from gpuledger.queue.snapshot import Snapshot, once


class Keep(NamedTuple):
    keeper: Contender
    placement: Placement


@once
def keeps(snapshot: Snapshot) -> dict[str, Keep]:
    """By the keeper's id, in order."""
    if not (keepers := node_keepers(snapshot)):
        return {}
    fleet, soon = snapshot.state.fleet, snapshot.what_if()
    for entry in snapshot.leaving():
        soon.evict(entry)
    idle = Room(fleet.once_tasks_end)
    chosen = ((each, keep(fleet, soon.room, idle, each.wants)) for each in keepers)
    return {each.place.id: Keep(each, kept) for each, kept in chosen if kept}


@once
def keeps_ahead_of(snapshot: Snapshot, lane: Lane) -> list[Keep]:
    if not (others := [each for each in node_keepers(snapshot) if each.place.id != lane.first().id]):
        return []
    own = head_of(snapshot, lane)
    ahead = (keeps(snapshot).get(each.place.id) for each in others if each.is_ahead_of(own))
    return list(filter(None, ahead))


def room_beside(snapshot: Snapshot, kept: Iterable[Keep]) -> Room:
    room = snapshot.room.copy()
    for each in kept:
        each.placement.take_from(room)
    return room


@once
def nodes_for(snapshot: Snapshot, lane: Lane) -> Placement | None:
    """Where its first request can go now, and with that the rest of its group."""
    if (found := free_nodes(snapshot, lane.wants)) and (ahead := keeps_ahead_of(snapshot, lane)):
        return find(snapshot.state.fleet, room_beside(snapshot, ahead), lane.wants)
    return found


def unkept_nodes_for(snapshot: Snapshot, lane: Lane) -> Placement | None:
    """One that is ahead of a keeper may take its room, but should do so only if it has no other."""
    others = [each for each in keeps(snapshot).values() if each.keeper.place.id != lane.first().id]
    is_ahead = len(others) > len(keeps_ahead_of(snapshot, lane))
    return find_whole(snapshot.state.fleet, room_beside(snapshot, others), lane.wants) if is_ahead else None
