"""What is fixed on a request at its release."""

from gpuledger.model.charge import Charge
from gpuledger.model.requests import Request
from tests.queue.before.accounts import member_of
from tests.queue.before.seats import Seat
from tests.queue.before.state import QueueState


def charge_for(state: QueueState, request: Request) -> Charge:
    return charge_in(state.seat_of(request), request)


def charge_in(seat: Seat, request: Request) -> Charge:
    project, team = seat.scope.project, seat.line.team
    member = member_of(team) if team else None
    unevictable, timeouts = (request.asks_not_to_be_evicted, seat.timeouts) if request.held else (False, None)
    # By position, since keywords double the cost of what a simulation does for every task.
    return Charge(
        project, request.domain, request.user, seat.selected, None, None, request.id, member, unevictable, timeouts
    )
