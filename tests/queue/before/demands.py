"""What the waiting members of a group ask for: room for themselves and for all that the group still lacks."""

from bisect import bisect_right
from collections.abc import Mapping
from typing import NamedTuple

from gpuledger.model.charge import Booking
from gpuledger.model.groups import Group
from tests.queue.before.accounts import Accounts
from tests.queue.before.bookings import OpenBooking, Roster, add_to
from tests.queue.before.fit import Demand
from tests.queue.before.lanes import Lane

LARGEST_MEMBER = 8
"""What a member that nobody has seen might ask for. Few machines have more GPUs."""


class Shortfall(NamedTuple):
    """What a group lacks."""

    size: int
    waiting: Mapping[Accounts, int]
    """The GPUs of the waiting members that it needs, by where they count."""
    unseen_gpus: int
    """Of the members that are yet to be created. A guess, unless the group's total is known."""
    is_guess: bool
    at_most: int
    """All that the group could come to hold."""
    is_broken: bool
    """It has fewer members than its size, counting those that have succeeded."""


def shortfall_of(group: Group, lanes: list[Lane], roster: Roster, without_gpus: int, limit: int) -> Shortfall:
    """Also notes in each lane how many of its requests the group needs. No guess takes the group past `limit`."""
    waiting = sum(len(lane.places) for lane in lanes)
    size = _size_of(group, lanes, roster.live + waiting, without_gpus)
    # A name may be used again, so each full set of successes is taken for an earlier run.
    runs, done = divmod(roster.succeeded, size) if group.basis != "at-least" else (0, 0)
    lacking = size - roster.live - done
    missing = max(lacking, min(waiting, size - roster.live), 0)
    _choose(lanes, missing, waiting)

    by_seat: dict[Accounts, int] = {}
    for lane in lanes:
        add_to(by_seat, lane.need.bookable, lane.members * lane.need.gpus)
    seen, unseen = sum(roster.live_gpus.values()) + sum(by_seat.values()), max(missing - waiting, 0)
    if not unseen or group.gpus:
        spent = max(roster.succeeded_gpus - runs * group.gpus, 0) if done else 0
        rest = max(group.gpus - seen - spent, 0) if unseen else 0
        return Shortfall(size, by_seat, rest, False, seen + rest, lacking > 0)
    sizes = {*roster.sizes, *(lane.need.gpus for lane in lanes)}
    # Where members differ, any guess but the least could make a group that fits look too large.
    guess = max(min(unseen * max(sizes), limit - seen), unseen) if len(sizes) == 1 else unseen
    return Shortfall(size, by_seat, guess, True, seen + unseen * max(LARGEST_MEMBER, *sizes), lacking > 0)


def ask_for(lane: Lane, lacks: Shortfall, roster: Roster, opened: OpenBooking | None, vacant: int) -> None:
    """Sets the lane's demand and booking. `vacant` GPUs are kept for it, since a member has gone."""
    gpus, seat = lane.need.gpus, lane.need.bookable
    lane.size = lacks.size
    if not lane.members:
        lane.demand, lane.booking = Demand(gpus, max(gpus - vacant, 0), gpus), None
        return
    completes = bool(roster.live and (lacks.is_broken or opened))
    if opened and opened.accounts != seat:
        lane.demand, lane.booking = Demand(gpus, max(gpus - vacant, 0), gpus, completes), None
        return
    needed, booked = lacks.waiting[seat] + lacks.unseen_gpus, opened.booking.left if opened else 0
    unbooked = max(needed - booked - vacant, 0)
    at_most = lacks.at_most if lacks.is_guess or len(lacks.waiting) > 1 else 0
    whole = roster.live_gpus.get(seat, 0) + needed
    lane.demand = Demand(gpus, unbooked, whole, completes, 0 if roster.live else at_most)
    if opened and needed <= booked:
        lane.booking = opened.booking._replace(left=needed - gpus, at_most=at_most)
    else:
        latest = roster.latest_booking()
        lane.booking = Booking(lane.first().id, needed - gpus, latest.booking.number + 1 if latest else 0, at_most)


def _size_of(group: Group, lanes: list[Lane], seen: int, without_gpus: int) -> int:
    if group.basis == "at-least":
        return max(seen, *(lane.need.group.size for lane in lanes if lane.need.group))
    return max(group.size - (without_gpus if group.basis == "all-pods" else 0), 1)


def _choose(lanes: list[Lane], missing: int, waiting: int) -> None:
    """Where more wait than the group lacks, the first in line are its members, and the others go singly."""
    if missing >= waiting or not missing or len(lanes) == 1:
        for lane in lanes:
            lane.members = min(len(lane.places), missing)
        return
    last = sorted(place for lane in lanes for place in lane.places[:missing])[missing - 1]
    for lane in lanes:
        lane.members = bisect_right(lane.places, last)
