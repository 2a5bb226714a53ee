"""GPUs set apart for the members of a group that have yet to come.

A booking is worked out from the charges on the released members alone, so a new leader finds the same one.
"""

from collections import defaultdict
from typing import NamedTuple

from sortedcontainers import SortedList

from gpuledger.model.pods.charge import Booking
from gpuledger.queue.counting import Tally
from gpuledger.queue.quotas.accounts import Accounts

LAPSE_SECONDS = 600


class Member(NamedTuple):
    id: str
    live: bool
    """It uses its GPUs, and is not on its way out."""
    succeeded: bool
    gpus: int
    released_at: float
    booking: Booking | None
    accounts: Accounts
    site: "Site"


class Site(NamedTuple):
    """Where a group has started: its model, and the value of its topology label."""

    model: str | None = None
    within: str | None = None


class OpenBooking(NamedTuple):
    booking: Booking
    accounts: Accounts
    lapses_at: float
    last_member: str


class Roster:
    """The released members of one group. Its lists are sorted, so that no change walks a large group."""

    def __init__(self) -> None:
        self.members: dict[str, Member] = {}
        self.live = self.succeeded = self.succeeded_gpus = 0
        self.live_gpus: Tally[Accounts] = Tally()
        self.sites: Tally[Site] = Tally()
        self.sizes: Tally[int] = Tally()
        """How many members have each number of GPUs."""
        self.showing_room: SortedList[str] = SortedList()
        """The live members whose charge has GPUs left."""
        self._live_bookings: SortedList[tuple[float, int, str]] = SortedList()
        self._gpus_left: defaultdict[str, SortedList[tuple[int, float, str]]] = defaultdict(SortedList)
        self._release_times: defaultdict[str, SortedList[float]] = defaultdict(SortedList)

    def add(self, member: Member) -> None:
        self.members[member.id] = member
        self._count(member, +1)

    def remove(self, member_id: str) -> None:
        self._count(self.members.pop(member_id), -1)

    def latest_booking(self) -> OpenBooking | None:
        """As its last member left it. A booking whose members have all ended is over."""
        if not self._live_bookings:
            return None
        latest = self._live_bookings[-1][-1]
        last = self.members[self._gpus_left[latest][0][-1]]
        lapses_at = self._release_times[latest][-1] + LAPSE_SECONDS
        return last.booking and OpenBooking(last.booking, last.accounts, lapses_at, last.id)

    @property
    def site(self) -> Site:
        return max(self.sites, key=lambda site: (self.sites[site], str(site)), default=Site())

    def _count(self, member: Member, sign: int) -> None:
        self.sizes.add([member.gpus], sign)
        if member.live:
            self.live += sign
            self.sites.add([member.site], sign)
            self.live_gpus.add([member.accounts], sign * member.gpus)
        elif member.succeeded:
            self.succeeded += sign
            self.succeeded_gpus += sign * member.gpus
        if not (booking := member.booking):
            return
        change = SortedList.add if sign > 0 else SortedList.remove
        change(self._gpus_left[booking.id], (booking.left, member.released_at, member.id))
        change(self._release_times[booking.id], member.released_at)
        if member.live:
            change(self._live_bookings, (member.released_at, booking.number, booking.id))
        if member.live and booking.left:
            change(self.showing_room, member.id)
        if not self._release_times[booking.id]:
            del self._gpus_left[booking.id], self._release_times[booking.id]
