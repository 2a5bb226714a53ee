"""The state at one moment, with what-if changes laid over it. Every rule reads this, and none can change the state."""

from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from gpuledger.model.requests import Request
from gpuledger.queue.counting import Tally
from gpuledger.queue.lanes.lane import Entry, Lane
from gpuledger.queue.quotas.accounts import Account, Accounts
from gpuledger.queue.quotas.fit import Balance
from gpuledger.queue.state.state import State

OVERDUE_SECONDS = 60
"""A pod that outstays its grace by this long hangs, and its GPUs are no longer counted on."""
Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")


class Snapshot:
    """Take a new one after any change to the state."""

    def __init__(self, state: State, *, ahead: float = 0, actual: "Snapshot | None" = None) -> None:
        """With `ahead`, requests are taken to have waited that many seconds more."""
        self.state, self.tree, self.now, self.ahead = state, state.tree, state.now, ahead
        self._actual = actual
        self._added: Tally[Account] = Tally()
        self.answers: dict[Hashable, Any] = actual.answers if actual else {}

    @property
    def actual(self) -> "Snapshot":
        """Without the what-if changes."""
        return self._actual or self

    def what_if(self) -> "Snapshot":
        """One to try releases and evictions on. They change balances and shares, and not who waits or keeps room."""
        return Snapshot(self.state, ahead=self.ahead, actual=self.actual)

    def release(self, lane: Lane) -> None:
        """Its first request, and with that the rest of its group."""
        self._added.add(lane.key.accounts, lane.demand.unbooked)

    def free(self, accounts: Accounts, gpus: int) -> None:
        self._added.add(accounts, -gpus)

    def balance(self, account: Account) -> Balance:
        balance = self.state.balance(account)
        balance.used += self._added.get(account, 0)
        return balance

    def share(self, account: Account) -> float:
        """GPUs now plus their recent mean: borrowed ones for a team, and all for a user."""
        memory, change = self.state.memory, 0
        if account in self._added:
            used = self.state.balance(account).used
            change = memory.level(account, used + self._added[account]) - memory.level(account, used)
        return memory.share(account, self.now) + change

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

    def being_reclaimed(self, pool: str) -> list[Request]:
        requests = (entry.request for entry in self.leaving())
        return [each for each in requests if each.eviction and each.eviction.quota == pool]


def once(
    rule: Callable[Concatenate[Snapshot, Arguments], Answer],
) -> Callable[Concatenate[Snapshot, Arguments], Answer]:
    """For a rule that is asked often. It is worked out once for each snapshot, and with no what-if changes."""

    @wraps(rule)
    def remembering(snapshot: Snapshot, /, *arguments: Arguments.args, **options: Arguments.kwargs) -> Any:
        if (key := (rule, arguments, *options.items())) not in snapshot.answers:
            snapshot.answers[key] = rule(snapshot.actual, *arguments, **options)
        return snapshot.answers[key]

    return remembering
