"""What is set apart for groups and services beyond the GPUs that they use, and what their waiting pods then ask for."""

import math
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuledger.model.requests import GroupKey
from gpuledger.queue.counting import Tally
from gpuledger.queue.groups.bookings import OpenBooking, Roster
from gpuledger.queue.groups.demands import ask_for, shortfall_of, wants_of
from gpuledger.queue.groups.vacancies import Vacancies
from gpuledger.queue.lanes.lane import Lane
from gpuledger.queue.lanes.places import Place
from gpuledger.queue.quotas.accounts import Account, Accounts
from gpuledger.queue.quotas.fit import Demand
from gpuledger.queue.quotas.tree import QuotaTree

PATIENCE_SECONDS = 20
"""Members that have not come by then wait for the first to run. They may be smaller, so it is given its chance."""


class Hold(NamedTuple):
    """What one owner has in the accounts, kept so that exactly this can be taken back."""

    booked: Mapping[Accounts, int] = {}
    at_most: int = 0
    """All that it could come to use, if it has started and may need more than it has booked."""
    accounts: frozenset[Account] = frozenset()


@dataclass(slots=True)
class Owner:
    """A group or a service."""

    roster: Roster = field(default_factory=Roster)
    vacancies: Vacancies = field(default_factory=Vacancies)
    without_gpus: int = 0
    """Members that the queue never holds, where a group's size counts them."""
    open: OpenBooking | None = None
    hold: Hold = field(default_factory=Hold)

    @property
    def booked(self) -> int:
        return self.open.booking.left if self.open else 0


class Holds(dict[GroupKey, Owner]):
    """Call `review` after any change to an owner."""

    def __init__(self, tree: QuotaTree) -> None:
        self._tree = tree
        self.booked: Tally[Account] = Tally()
        self.unsettled: Tally[Account] = Tally()
        self.due: dict[GroupKey, float] = {}
        """The owners that time alone will change, and when."""
        self.guessing: set[GroupKey] = set()
        """The waiting groups whose demand depends on a limit."""
        self.lapsed: dict[GroupKey, OpenBooking] = {}
        self.outdated: dict[GroupKey, Roster] = {}
        """Groups whose members' charges show GPUs left of a booking that is over. Deleting some would reopen it."""

    def __missing__(self, key: GroupKey) -> Owner:
        return self.setdefault(key, Owner())

    def review(self, key: GroupKey, lanes: Collection[Lane], now: float) -> Collection[Account]:
        """Sets the demands of the owner's lanes, and returns the accounts whose balance has changed."""
        owner = self[key]
        self.guessing.discard(key)
        for known in (self.due, self.lapsed, self.outdated):
            known.pop(key, None)
        self._review_booking(key, now)
        owner.vacancies.review(now, has_members=bool(owner.roster.live))
        for vacancy in owner.vacancies.values():
            self._review_at(key, vacancy.ends_at)
        booked, members = owner.vacancies.kept(), sorted((lane for lane in lanes if lane.key.group), key=_in_order)
        at_most = owner.open.booking.at_most if owner.open else 0
        models = _models_for(members, owner.roster.site.model)
        for lane in members:
            lane.is_dormant = not any(map(lane.key.stands_for, models))
        for model in models:  # All its members get the same.
            if on_model := [lane for lane in members if lane.key.stands_for(model)]:
                at_most = self._plan(key, on_model, booked, now)
        members = [lane for lane in members if not lane.is_dormant]
        for lane in (lane for lane in lanes if not lane.key.group):  # A service's pods, or a group's optional ones.
            demand = Demand(lane.key.gpus, max(lane.key.gpus - booked[lane.key.bookable], 0), lane.key.gpus)
            lane.ask(demand, wants_of(lane, {lane.key.want: 1}, owner.roster))
            lane.behind = members[0].deciding if members and not owner.roster.live else None
        if owner.open:
            booked.add([owner.open.accounts], owner.booked)
        bookable = (*booked, *(lane.key.bookable for lane in members if at_most))
        changed = self._count(owner, Hold(booked, at_most, frozenset().union(*bookable)))
        if not (owner.roster.members or owner.vacancies or owner.without_gpus or owner.hold.accounts):
            del self[key]
        return changed

    def _review_booking(self, key: GroupKey, now: float) -> None:
        owner = self[key]
        latest, owner.open = owner.roster.latest_booking(), None
        if latest and not latest.booking.left:
            self._give_up_booking(key)
        elif latest and now < latest.lapses_at:
            owner.open = latest
            self._review_at(key, latest.lapses_at)
        elif latest:
            self.lapsed[key] = latest

    def _plan(self, key: GroupKey, lanes: list[Lane], vacant: Mapping[Accounts, int], now: float) -> int:
        """Returns the `at_most` of the group's hold."""
        owner, group = self[key], lanes[0].key.group
        assert group
        roster, gathering = owner.roster, next((lane for lane in lanes if lane.key.is_gathering), None)
        patient_until = lanes[0].first().created_at + PATIENCE_SECONDS
        is_patient = not roster.live and now < patient_until
        limit = sys.maxsize if is_patient else min(map(self._tree.limit, lanes[0].key.enforced))
        lacks = shortfall_of(group, lanes, roster, owner.without_gpus, limit)
        if lacks.is_guess:
            self.guessing.add(key)
            self._review_at(key, patient_until if is_patient else math.inf)
        first = None if roster.live else gathering or lanes[0]
        for lane in lanes:
            ask_for(lane, lanes, lacks, roster, owner.open, vacant[lane.key.bookable])
            lane.behind = first if first is not lane else None
        if owner.open and not (gathering or lacks.unseen_gpus or owner.open.accounts in lacks.waiting):
            self._give_up_booking(key)
        is_unsettled = lacks.is_guess or any(lane.members and lane.demand.unbooked for lane in lanes)
        return lacks.at_most if roster.live and is_unsettled else 0

    def _give_up_booking(self, key: GroupKey) -> None:
        if self[key].roster.showing_room:
            self.outdated[key] = self[key].roster

    def _review_at(self, key: GroupKey, at: float) -> None:
        if at < self.due.get(key, math.inf):
            self.due[key] = at

    def _count(self, owner: Owner, new: Hold) -> Collection[Account]:
        old, owner.hold = owner.hold, new
        for hold, sign in ((old, -1), (new, +1)):
            for accounts, gpus in hold.booked.items():
                self.booked.add(accounts, sign * gpus)
            # A guarantee is no limit, so no group can be stuck on it.
            self.unsettled.add((each for each in hold.accounts if each.scope != "team"), sign * hold.at_most)
        return () if old == new else old.accounts | new.accounts


def _in_order(lane: Lane) -> tuple[Place, int]:
    return lane.first(), lane.key.choice


def _models_for(members: list[Lane], started_on: str | None) -> list[str | None]:
    """Those that all its members could have, or else those of the first."""
    if started_on or not members:
        return [started_on]
    choices = members[0].key.choices
    return [model for model in choices if all(model in lane.key.choices for lane in members)] or list(choices)
