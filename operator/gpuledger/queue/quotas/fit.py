"""Whether a request fits an account."""

from dataclasses import dataclass
from typing import NamedTuple

from gpuledger.queue.nodes.wants import Wants


class Demand(NamedTuple):
    """What releasing a request would take. Outside groups and services, the first three are the same."""

    gpus: int
    unbooked: int
    """GPUs that no booking covers yet. For the request that starts a group, those of all its members."""
    whole: int
    """The least limit under which it could ever start."""
    completes_group: bool = False
    at_most: int = 0
    """All that its group could come to hold, if it starts a group that cannot book all that it will need."""
    wants: Wants | None = None
    """Only where some quota may have it wait for a node. Mostly without CPUs and memory: see lanes/extremes.py."""

    @property
    def jumps_the_line(self) -> bool:
        """Its GPUs are booked, or its group has started. Those ahead may wait for the very GPUs that it holds."""
        return not self.unbooked or self.completes_group

    def by_count(self) -> "Demand":
        """Many pods differ only in the nodes that they accept. What goes by count is worked out once for them all."""
        return self._replace(wants=None) if self.wants else self


@dataclass(slots=True)
class Balance:
    """How an account stands, in GPUs."""

    limit: int
    used: int
    booked: int = 0
    """For members of groups, and for replacements, that have yet to come."""
    budget_spent: bool = False
    unsettled: int = 0
    """The most that could be held by the started groups that have not booked all that they will need."""
    is_all_nodes: bool = False
    """Its nodes are fixed, and have no more GPUs than its limit. It is full only when they are."""

    @property
    def free(self) -> int:
        return self.limit - self.used - self.booked

    def lacks(self, demand: Demand) -> int:
        """How many GPUs are missing. Even a booked member never takes real use past a limit."""
        needed = demand.unbooked + self.booked if demand.unbooked else 0
        lacking = (needed if needed > demand.gpus else demand.gpus) + self.used - self.limit
        return lacking if lacking > 0 else 0

    def risks_deadlock(self, demand: Demand) -> bool:
        """One group of unknown needs gets them met in the end. Two might each wait for the other's GPUs."""
        return bool(demand.at_most and self.unsettled) and demand.at_most + self.unsettled > self.limit

    def fits(self, demand: Demand) -> bool:
        is_closed = self.budget_spent and not demand.completes_group
        return not (is_closed or self.lacks(demand) or self.risks_deadlock(demand))

    def could_fit(self, demand: Demand) -> bool:
        """If not, no amount of waiting helps, only a higher limit or a new budget."""
        return (demand.whole <= self.limit and not self.budget_spent) or self.fits(demand)

    def fits_or_is_all_nodes(self, demand: Demand) -> bool:
        """There, a request that lacks room may have nodes kept for it."""
        return self.could_fit(demand) if self.is_all_nodes else self.fits(demand)

    def after(self, demand: Demand) -> "Balance":
        booked = self.booked + demand.unbooked - demand.gpus
        return Balance(self.limit, self.used + demand.gpus, booked, self.budget_spent, self.unsettled + demand.at_most)
