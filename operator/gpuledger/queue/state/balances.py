"""How each account stands."""

from gpuledger.queue.groups.holds import Holds
from gpuledger.queue.quotas.accounts import Account
from gpuledger.queue.quotas.fit import Balance
from gpuledger.queue.quotas.tree import QuotaTree
from gpuledger.queue.state.tallies import Tallies


class Balances:
    """Apart from the state, since the lanes ask it too, and a fork that refers to itself would not be freed at once."""

    def __init__(self, tree: QuotaTree, tallies: Tallies, holds: Holds) -> None:
        self._tree, self._used, self._holds = tree, tallies.used, holds
        self.budgets_spent: set[Account] = set()

    def of(self, account: Account) -> Balance:
        used, booked = self._used.get(account, 0), self._holds.booked.get(account, 0)
        is_spent, unsettled = account in self.budgets_spent, self._holds.unsettled.get(account, 0)
        return Balance(self._tree.limit(account), used, booked, is_spent, unsettled, account in self._tree.all_nodes)
