"""Keeps freed GPUs for a large request, so that smaller ones cannot pass it for ever."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from tests.queue.before.accounts import Account, Accounts, Line
from tests.queue.before.fit import Demand, after, could_fit, fits
from tests.queue.before.index import Branch, Shape
from tests.queue.before.lanes import Lane
from tests.queue.before.order import Place
from tests.queue.before.state import QueueState


class Candidate(NamedTuple):
    place: Place
    """Within its line."""
    lane: Lane


class Reservations:
    """For one moment. Make a new one after any change to the state."""

    def __init__(self, state: QueueState, *, ahead: float = 0) -> None:
        """With `ahead`, requests are taken to have waited that many seconds more."""
        self.state = state
        self._old_enough = state.now + ahead - state.reserve_after
        self._keepers: dict[Account, list[Branch]] = {}
        self._bounds: dict[tuple[Account, Demand, Line], tuple[Place | None, Place | None]] = {}
        self._in_demand: dict[str, dict[Account, int]] = {}

    def place_in_line(self, lane: Lane) -> Place:
        if not lane.need.line.fair:
            return lane.first()
        user = Account(lane.need.line.fair, "user", self.state.entries[lane.first().id].request.user)
        return lane.first().with_share(self.state.memory.share(user, self.state.now))

    def first_free(self, branches: Iterable[Branch], last: Place | None = None) -> Candidate | None:
        """Of these branches of one line, the first lane no later than `last` that needs no GPUs kept for another."""
        best = None
        for branch in branches:
            if not branch.shape.line.fair:
                found = self._first_below(branch, last)
            else:
                candidates = sorted(Candidate(self.place_in_line(lane), lane) for lane in branch.passing_lanes())
                in_time = (each for each in candidates if not last or each.place <= last)
                found = next((each for each in in_time if not self.kept_from(each.lane, branch.shape.demand)), None)
            if found:
                best, last = found, found.place
        return best

    def kept_from(self, lane: Lane, demand: Demand) -> dict[Account, Place]:
        """The accounts whose free GPUs are kept for a request ahead of this lane, with that request."""
        kept = {}
        for account in lane.need.enforced if demand.yields else ():
            other, fellow = self._bounds_in(account, demand, lane.need.line)
            if other and other < lane.first():
                kept[account] = other
            elif fellow and fellow < self.place_in_line(lane):
                kept[account] = fellow
        return kept

    def keeper_in(self, account: Account) -> Place | None:
        """The first request for which this account's free GPUs are kept."""
        return self._bounds_in(account, Demand(1, 1, 1), Line())[0]

    def claim_of(self, branch: Branch, account: Account, *, among_fellows: bool) -> Place | None:
        """The first claim of these lanes."""
        if branch.shape.demand.completes_group:  # The GPUs of its fellows stand idle for as long as it waits.
            return branch.first().before_all()
        if not (among_fellows and branch.shape.line.fair):
            return self.claim_at(branch.first(), account)
        claims = (self.claim_at(self.place_in_line(lane), account) for lane in branch.passing_lanes())
        return min(filter(None, claims), default=None)

    def claim_at(self, place: Place, account: Account) -> Place | None:
        """The place from which on a large request keeps GPUs that it lacks: its own, once it has waited enough."""
        if place.created_at <= self._old_enough or place.is_bumped:
            return place
        return place.after_its_priority() if self.state.rules.order_in(account) != "FirstCome" else None

    def fits_beside_guarantees(self, team: Account, demand: Demand) -> bool:
        """If not, GPUs kept for it would stand idle for as long as those teams have work."""
        rooms = [self.state.room(account) for account in self.state.rules.pools[team.quota].shared]
        if not all(could_fit(demand, room) for room in rooms):
            return False
        if demand.whole <= self.state.rules.gpus_allowed(team):
            return True
        return team not in self.barred and demand.whole <= rooms[0].limit - sum(self.in_demand(team.quota).values())

    def in_demand(self, pool: str) -> dict[Account, int]:
        """How much of each team's guarantee is taken up by pods that are small enough to fit within it."""
        if pool not in self._in_demand:
            state = self.state
            branch = state.waiting.fitting.root.children.get(pool)
            smallest = {
                line.shape.line.team: min(each.shape.demand.whole for each in line.passing_children())
                for line in (branch.passing_children() if branch else ())
            }
            self._in_demand[pool] = {}
            for member in state.rules.pools[pool].members:
                team, guarantee = Account(pool, "team", member), state.rules.guarantees[member]
                waiting = (
                    state.waiting_sizes.up_to(team, guarantee) if smallest.get(team, guarantee + 1) <= guarantee else 0
                )
                self._in_demand[pool][team] = min(guarantee, state.holders.sizes.up_to(team, guarantee) + waiting)
        return self._in_demand[pool]

    @cached_property
    def barred(self) -> set[Account | None]:
        """Teams that borrow nothing more, since a pod of theirs could not be evicted."""
        entries = filter(None, map(self.state.entries.get, self.state.evidence.refused_until))
        return {entry.line.team for entry in entries if entry.holding}

    def _first_below(self, branch: Branch, last: Place | None) -> Candidate | None:
        if last and branch.first() > last:
            return None
        if branch.account or branch.shape.line.team:
            last = self._last_to_pass_keepers(branch, last)
        best = None
        for place, below in branch.fronts:
            if last and place > last:
                break
            if isinstance(below, Lane):
                return Candidate(place, below)
            if found := self._first_below(below, last):
                best, last = found, found.place
        return best

    def _last_to_pass_keepers(self, branch: Branch, last: Place | None) -> Place | None:
        line, demand = branch.shape.line, branch.shape.demand
        # The accounts that a pool shares have no branches, so they are looked at on the way in.
        accounts = (branch.account,) if branch.account else self._shared_in(line)
        for account in accounts if demand.yields else ():
            for bound in self._bounds_in(account, demand, line):
                last = bound if bound and not (last and last < bound) else last
        return last

    def _shared_in(self, line: Line) -> Accounts:
        return self.state.rules.pools[line.team.quota].shared if line.team else ()

    def _bounds_in(self, account: Account, demand: Demand, line: Line) -> tuple[Place | None, Place | None]:
        """The first keeper of another line, and that of this line, whose places do not compare under FairShare."""
        if not (keepers := self._keepers_in(account)):
            return None, None
        if (bounds := self._bounds.get(key := (account, demand, line))) is None:
            room = after(demand, self.state.room(account))
            if line.team and account in self._shared_in(line):  # There the pool's teams take turns instead.
                keepers = [branch for branch in keepers if branch.shape.line.pool != line.pool]
            first: list[Place | None] = [None, None]
            for branch in keepers:
                among_fellows = bool(line.fair) and branch.shape.line == line
                if not fits(branch.shape.demand, room) and (
                    claim := self.claim_of(branch, account, among_fellows=among_fellows)
                ):
                    first[among_fellows] = min(claim, first[among_fellows] or claim)
            bounds = self._bounds[key] = first[False], first[True]
        return bounds

    def _keepers_in(self, account: Account) -> list[Branch]:
        waiting = self.state.waiting
        index = waiting.may_reserve_quota if account.scope == "total" else waiting.may_reserve_allowance
        if not (branches := index.branches.get(account)):
            return []
        if account not in self._keepers:
            room = self.state.room(account)
            # Under crossed quotas it also keeps the room that it has, or that would be gone when the other has some.
            lacking = [b for b in branches if b.fronts and (b.shape.crossed or not fits(b.shape.demand, room))]
            self._keepers[account] = [b for b in lacking if b.passes_from_the_top() and self._can_ever_start(b.shape)]
        return self._keepers[account]

    def _can_ever_start(self, shape: Shape) -> bool:
        return not shape.line.team or self.fits_beside_guarantees(shape.line.team, shape.demand)
