"""GPUs kept for the members of a group that have yet to come.

A booking is worked out from the charges on the released members alone, so a new leader finds the same one.
"""

from collections.abc import Iterable
from typing import NamedTuple

from gpuledger.model.charge import Booking
from gpuledger.queue.accounts import Accounts
from gpuledger.queue.lanes import GroupKey

LAPSE_SECONDS = 600


class Member(NamedTuple):
    live: bool
    released_at: float
    booking: Booking | None
    accounts: Accounts


class OpenBooking(NamedTuple):
    id: str
    left: int
    accounts: Accounts
    lapses_at: float


class Bookings:
    def __init__(self) -> None:
        self._members: dict[GroupKey, dict[str, Member]] = {}
        self._live: dict[GroupKey, int] = {}
        self.unspent: dict[GroupKey, OpenBooking] = {}
        """Lapsed ones too: see `open`."""
        self.outdated: dict[GroupKey, list[str]] = {}
        """Members whose charge still shows GPUs left of a spent booking. Deleting the later ones would reopen it."""

    def live_members(self, group: GroupKey) -> int:
        return self._live.get(group, 0)

    def open(self, group: GroupKey, now: float) -> OpenBooking | None:
        booking = self.unspent.get(group)
        return booking if booking and now < booking.lapses_at else None

    def members(self, group: GroupKey) -> Iterable[str]:
        return self._members[group].keys()

    def add(self, group: GroupKey, uid: str, member: Member) -> None:
        self._members.setdefault(group, {})[uid] = member
        self._derive(group)

    def remove(self, group: GroupKey, uid: str) -> None:
        del self._members[group][uid]
        self._derive(group)

    def _derive(self, group: GroupKey) -> None:
        members = self._members[group].values()
        self._live[group] = sum(member.live for member in members)
        self.unspent.pop(group, None)
        self.outdated.pop(group, None)
        if (booking := _latest_booking(members)) and booking.left:
            self.unspent[group] = booking
        elif booking and (
            outdated := [uid for uid, each in self._members[group].items() if _shows_room(each, booking)]
        ):
            self.outdated[group] = outdated
        if not members:
            del self._members[group], self._live[group]


def _shows_room(member: Member, booking: OpenBooking) -> bool:
    return member.live and member.booking is not None and member.booking.id == booking.id and member.booking.left > 0


def _latest_booking(members: Iterable[Member]) -> OpenBooking | None:
    """A booking whose members have all ended is over: they hold nothing that others could deadlock on."""
    booked = [(member.booking, member) for member in members if member.booking]
    live = [(member.released_at, booking.id) for booking, member in booked if member.live]
    if not live:
        return None
    _, latest = max(live)
    sharers = [(booking.left, member) for booking, member in booked if booking.id == latest]
    left, last = min(sharers, key=lambda sharer: (sharer[0], sharer[1].released_at))
    return OpenBooking(latest, left, last.accounts, max(member.released_at for _, member in sharers) + LAPSE_SECONDS)
