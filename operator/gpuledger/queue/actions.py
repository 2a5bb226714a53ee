"""What the loop can decide, besides an eviction."""

from typing import NamedTuple

from gpuledger.model.pods.charge import Charge
from gpuledger.model.requests import Request
from gpuledger.model.requirements import Requirement
from gpuledger.queue.lanes.lane import Lane
from gpuledger.queue.policy.seating import seat_for
from gpuledger.queue.snapshot import Snapshot


class Release(NamedTuple):
    request: Request
    """As it is once released."""
    charge: Charge
    nominee: str | None = None
    """The node to name to the scheduler."""
    pin: tuple[Requirement, ...] = ()
    """To add to its required node affinity."""


class Recharge(NamedTuple):
    """A new charge for a request that was released earlier."""

    request: Request
    charge: Charge


def release_head_of(snapshot: Snapshot, lane: Lane) -> Release:
    request, model = snapshot.first_in(lane), lane.key.model
    seat, charge = seat_for(snapshot, lane, request), snapshot.state.assignment_on(request, model).charge_for(request)
    charge = charge._replace(model=model or None, node=seat.node, within=seat.within)
    if group := lane.key.group:
        size = lane.size if group.source or group.basis != "gpu-pods" else None
        charge = charge._replace(group=group.name, booking=lane.booking, group_size=size)
    released = request._replace(stage="holding", charge=charge, released_at=snapshot.now // 1)
    return Release(released, charge, seat.node if seat.may_be_named else None, seat.pin)


def close_a_booking(snapshot: Snapshot) -> Recharge | None:
    """Makes a full group's earlier members show its booking as spent too."""
    for roster in snapshot.state.holds.outdated.values():
        request = snapshot.state.entries[roster.showing_room[-1]].request
        if request.charge and request.charge.booking:
            charge = request.charge._replace(booking=request.charge.booking._replace(left=0))
            return Recharge(request._replace(charge=charge), charge)
    return None
