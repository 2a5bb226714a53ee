"""Keeps room on chosen nodes for the requests whose turn it is. Those behind them go on filling the other nodes.

The choice is made anew each time. It stays the same, since a node that is kept only gets emptier.
"""

from collections.abc import Iterable
from typing import NamedTuple

from gpuledger.queue.lanes.lane import Lane
from gpuledger.queue.nodes.placing import Placement, find, find_whole, keep
from gpuledger.queue.nodes.room import Room
from gpuledger.queue.nodes.wants import Wants
from gpuledger.queue.policy.node_keepers import Contender, head_of, node_keepers
from gpuledger.queue.policy.nodes import extremes_of, free_nodes, outlooks_of
from gpuledger.queue.policy.order import Rank
from gpuledger.queue.quotas.fit import Demand
from gpuledger.queue.snapshot import Snapshot, once


class Keep(NamedTuple):
    keeper: Contender
    placement: Placement

    @property
    def id(self) -> str:
        return self.keeper.place.id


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
    return free_nodes(snapshot, lane.wants) and nodes_beside(snapshot, lane.wants, keeps_ahead_of(snapshot, lane))


def keeps_ahead_from(snapshot: Snapshot, top: str, demand: Demand, rank: Rank) -> list[Keep]:
    """Those that are ahead of any such request in that pool from this rank on."""

    def is_surely_ahead(keeper: Contender) -> bool:
        if keeper.rank.round != rank.round or not (keeper.line.pool == top and keeper.line.team):
            return keeper.rank.round < rank.round
        if keeper.rank.score != rank.score:
            return keeper.rank < rank
        own = (each for each in snapshot.branches_of(keeper.line.team) if each.demand == demand)
        return keeper.rank < rank and not any(keeper.line.fair or each.first() < keeper.in_line for each in own)

    return [each for each in keeps(snapshot).values() if is_surely_ahead(each.keeper)]


def finds_no_node(snapshot: Snapshot, demand: Demand, kept: list[Keep]) -> bool:
    """Whether every lane with this demand waits for a node, if these are kept from it."""
    outlooks = outlooks_of(snapshot, demand)
    if "unchecked" in outlooks or not demand.wants:
        return False
    return not ("now" in outlooks and nodes_beside(snapshot, extremes_of(snapshot, demand.wants)[0], kept))


def nodes_beside(snapshot: Snapshot, wants: Wants, kept: list[Keep]) -> Placement | None:
    return _nodes_beside(snapshot, wants, *(each.id for each in kept)) if kept else free_nodes(snapshot, wants)


@once
def _nodes_beside(snapshot: Snapshot, wants: Wants, *keepers: str) -> Placement | None:
    return find(snapshot.state.fleet, room_beside(snapshot, map(keeps(snapshot).__getitem__, keepers)), wants)


def unkept_nodes_for(snapshot: Snapshot, lane: Lane) -> Placement | None:
    """One that is ahead of a keeper may take its room, but should do so only if it has no other."""
    others = [each for each in keeps(snapshot).values() if each.id != lane.first().id]
    is_ahead = len(others) > len(keeps_ahead_of(snapshot, lane))
    return find_whole(snapshot.state.fleet, room_beside(snapshot, others), lane.wants) if is_ahead else None
