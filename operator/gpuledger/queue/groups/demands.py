"""What the waiting members of a group ask for: room for themselves and for all that the group still lacks."""

from collections.abc import Mapping
from typing import NamedTuple

from gpuledger.model.groups.group import Group
from gpuledger.model.pods.charge import Booking
from gpuledger.queue.counting import Tally
from gpuledger.queue.groups.bookings import OpenBooking, Roster
from gpuledger.queue.lanes.lane import Lane
from gpuledger.queue.nodes.wants import Want, Wants
from gpuledger.queue.quotas.accounts import Accounts
from gpuledger.queue.quotas.fit import Demand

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

    present: Tally[Accounts] = Tally()
    for lane in lanes:
        present.add([lane.key.bookable], lane.members * lane.key.gpus)
    seen, unseen = sum(roster.live_gpus.values()) + sum(present.values()), max(missing - waiting, 0)
    if not unseen or group.gpus:
        spent = max(roster.succeeded_gpus - runs * group.gpus, 0) if done else 0
        rest = max(group.gpus - seen - spent, 0) if unseen else 0
        return Shortfall(size, present, rest, False, seen + rest, lacking > 0)
    sizes = {*roster.sizes, *(lane.key.gpus for lane in lanes)}
    # Where members differ, any guess but the least could make a group that fits look too large.
    guess = max(min(unseen * max(sizes), limit - seen), unseen) if len(sizes) == 1 else unseen
    return Shortfall(size, present, guess, True, seen + unseen * max(LARGEST_MEMBER, *sizes), lacking > 0)


def ask_for(
    lane: Lane, lanes: list[Lane], lacks: Shortfall, roster: Roster, opened: OpenBooking | None, vacant: int
) -> None:
    """Sets the lane's demand and booking. `vacant` GPUs are kept for it, since a member has gone."""
    gpus, accounts = lane.key.gpus, lane.key.bookable
    lane.size = lacks.size
    completes = bool(lane.members and roster.live and (lacks.is_broken or opened))
    if not lane.members or (opened and opened.accounts != accounts):
        lane.ask(Demand(gpus, max(gpus - vacant, 0), gpus, completes), wants_of(lane, {lane.key.want: 1}, roster))
        lane.booking = None
        return
    needed, booked = lacks.waiting[accounts] + lacks.unseen_gpus, opened.booking.left if opened else 0
    unbooked = max(needed - booked - vacant, 0)
    at_most = lacks.at_most if lacks.is_guess or len(lacks.waiting) > 1 else 0
    whole = roster.live_gpus[accounts] + needed
    pods = Tally({lane.key.want: lacks.unseen_gpus // gpus})  # Those to come are taken to be like this one.
    for each in (lane, *(each for each in lanes if each is not lane)):
        pods.add([each.key.want], each.members)
    lane.ask(Demand(gpus, unbooked, whole, completes, 0 if roster.live else at_most), wants_of(lane, pods, roster))
    if opened and needed <= booked:
        lane.booking = opened.booking._replace(left=needed - gpus, at_most=at_most)
    else:
        latest = roster.latest_booking()
        lane.booking = Booking(lane.first().id, needed - gpus, latest.booking.number + 1 if latest else 0, at_most)


def wants_of(lane: Lane, pods: Mapping[Want, int], roster: Roster) -> Wants:
    key, has_started = lane.key, bool(roster.live)
    choices = (key.model,) if has_started and key.group else key.choices
    return Wants(
        tuple(pods.items()), key.hardware, choices, key.want.footprint.topology, roster.site.within, has_started
    )


def _size_of(group: Group, lanes: list[Lane], seen: int, without_gpus: int) -> int:
    if group.basis == "at-least":
        return max(seen, *(lane.key.group.size for lane in lanes if lane.key.group))
    return max(group.size - (without_gpus if group.basis == "all-pods" else 0), 1)


def _choose(lanes: list[Lane], missing: int, waiting: int) -> None:
    """Where more wait than the group lacks, the first in line are its members, and the others go singly."""
    if missing >= waiting or not missing or len(lanes) == 1:
        for lane in lanes:
            lane.members = min(len(lane.places), missing)
        return
    last = sorted(place for lane in lanes for place in lane.places[:missing])[missing - 1]
    for lane in lanes:
        lane.members = lane.places.bisect_right(last)
