"""What is kept for groups and services beyond the GPUs that they hold, and what their waiting pods then ask for."""

import math
import sys
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from gpuledger.model.requests import GroupKey
from tests.queue.before.accounts import Account, Accounts, Tally
from tests.queue.before.bookings import Bookings, add_to
from tests.queue.before.demands import ask_for, shortfall_of
from tests.queue.before.fit import Demand
from tests.queue.before.lanes import Lane
from tests.queue.before.vacancies import Vacancies

PATIENCE_SECONDS = 20
"""Members that have not come by then wait for the first to run. They may be smaller, so it is given its chance."""


class _Promise(NamedTuple):
    """How one group or service is counted, kept so that exactly this can be taken back."""

    booked: Mapping[Accounts, int]
    at_most: int
    accounts: frozenset[Account]


class Promises:
    def __init__(self, limit_of: Callable[[Account], int]) -> None:
        self._limit_of = limit_of
        self.guessing: dict[GroupKey, float] = {}
        """The waiting groups whose demand depends on a limit, and when time alone next changes it."""
        self.bookings = Bookings()
        self.vacancies = Vacancies()
        self.without_gpus: dict[GroupKey, int] = {}
        """Members that the queue never holds, where a group's size counts them."""
        self.booked = Tally()
        self.unsettled = Tally()
        """The most that could be held by the started groups that have not booked all that they will need."""
        self.of_kin: dict[GroupKey, _Promise] = {}

    def booked_by(self, key: GroupKey) -> int:
        return opened.booking.left if (opened := self.bookings.open.get(key)) else 0

    def ends_at(self, key: GroupKey) -> float:
        """When time alone next changes what is kept."""
        opened = self.bookings.open.get(key)
        return min(
            opened.lapses_at if opened else math.inf, self.vacancies.ends_at(key), self.guessing.get(key, math.inf)
        )

    def review(self, key: GroupKey, lanes: Collection[Lane], now: float) -> Collection[Account]:
        """Call it after any change to this group or service. Returns the accounts whose room has changed."""
        self.guessing.pop(key, None)
        self.bookings.review(key, now)
        self.vacancies.review(key, now, has_members=bool(self.bookings.live_members(key)))
        booked, opened = self.vacancies.kept(key), self.bookings.open.get(key)
        for lane in lanes:
            if not lane.need.group:
                gpus = lane.need.gpus
                lane.demand = Demand(gpus, max(gpus - booked.get(lane.need.bookable, 0), 0), gpus)
        members = sorted((lane for lane in lanes if lane.need.group), key=Lane.first)
        at_most = self._plan(key, members, booked, now) if members else opened.booking.at_most if opened else 0
        if opened:
            add_to(booked, opened.accounts, opened.booking.left)
        seats = (*booked, *(lane.need.bookable for lane in members if at_most))
        return self._count(key, _Promise(booked, at_most, frozenset(each for seat in seats for each in seat)))

    def _plan(self, key: GroupKey, lanes: list[Lane], vacant: Mapping[Accounts, int], now: float) -> int:
        """Returns the most that the group could hold, if it has started and may need more than it has booked."""
        roster, opened = self.bookings.roster(key), self.bookings.open.get(key)
        gathering = next((lane for lane in lanes if lane.need.is_gathering), None)
        group = lanes[0].need.group
        assert group
        patient_until = lanes[0].first().created_at + PATIENCE_SECONDS
        is_patient = not roster.live and now < patient_until
        limit = sys.maxsize if is_patient else min(map(self._limit_of, lanes[0].need.enforced))
        lacks = shortfall_of(group, lanes, roster, self.without_gpus.get(key, 0), limit)
        if lacks.is_guess:
            self.guessing[key] = patient_until if is_patient else math.inf
        first = None if roster.live else gathering or lanes[0]
        for lane in lanes:
            ask_for(lane, lacks, roster, opened, vacant.get(lane.need.bookable, 0))
            lane.behind = first if first is not lane else None
        if opened and not (gathering or lacks.unseen_gpus or opened.accounts in lacks.waiting):
            self.bookings.give_up(key)
        is_unsettled = lacks.is_guess or any(lane.members and lane.demand.unbooked for lane in lanes)
        return lacks.at_most if roster.live and is_unsettled else 0

    def _count(self, key: GroupKey, new: _Promise) -> Collection[Account]:
        old = self.of_kin.pop(key, _NONE)
        if new.accounts:
            self.of_kin[key] = new
        if old == new:
            return ()
        for promise, sign in ((old, -1), (new, +1)):
            for seat, gpus in promise.booked.items():
                self.booked.add(seat, sign * gpus)
            if promise.at_most:  # A guarantee is no limit, so no group can be stuck on it.
                self.unsettled.add((each for each in promise.accounts if each.scope != "team"), sign * promise.at_most)
        return old.accounts | new.accounts


_NONE = _Promise({}, 0, frozenset())
