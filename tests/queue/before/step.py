"""The one step of the queue. The operator, the tests and a simulation all take it until it has nothing to do."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass

from gpuledger.model.charge import Charge
from gpuledger.model.requests import Request
from tests.queue.before.charges import charge_in
from tests.queue.before.evictions import Evict
from tests.queue.before.fit import alone, fits
from tests.queue.before.index import Branch
from tests.queue.before.lanes import Lane
from tests.queue.before.needs import next_need
from tests.queue.before.order import Place, place_of
from tests.queue.before.reclaim import reclaims
from tests.queue.before.reserve import Reservations
from tests.queue.before.seats import Seat
from tests.queue.before.state import QueueState
from tests.queue.before.timeouts import timed_out
from tests.queue.before.turns import Turns

TURN_SECONDS = 300
"""Past use fades all the time. While that could change whose turn it is, a caller should look this often."""


@dataclass(slots=True)
class Release:
    request: Request
    """As it is once released."""
    charge: Charge


@dataclass(slots=True)
class Recharge:
    request: Request
    charge: Charge


Action = Release | Recharge | Evict


def step(state: QueueState, now: float, *, evict: bool = True) -> Action | None:
    """Returns the next thing to do, and counts it as done. If it fails, put its requests back as they really are."""
    state.advance(now)
    if not state.waiting.is_settled and (release := _release_next(state)):
        return release
    if state.bookings.outdated and (recharge := _next_recharge(state)):
        state.put(recharge.request)
        return recharge
    if evict and _may_have_evictions(state) and (eviction := next(evictions_due(state), None)):
        for request in eviction.requests:
            state.put(request)
        return eviction
    return None


def take_in(state: QueueState, arrivals: list[Request]) -> Iterator[Release]:
    """Puts new requests, and gives those that need not wait the releases that the next steps would, much sooner."""
    may_start = True
    if len(arrivals) > 1:
        may_start, arrivals = _share_a_lane(state, arrivals), sorted(arrivals, key=place_of)
    for request in arrivals:
        if may_start and (seat := _seat_with_no_queue(state, request)):
            yield _release(state, request, seat, charge_in(seat, request))
        else:
            may_start = False
            state.put(request)


def next_due(state: QueueState) -> float:
    """After a step that did nothing: when the next one might do something, though no request comes or goes."""
    at, deadlines = state.next_due, state.holders.deadlines
    if deadlines and (coming := bisect_left(deadlines, (state.now,))) < len(deadlines):
        at = min(at, math.nextafter(deadlines[coming][0], math.inf))
    if not state.waiting.is_settled:
        at = min(at, next_need(state), state.now + TURN_SECONDS if _turns_keep_gpus(state) else math.inf)
    return at


def evictions_due(state: QueueState) -> Iterator[Evict]:
    """Time-outs first, since what they free need not be reclaimed."""
    yield from timed_out(state)
    yield from reclaims(state)


def _may_have_evictions(state: QueueState) -> bool:
    if state.rules.reclaiming and (state.waiting.lanes or state.memory.needs):
        return True
    deadlines = state.holders.deadlines
    return bool((deadlines and deadlines[0][0] < state.now) or state.evidence.idle_at(state.now))


def _share_a_lane(state: QueueState, requests: list[Request]) -> bool:
    """Then only their places decide among them."""
    seat, gpus = state.seat_of(requests[0]), requests[0].gpus
    return all(e.gpus == gpus and not (e.group or e.controller) and state.seat_of(e) is seat for e in requests)


def _seat_with_no_queue(state: QueueState, request: Request) -> Seat | None:
    """Its seat, if it fits where nobody waits and no other request could start first."""
    if request.stage != "waiting" or request.group or request.controller or state.evidence.refused_until:
        return None
    if state.waiting.fitting.root.fronts and not state.waiting.is_settled:
        return None
    seat, demand = state.seat_of(request), alone(request.gpus)
    for account in seat.enforced:
        if account in state.queued_pods or not fits(demand, state.room(account)):
            return None
    return seat


def _release_next(state: QueueState) -> Release | None:
    if not (state.waiting.fitting.root.fronts and (lane := _next_lane(state))):
        state.waiting.note_that_none_can_start()
        return None
    request = state.entries[lane.first().id].request
    charge = charge_in(seat := state.seat_of(request), request)
    if group := lane.need.group:
        size = lane.size if group.source or group.basis != "gpu-pods" else None
        charge = charge._replace(group=group.name, booking=lane.booking, group_size=size)
    return _release(state, request, seat, charge)


def _release(state: QueueState, request: Request, seat: Seat, charge: Charge) -> Release:
    released = request._replace(stage="holding", charge=charge, released_at=state.now // 1)
    state.put_released(released, seat)
    return Release(released, charge)


def _turns_keep_gpus(state: QueueState) -> bool:
    """Whether some request waits only for its turn."""
    pools = (branch.shape.line.pool for branch in state.waiting.fitting.root.passing_children())
    return any(not pool or _has_free_gpus(state, pool) for pool in pools)


def _has_free_gpus(state: QueueState, pool: str) -> bool:
    return min(map(state.free_in, state.rules.pools[pool].shared)) > 0


def _has_room_for_any(state: QueueState, pool: str, branch: Branch) -> bool:
    """Far quicker than working out whose turn it is, which matters only if someone could start."""
    if (free := min(map(state.free_in, state.rules.pools[pool].shared))) <= 0:
        return False
    return any(shape.shape.demand.gpus <= free for line in branch.children.values() for shape in line.children.values())


def _next_lane(state: QueueState) -> Lane | None:
    """A pool or a FairShare quota has its turn when its first pod does, and spends that by its own order."""
    if state.waiting.of_kin and (lane := _lane_that_yields_to_none(state)):
        return lane
    if (branches := state.waiting.fitting_in_changed_quotas()) is not None:
        return _first_in(state, branches) if branches else None
    reservations = Reservations(state)
    best: tuple[Place, Lane] | None = None
    for branch in state.waiting.fitting.root.passing_children():
        if best and branch.first() > best[0]:
            break
        if lane := _choice_of(branch, reservations):
            turn = branch.first() if any(lane.need.line) else lane.first()
            if not best or turn < best[0]:
                best = turn, lane
    return best[1] if best else None


def _first_in(state: QueueState, branches: list[Branch]) -> Lane | None:
    if lane := state.waiting.ahead_of_all_large_ones(branches[0]):
        return lane
    found = Reservations(state).first_free(branches)
    return found.lane if found else None


def _lane_that_yields_to_none(state: QueueState) -> Lane | None:
    """Members of a started group, and replacements. A pool sees to its own."""
    lines = (branch for branch in state.waiting.fitting.root.passing_children() if not branch.shape.line.pool)
    shapes = [shape for line in lines for shape in line.passing_children() if not shape.shape.demand.yields]
    return next(min(shapes, key=Branch.first).passing_lanes()) if shapes else None


def _choice_of(branch: Branch, reservations: Reservations) -> Lane | None:
    if not (pool := branch.shape.line.pool):
        found = reservations.first_free(branch.passing_children())
        return found.lane if found else None
    turn = Turns(reservations, pool).next() if _has_room_for_any(reservations.state, pool, branch) else None
    return turn.lane if turn else None


def _next_recharge(state: QueueState) -> Recharge | None:
    """Makes a full group's earlier members show its booking as spent too."""
    for members in state.bookings.outdated.values():
        request = state.entries[members[-1]].request
        if request.charge and request.charge.booking:
            charge = request.charge._replace(booking=request.charge.booking._replace(left=0))
            return Recharge(request._replace(charge=charge), charge)
    return None
