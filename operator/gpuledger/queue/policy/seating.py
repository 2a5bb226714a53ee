"""What a release does besides lifting the gate: it chooses a model, names a node, and narrows the pod's affinity."""

from typing import NamedTuple

from gpuledger.model.requests import GroupKey, Request
from gpuledger.model.requirements import Requirement
from gpuledger.queue.lanes.lane import Lane
from gpuledger.queue.nodes.placing import Placement, areas, find
from gpuledger.queue.policy.borrowing import claim_of
from gpuledger.queue.policy.check import check_head
from gpuledger.queue.policy.kept_nodes import keeps_ahead_of, nodes_for, room_beside, unkept_nodes_for
from gpuledger.queue.policy.turns import turns_in
from gpuledger.queue.snapshot import Snapshot
from gpuledger.queue.state.models import pin_of

HOSTNAME = "kubernetes.io/hostname"


class Seat(NamedTuple):
    node: str | None
    """On which there is room for it."""
    may_be_named: bool
    within: str | None
    pin: tuple[Requirement, ...]


def on_best_model(snapshot: Snapshot, fitting: Lane) -> Lane:
    """Of the lanes in which that request could go now: within a guarantee, on a present node, by its preference."""

    def may_go(lane: Lane) -> bool:
        is_first = lane.first() == fitting.first() and not lane.behind
        turn = turns_in(snapshot, lane.key.line.pool).next if lane.key.line.pool else lane
        has_turn = turn is not None and (turn.key.line, turn.first()) == (lane.key.line, lane.first())
        return lane is fitting or (is_first and has_turn and check_head(snapshot, lane).fits)

    def drawbacks(lane: Lane) -> tuple[bool, bool, int]:
        is_guaranteed = lane.key.line.team and claim_of(snapshot, lane.key.line.team, lane.demand)
        return not is_guaranteed, not nodes_for(snapshot, lane), lane.key.choice

    lanes = snapshot.state.entries[fitting.first().id].open_lanes
    return min(filter(may_go, lanes), key=drawbacks) if len(lanes) > 1 else fitting


def seat_for(snapshot: Snapshot, lane: Lane, request: Request) -> Seat:
    state, wants, footprint = snapshot.state, lane.wants, request.footprint
    found = apart = unkept_nodes_for(snapshot, lane) or nodes_for(snapshot, lane)
    if found and request.service in state.tallies.of_service and not lane.key.group:
        apart = _apart_from_replicas(snapshot, lane, request.service)
    found = apart or found
    may_be_named = bool(apart and state.names_nodes and footprint.has_whole_gpus and not footprint.has_wishes)
    pin = _off_kept_nodes(snapshot, lane, found) if found and not may_be_named else ()
    if pin and (footprint.has_volumes or footprint.depends_on_pods):  # It may need one. A name is only a hint.
        pin, may_be_named = (), state.names_nodes
    if lane.key.model is not None:
        on_models = [state.tree.quotas[name] for name in state.entries[request.id].assignment.on_models]
        pin += pin_of(request, lane.key.model, on_models, state.fleet)
    within = found.within if found else None
    if wants.topology and not found:  # An autoscaler will have to help. It does so where there is most room already.
        within = next((area.value for area in reversed(areas(state.fleet, snapshot.room, wants))), None)
    if wants.topology and within:
        pin += (Requirement(wants.topology, "In", (within,)),)
    return Seat(found.node_of(wants.first) if found and footprint.has_whole_gpus else None, may_be_named, within, pin)


def _apart_from_replicas(snapshot: Snapshot, lane: Lane, service: GroupKey | None) -> Placement | None:
    """So that one failing node does not take a whole service."""
    state, room = snapshot.state, room_beside(snapshot, keeps_ahead_of(snapshot, lane))
    replicas = state.tallies.of_service[service] if service else ()
    for node in filter(None, {state.entries[each].request.counts_on for each in replicas}):
        room.add(node, tuple(room.free(node).items()), -1)
    return find(state.fleet, room, lane.wants)


def _off_kept_nodes(snapshot: Snapshot, lane: Lane, found: Placement) -> tuple[Requirement, ...]:
    """The scheduler would choose the emptiest node, which is the one that is kept for another."""
    fleet = snapshot.state.fleet
    kept = {node for each in keeps_ahead_of(snapshot, lane) for node in each.placement.nodes} - found.nodes
    labels = (fleet.nodes[node].machine.node_labels or {} for node in kept & fleet.allowed(lane.key.want))
    hosts = sorted(each[HOSTNAME] for each in labels if HOSTNAME in each)
    return (Requirement(HOSTNAME, "NotIn", tuple(hosts)),) if hosts else ()
