"""Who waits: the lanes, and the indexes that a decision reads."""

from bisect import bisect_left, insort
from collections.abc import Callable, Collection

from gpuledger.model.requests import GroupKey, Request
from tests.queue.before.accounts import Account, Room
from tests.queue.before.fit import could_fit, fits
from tests.queue.before.index import Branch, LaneIndex
from tests.queue.before.lanes import Lane, Need
from tests.queue.before.order import Place, place_of
from tests.queue.before.rules import Rules

_NO_QUOTA = ""
_FEW_QUOTAS = 16
"""With more, a walk from the top is quicker, since it stops at the first lane that can start."""


class Waiting:
    def __init__(self, rules: Rules, room_of: Callable[[Account], Room]) -> None:
        self._rules = rules
        self._room_of = room_of
        self.lanes: dict[Need, Lane] = {}
        self.of_kin: dict[GroupKey, set[Lane]] = {}
        """The lanes of each group and service. They are filed only by `review_kin`, once their demands are known."""
        self.fitting = LaneIndex(room_of, in_quota=fits, in_allowance=fits)
        """In a pool, lanes that lack nothing but their turn and room in the pool itself."""
        self.may_reserve_quota = LaneIndex(room_of, in_quota=could_fit, in_allowance=fits)
        """While a request's own allowance is used up, GPUs kept for it in the whole quota would only stand idle."""
        self.may_reserve_allowance = LaneIndex(room_of, in_quota=could_fit, in_allowance=could_fit)
        self._indexes = (self.fitting, self.may_reserve_quota, self.may_reserve_allowance)
        self._changed: set[str] = set()
        """The quotas in which anything has changed since a look that found no request able to start."""
        self._taking_turns = self._in_several_quotas = 0
        """Numbers of lanes."""

    @property
    def is_settled(self) -> bool:
        """Turns shift as past use fades, so where there are any, time alone can let a request start."""
        return not (self._changed or self._taking_turns)

    def fitting_in_changed_quotas(self) -> list[Branch] | None:
        """In order. None if all lanes need a look, as where a change in one quota can bear on another."""
        changed = self._changed
        if self._taking_turns or self._in_several_quotas or len(changed) > _FEW_QUOTAS or _NO_QUOTA in changed:
            return None
        branches = self.fitting.branches
        found = [branch for quota in changed for branch in branches.get(Account(quota), ()) if branch.listed_at]
        found.sort(key=Branch.first)
        return found

    def ahead_of_all_large_ones(self, branch: Branch) -> Lane | None:
        """The first lane of a quota's branch, if it is plain at a glance that no GPUs are kept from it."""
        place, first = branch.fronts[0]
        if self.of_kin or not (branch.account and isinstance(first, Lane)):
            return None
        for large in self.may_reserve_quota.branches.get(branch.account, ()):
            if large.fronts and large.fronts[0][0] < place:
                return None
        return first

    def note_that_none_can_start(self) -> None:
        self._changed.clear()

    def look_at_all_again(self) -> None:
        self._changed.update(account.quota for account in self.fitting.branches)

    def add(self, place: Place, need: Need) -> Lane:
        if (lane := self.lanes.get(need)) is None:
            crossed = self._rules.are_crossed(need.enforced, need.line)
            lane = self.lanes[need] = Lane(need, self._rules.path_of(need.enforced), crossed=crossed)
            self._count(lane, +1)
            if need.kin:
                self.of_kin.setdefault(need.kin, set()).add(lane)
        insort(lane.places, place)
        if lane.places[0] is place and not need.kin:
            self._file(lane)
        return lane

    def remove(self, request: Request, lane: Lane) -> None:
        position = 0 if lane.places[0].id == request.id else bisect_left(lane.places, place_of(request))
        del lane.places[position]
        if not lane.places:
            self._close(lane)
        elif position == 0:
            (self._drop if lane.need.kin else self._file)(lane)

    def review_account(self, account: Account) -> None:
        room = None
        for index in self._indexes:
            if account in index.branches:
                self._changed.add(account.quota)
                index.review(account, room := room or self._room_of(account))

    def review_use(self, account: Account) -> None:
        """Where only the use has changed. For a request in no group, `could_fit` does not depend on that."""
        if self.of_kin or account.scope != "total":
            self.review_account(account)
        elif account in self.fitting.branches:
            self._changed.add(account.quota)
            self.fitting.review(account, self._room_of(account))

    def review_quotas(self, names: Collection[str]) -> None:
        for account in {account for index in self._indexes for account in index.branches if account.quota in names}:
            self.review_account(account)

    def review_kin(self, key: GroupKey) -> None:
        for lane in self.of_kin.get(key, ()):
            (self._drop if lane.behind or lane.need.is_gathering else self._file)(lane)

    def _count(self, lane: Lane, sign: int) -> None:
        self._taking_turns += sign * any(lane.need.line)
        self._in_several_quotas += sign * (len(lane.quotas) > 1)

    def _file(self, lane: Lane) -> None:
        demand, need = lane.demand, lane.need
        self._changed |= lane.quotas or {_NO_QUOTA}
        self.fitting.file(lane, demand, lane.path_to_fit)
        if need.gpus > 1 or need.group:  # No request is smaller than a single GPU, so none can pass that.
            path = lane.path_to_reserve
            self.may_reserve_quota.file(lane, demand, path)
            if path and path[-1].scope != "total":
                self.may_reserve_allowance.file(lane, demand, path)

    def _drop(self, lane: Lane) -> None:
        self._changed |= lane.quotas
        for index in self._indexes:
            index.drop(lane)

    def _close(self, lane: Lane) -> None:
        self._drop(lane)
        del self.lanes[lane.need]
        self._count(lane, -1)
        if not self.lanes:
            self._changed.clear()
        if key := lane.need.kin:
            self.of_kin[key].remove(lane)
            if not self.of_kin[key]:
                del self.of_kin[key]
