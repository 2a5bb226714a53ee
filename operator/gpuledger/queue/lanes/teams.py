"""What the teams of each pool wait for, kept in order between decisions. policy/ranking.py fills and reads it."""

from bisect import insort
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from gpuledger.queue.lanes.index import Branch
from gpuledger.queue.quotas.accounts import Account
from gpuledger.queue.quotas.fit import Demand


class Ask(NamedTuple):
    pool: str
    """Or the department, if that is what the team is a member of."""
    demand: Demand


Rows = dict[Hashable, list[Branch]]
"""Time keeps the order within a row, until two teams' past loans have faded to a tie."""


class Teams:
    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """Call it after any change that is not one team's."""
        self.is_filled = False
        self.stale: set[Account | None] = set()
        """The teams and departments whose pods or balances have changed since they were filed."""
        self.rows: defaultdict[int, dict[Ask, Rows]] = defaultdict(dict)
        """For each round."""
        self.in_demand: defaultdict[str, dict[str, int]] = defaultdict(dict)
        """By pool and member: the guaranteed GPUs that are used or waited for, where that has been worked out."""
        self._filed: defaultdict[Account, list[tuple[int, Hashable, Branch]]] = defaultdict(list)

    def file(self, team: Account, round_: int, row: Hashable, branch: Branch, key: Callable[[Branch], Any]) -> None:
        self._filed[team].append((round_, row, branch))
        rows = self.rows[round_].setdefault(Ask(team.quota, branch.demand), {})
        insort(rows.setdefault(row, []), branch, key=key)

    def unfile(self, team: Account) -> None:
        for round_, row, branch in self._filed.pop(team, ()):
            rows = self.rows[round_][ask := Ask(team.quota, branch.demand)]
            rows[row].remove(branch)
            if not rows[row]:
                del rows[row]
            if not rows:
                del self.rows[round_][ask]
