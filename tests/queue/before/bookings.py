"""GPUs kept for the members of a group that have yet to come.

A booking is worked out from the charges on the released members alone, so a new leader finds the same one.
"""

from bisect import bisect_left, insort
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gpuledger.model.charge import Booking
from gpuledger.model.requests import GroupKey
from tests.queue.before.accounts import Accounts

LAPSE_SECONDS = 600


class Member(NamedTuple):
    id: str
    live: bool
    """It holds its GPUs, and is not on its way out."""
    succeeded: bool
    gpus: int
    released_at: float
    booking: Booking | None
    accounts: Accounts


class OpenBooking(NamedTuple):
    booking: Booking
    accounts: Accounts
    lapses_at: float


@dataclass
class _Sharers:
    """The members that were released under one booking. The lists are sorted, so that no change walks them."""

    by_gpus_left: list[tuple[int, float, str]] = field(default_factory=list)
    release_times: list[float] = field(default_factory=list)


class Roster:
    """The released members of one group."""

    def __init__(self) -> None:
        self.members: dict[str, Member] = {}
        self.live = self.succeeded = self.succeeded_gpus = 0
        self.live_gpus: dict[Accounts, int] = {}
        self.sizes: dict[int, int] = {}
        """How many members have each number of GPUs."""
        self.showing_room: list[str] = []
        """The live members whose charge has GPUs left."""
        self._live_bookings: list[tuple[float, int, str]] = []
        self._sharers: dict[str, _Sharers] = {}

    def count(self, member: Member, sign: int) -> None:
        add_to(self.sizes, member.gpus, sign)
        if member.live:
            self.live += sign
            add_to(self.live_gpus, member.accounts, sign * member.gpus)
        elif member.succeeded:
            self.succeeded += sign
            self.succeeded_gpus += sign * member.gpus
        if not (booking := member.booking):
            return
        change = insort if sign > 0 else remove_sorted
        sharers = self._sharers.setdefault(booking.id, _Sharers())
        change(sharers.by_gpus_left, (booking.left, member.released_at, member.id))
        change(sharers.release_times, member.released_at)
        if member.live:
            change(self._live_bookings, (member.released_at, booking.number, booking.id))
        if member.live and booking.left:
            change(self.showing_room, member.id)
        if not sharers.release_times:
            del self._sharers[booking.id]

    def latest_booking(self) -> OpenBooking | None:
        """As its last member left it. A booking whose members have all ended is over."""
        if not self._live_bookings:
            return None
        sharers = self._sharers[self._live_bookings[-1][-1]]
        last = self.members[sharers.by_gpus_left[0][-1]]
        return last.booking and OpenBooking(last.booking, last.accounts, sharers.release_times[-1] + LAPSE_SECONDS)


_NOBODY = Roster()


class Bookings:
    def __init__(self) -> None:
        self._groups: dict[GroupKey, Roster] = {}
        self.open: dict[GroupKey, OpenBooking] = {}
        self.lapsed: dict[GroupKey, OpenBooking] = {}
        self.outdated: dict[GroupKey, list[str]] = {}
        """Members whose charge still shows GPUs left of a spent booking. Deleting the later ones would reopen it."""

    def roster(self, key: GroupKey) -> Roster:
        return self._groups.get(key, _NOBODY)

    def live_members(self, key: GroupKey) -> int:
        return self.roster(key).live

    def members(self, key: GroupKey) -> Iterable[str]:
        return self.roster(key).members

    def add(self, key: GroupKey, member: Member) -> None:
        if key not in self._groups:
            self._groups[key] = Roster()
        self._groups[key].members[member.id] = member
        self._groups[key].count(member, +1)

    def remove(self, key: GroupKey, member_id: str) -> None:
        group = self._groups[key]
        group.count(group.members.pop(member_id), -1)
        if not group.members:
            del self._groups[key]

    def review(self, key: GroupKey, now: float) -> None:
        """Brings `open`, `lapsed` and `outdated` up to date, after a change to the members or a lapse."""
        self.open.pop(key, None)
        self.lapsed.pop(key, None)
        self.outdated.pop(key, None)
        if latest := self.roster(key).latest_booking():
            if latest.booking.left:
                (self.open if now < latest.lapses_at else self.lapsed)[key] = latest
            else:
                self.give_up(key)

    def give_up(self, key: GroupKey) -> None:
        """Has the members' charges rewritten, which ends the booking."""
        if showing_room := self.roster(key).showing_room:
            self.outdated[key] = showing_room


def remove_sorted(items: list[Any], item: Any) -> None:
    del items[bisect_left(items, item)]


def add_to(sums: dict[Any, int], key: Any, amount: int) -> None:
    """A sum of 0 is dropped, since keys come and go."""
    if total := sums.get(key, 0) + amount:
        sums[key] = total
    else:
        sums.pop(key, None)
