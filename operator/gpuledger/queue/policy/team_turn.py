"""Which of one team's requests takes each kind of turn in its pool."""

from typing import NamedTuple

from gpuledger.queue.lanes.index import Branch
from gpuledger.queue.lanes.lane import Lane
from gpuledger.queue.lanes.places import Place
from gpuledger.queue.policy.borrowing import (
    barred_teams,
    could_fit_pool,
    fits_beside_guarantees,
    fits_pool,
    lacking_pool,
)
from gpuledger.queue.policy.keeping import first_keepers, in_line_order, kept_from, lacks_anything
from gpuledger.queue.policy.nodes import outlook_of, outlooks_of
from gpuledger.queue.policy.order import place_in_line
from gpuledger.queue.policy.passing import held_back
from gpuledger.queue.quotas.accounts import Account
from gpuledger.queue.snapshot import Snapshot


class Turn(NamedTuple):
    team: Account
    place: Place
    lane: Lane | None = None
    """None if the request at `place` cannot start yet."""
    kept_in: Account | None = None
    """Then, the pool or department whose free GPUs are kept for it."""
    claim: Account | None = None
    """The guarantee that it is within."""


def is_barred(snapshot: Snapshot, team: Account, lane: Lane) -> bool:
    return team in barred_teams(snapshot) and not snapshot.balance(team).fits(lane.demand)


def has_room(snapshot: Snapshot, lane: Lane) -> bool:
    """By count and on nodes. A lane is among its team's also while a quota that is all its nodes is full."""
    return not (lacks_anything(snapshot, lane) or held_back(snapshot, lane))


class Team:
    def __init__(self, snapshot: Snapshot, account: Account) -> None:
        self._snapshot, self.account, self.branches = snapshot, account, snapshot.branches_of(account)

    def booked_turn(self) -> Turn | None:
        return self._first([each for each in self.branches if each.demand.jumps_the_line and self._fits(each)])

    def guaranteed_turn(self, claim: Account) -> Turn | None:
        if not ((branches := self.within(claim)) and (first := self._first(branches)) and first.lane):
            return None
        if (keeper := self.keeper_of(claim)) and keeper.place < first.place:
            return keeper._replace(claim=claim)
        if fits_pool(self._snapshot, self.account, first.lane.demand):
            return first._replace(claim=claim)
        return Turn(self.account, first.place, None, self._lacking_pool(first.lane), claim)

    def incomplete_turn(self) -> Turn | None:
        return self._keeper([each for each in self.branches if each.demand.completes_group])

    def borrowing_turn(self) -> Turn | None:
        if self.account in barred_teams(self._snapshot):
            return None
        first, keeper = self._first(list(filter(self._fits, self.branches))), self._keeper(self.branches)
        return keeper if keeper and not (first and first.place <= keeper.place) else first

    def within(self, claim: Account) -> list[Branch]:
        snapshot, guarantee = self._snapshot, self._snapshot.balance(claim)
        if guarantee.used >= guarantee.limit or (claim != self.account and self.account in barred_teams(snapshot)):
            return []
        fitting = (each for each in self.branches if guarantee.fits(each.demand))
        return [each for each in fitting if could_fit_pool(snapshot, self.account, each.demand)]

    def keeper_of(self, claim: Account) -> Turn | None:
        """A large pod that the guarantee could hold alone must not be starved by its own team's small ones."""
        guarantee = self._snapshot.balance(claim)
        lacking = (each for each in self.branches if not guarantee.fits(each.demand))
        return self._keeper([each for each in lacking if each.demand.whole <= guarantee.limit])

    def _fits(self, branch: Branch) -> bool:
        return fits_pool(self._snapshot, self.account, branch.demand)

    def _lacking_pool(self, lane: Lane) -> Account | None:
        return lacking_pool(self._snapshot, self.account, lane.demand, outlook_of(self._snapshot, lane))

    def _first(self, branches: list[Branch]) -> Turn | None:
        """The first of these from which no room is kept, and that lacks nothing, or lacks room by count."""
        snapshot = self._snapshot
        for lane in in_line_order(snapshot, branches):
            if kept_from(snapshot, lane):
                continue
            if self._lacking_pool(lane) or has_room(snapshot, lane):
                return Turn(self.account, place_in_line(snapshot, lane), lane)
        return None

    def _keeper(self, branches: list[Branch]) -> Turn | None:
        """The first of these that lacks room in a pool, and may have it kept."""
        snapshot, turns = self._snapshot, list[Turn]()
        for branch in branches:
            for outlook in outlooks_of(snapshot, branch.demand):
                pool = lacking_pool(snapshot, self.account, branch.demand, outlook)
                if pool and fits_beside_guarantees(snapshot, self.account, branch.demand):
                    keepers = first_keepers(snapshot, branch, outlook, self.account)
                    turns += (Turn(self.account, each.place, None, pool) for each in keepers)
        return min(turns, key=lambda turn: turn.place, default=None)
