"""The lanes, and the indexes of them that a decision reads."""

from collections.abc import Callable, Collection, Iterable

from gpuledger.model.requests import GroupKey
from gpuledger.queue.counting import Sets
from gpuledger.queue.lanes.extremes import Extremes
from gpuledger.queue.lanes.index import Branch, LaneIndex, by_place
from gpuledger.queue.lanes.lane import Lane, LaneKey
from gpuledger.queue.lanes.places import Place
from gpuledger.queue.lanes.teams import Teams
from gpuledger.queue.quotas.accounts import Account
from gpuledger.queue.quotas.fit import Balance


class Waiting:
    def __init__(self, balance_of: Callable[[Account], Balance]) -> None:
        self.lanes: dict[LaneKey, Lane] = {}
        self.of_owner: Sets[GroupKey, Lane] = Sets()
        """The lanes of each group and service. Only `review_owner` files them, once their demands are known."""
        self._with_room = LaneIndex(balance_of, in_quota=Balance.fits_or_is_all_nodes, in_allowance=Balance.fits)
        # While a request's own allowance is used up, room kept for it in the whole quota would only stand idle.
        self._quota_keepers = LaneIndex(balance_of, in_quota=Balance.could_fit, in_allowance=Balance.fits)
        self._allowance_keepers = LaneIndex(balance_of, in_quota=Balance.could_fit, in_allowance=Balance.could_fit)
        self._indexes = (self._with_room, self._quota_keepers, self._allowance_keepers)
        self._skipped: Sets[Account, Branch] = Sets()
        self.teams, self.extremes = Teams(), Extremes()

    @property
    def has_groups_or_services(self) -> bool:
        return bool(self.of_owner)

    def with_room(self) -> list[Branch]:
        """The pools, and the lines outside them. A team's lanes need no room in its pool to be below these."""
        return self._with_room.root.below()

    def teams_of(self, pool: str) -> list[Account | None]:
        """Those that have a lane with room."""
        top = self._with_room.root.children.get(pool)
        return [each.line.team for each in top.below()] if top else []

    def of_team(self, pool: str, team: Account) -> list[Branch]:
        top = self._with_room.root.children.get(pool)
        return top.children[team].below() if top and team in top.children else []

    def keepers_for(self, account: Account) -> Collection[Branch]:
        """Where they pass, these could start in the end if this account's freed GPUs were kept for them."""
        return (self._quota_keepers if account.scope == "total" else self._allowance_keepers).branches.get(account, ())

    def add(self, place: Place, key: LaneKey) -> Lane:
        if (lane := self.lanes.get(key)) is None:
            lane = self.lanes[key] = Lane(key)
            self.extremes.count(key.want, +1)
            if key.owner:
                self.of_owner.count(key.owner, lane, +1)
        lane.places.add(place)
        self.teams.stale.add(key.line.team)
        if lane.first() is place and not key.owner:
            self._file(lane)
        return lane

    def remove(self, place: Place, lane: Lane) -> None:
        was_first = lane.first() == place
        lane.places.remove(place)
        self.teams.stale.add(lane.key.line.team)
        if was_first:
            (self._file if lane.places and not lane.key.owner else self._drop)(lane)
        if not lane.places:
            del self.lanes[lane.key]
            self.extremes.count(lane.key.want, -1)
            if lane.key.owner:
                self.of_owner.count(lane.key.owner, lane, -1)

    def skip(self, lane: Lane, account: Account) -> None:
        """Leaves out the lane and its like, from which this account's room is kept, until that could have changed."""
        self._skipped.count(account, self._with_room.close(lane, account), +1)

    def bring_back(self, accounts: Iterable[Account] | None = None) -> None:
        for account in list(self._skipped) if accounts is None else accounts:
            for branch in self._skipped.pop(account, ()):
                self._with_room.open(branch)

    def review(self, account: Account) -> None:
        """Call it whenever the account's balance changes."""
        if account.scope == "team":
            self.teams.stale.add(account)
        for index in self._indexes:
            for turned in index.review(account) if account in index.branches else ():
                if index is self._with_room:
                    self.teams.stale.add(turned.line.team)
                elif not turned.passes:
                    for former_keeper in by_place([turned]):
                        self.bring_back(former_keeper.key.enforced)
        if account in self._skipped:
            self.bring_back([account])

    def review_quotas(self, names: Collection[str]) -> None:
        self.teams.forget()
        for account in {account for index in self._indexes for account in index.branches if account.quota in names}:
            self.review(account)

    def review_owner(self, owner: GroupKey) -> None:
        for lane in sorted(self.of_owner[owner], key=lambda lane: lane.key.choice):
            self.teams.stale.add(lane.key.line.team)
            (self._drop if lane.behind or lane.key.is_gathering or lane.is_dormant else self._file)(lane)

    def _file(self, lane: Lane) -> None:
        key = lane.key
        self._with_room.file(lane, [stop for stop in key.path if stop.account not in key.shared])
        # Any other request fits wherever a later one would, so none can pass it.
        if key.gpus > 1 or key.group or key.hardware or any(stop.crossed for stop in key.path):
            path = [stop for stop in key.path if stop.account not in key.pools]  # A pool has turns instead.
            self._quota_keepers.file(lane, path)
            if path and path[-1].account.scope != "total":
                self._allowance_keepers.file(lane, path)
        self.bring_back(key.enforced)

    def _drop(self, lane: Lane) -> None:
        for index in self._indexes:
            index.drop(lane)
        self.bring_back(lane.key.enforced)
