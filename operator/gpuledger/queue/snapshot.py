"""The state at one moment, with what-if changes laid over it. Every rule reads this, and none can change the state."""

import math
from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, TypeVar, TypeVarTuple

from gpuledger.model.quotas.saved import Promise
from gpuledger.model.requests import Request
from gpuledger.queue.counting import Tally
from gpuledger.queue.lanes.index import Branch
from gpuledger.queue.lanes.lane import Entry, Lane
from gpuledger.queue.nodes.room import Room
from gpuledger.queue.quotas.accounts import Account, Accounts
from gpuledger.queue.quotas.fit import Balance
from gpuledger.queue.state.state import State

OVERDUE_SECONDS = 60
"""A pod that outstays its grace by this long hangs, and its GPUs are no longer counted on."""
Arguments = TypeVarTuple("Arguments")
Answer = TypeVar("Answer")


class Snapshot:
    """Take a new one after any change to the state."""

    def __init__(self, state: State, *, ahead: float = 0, actual: "Snapshot | None" = None) -> None:
        """With `ahead`, requests are taken to have waited that many seconds more."""
        self.state, self.tree, self.now, self.ahead = state, state.tree, state.now, ahead
        self._actual = actual
        self._added: Tally[Account] = Tally()
        self.room = Room(state.fleet.now)
        self.answers: dict[Hashable, Any] = actual.answers if actual else {}

    @property
    def actual(self) -> "Snapshot":
        """Without the what-if changes."""
        return self._actual or self

    def what_if(self) -> "Snapshot":
        """A copy to try releases and evictions on. They change balances, shares and room, not who waits or keeps."""
        copy = Snapshot(self.state, ahead=self.ahead, actual=self.actual)
        copy._added, copy.room = Tally(self._added), self.room.copy()
        return copy

    def release(self, lane: Lane) -> None:
        """Its first request, and with that the rest of its group."""
        self._added.add(lane.key.accounts, lane.demand.unbooked)

    def free(self, accounts: Accounts, gpus: int) -> None:
        self._added.add(accounts, -gpus)

    def evict(self, holder: Entry, sign: int = +1) -> None:
        """With -1, it is put back."""
        self.free(holder.accounts, sign * holder.request.gpus)
        if load := self.state.fleet.loads.get(holder.request.id):
            self.room.add(load.node, load.takes, sign)

    def balance(self, account: Account, team: Account | None = None) -> Balance:
        """For a `team`, what the others in a pool do not lend counts as booked."""
        balance = self.state.balance(account)
        balance.used += self._added.get(account, 0)
        is_partly_unlent = team and account.scope == "total" and account.quota in self.tree.unlent
        if team and is_partly_unlent and (unlent := self.unlent_in(account.quota, team)):
            balance.booked += unlent + balance.limit - self.tree.size(account.quota)
        return balance

    def balances(self, lane: Lane) -> dict[Account, Balance]:
        """Of its enforced accounts."""
        key = lane.key
        return {each: self.balance(each, key.line.team if each in key.shared else None) for each in key.enforced}

    def unlent_in(self, pool: str, team: Account, *, idle: bool = True) -> int:
        """The GPUs that their owners keep from this team: the idle ones, or all."""
        tree, total = self.tree, 0
        for member in tree.pools[pool].members & tree.unlent.keys() if pool in tree.pools else ():
            account = Account(pool, "team", member)
            guarantee = self.balance(account)
            own = (
                0 if account in tree.levels(team) else tree.unlent[member] - idle * (guarantee.used + guarantee.booked)
            )
            total += max(own, self.unlent_in(member, team, idle=idle))
        return total

    def share(self, account: Account) -> float:
        """GPUs now plus their recent mean: borrowed ones for a team, and all for a user."""
        memory, change = self.state.memory, 0
        if account in self._added:
            used = self.state.balance(account).used
            change = memory.level(account, used + self._added[account]) - memory.level(account, used)
        return memory.share(account, self.now) + change

    def branches_of(self, team: Account) -> list[Branch]:
        """Its lanes that lack nothing but their turn and room in the pool, by what they ask for."""
        return self.state.waiting.of_team(self.tree.pools[team.quota].top, team)

    def first_in(self, lane: Lane) -> Request:
        return self.state.entries[lane.first().id].request

    def overdue_at(self, leaving: Request) -> float:
        return (leaving.deletion_deadline or self.now) + OVERDUE_SECONDS

    def leaving(self) -> list[Entry]:
        """The holders whose GPUs can be counted on to come back."""

        def will_go(request: Request) -> bool:
            is_refused = request.deletion_deadline is None and self.state.evidence.resists_eviction(request)
            return not is_refused and self.now < self.overdue_at(request)

        entries = map(self.state.entries.__getitem__, self.state.tallies.leaving)
        return [entry for entry in entries if will_go(entry.request)]


def once(rule: Callable[[Snapshot, *Arguments], Answer]) -> Callable[[Snapshot, *Arguments], Answer]:
    """For a rule that is asked often. It is worked out once for each snapshot, and with no what-if changes."""

    @wraps(rule)
    def remembering(snapshot: Snapshot, /, *arguments: *Arguments) -> Any:
        key = rule, arguments
        if (answer := snapshot.answers.get(key, key)) is key:
            answer = snapshot.answers[key] = rule(snapshot.actual, *arguments)
        return answer

    return remembering


@once
def promises(snapshot: Snapshot) -> dict[str, Promise]:
    """The requests without a node for which pods have been evicted. What those free is theirs."""
    state = snapshot.state
    promised = {heir: promise for heir, promise in state.evidence.promises.items() if snapshot.now < promise.until}
    for entry in snapshot.leaving() if state.tallies.evicted_for else ():
        if (eviction := entry.request.eviction) and eviction.for_pod in state.entries:
            promised[eviction.for_pod or ""] = eviction.promise(math.inf)
    waiting = (heir for heir, promise in promised.items() if _can_use_it(snapshot, state.entries[heir], promise))
    return {heir: promised[heir] for heir in sorted(waiting, key=lambda heir: (promised[heir].made_at, heir))}


def _can_use_it(snapshot: Snapshot, heir: Entry, promise: Promise) -> bool:
    for lane in heir.open_lanes:
        levels = snapshot.tree.levels(lane.key.line.team) if lane.key.line.team else ()
        if promise.by_preemption or any(snapshot.balance(level).fits(lane.demand) for level in levels):
            return True
    return heir.request.id in snapshot.state.tallies.without_node


def promised_lanes(snapshot: Snapshot, heir: str) -> list[Lane]:
    return [
        lane for lane in snapshot.state.entries[heir].open_lanes if lane.key.model == promises(snapshot)[heir].model
    ]


def heir_in(snapshot: Snapshot, lane: Lane) -> Request | None:
    """The requests of a lane are alike, so its first takes the room that was promised to any of them."""
    heirs = (heir for heir in promises(snapshot) if lane in promised_lanes(snapshot, heir))
    return next((snapshot.state.entries[heir].request for heir in heirs), None)
