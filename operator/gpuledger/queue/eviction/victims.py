"""Chooses whom to evict so that a request gets its GPUs, in the pool and on a node, for the least lost work."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from gpuledger.model.requests import Request
from gpuledger.queue.quotas.accounts import Account


class Cost(NamedTuple):
    """The least goes first."""

    is_service: bool
    priority: int
    lost_gpu_seconds: float


class Victim(NamedTuple):
    """A pod, or a whole group."""

    team: Account
    requests: tuple[Request, ...]
    booked: int = 0
    """For members that have yet to come. The booking goes with the group."""

    @property
    def gpus(self) -> int:
        return sum(each.gpus for each in self.requests)

    @property
    def gpus_in_pool(self) -> int:
        return self.gpus + self.booked

    def gpus_on(self, node: str) -> int:
        return sum(each.gpus for each in self.requests if each.node_name == node)

    def order(self) -> tuple[bool, int, float, float, str]:
        """Services last, then low priority first, then young first."""
        is_service = any(each.kind == "service" for each in self.requests)
        oldest = min(self.requests, key=lambda each: (each.holds_since, each.created_at, each.id))
        return (
            is_service,
            max(each.priority for each in self.requests),
            -oldest.holds_since,
            -oldest.created_at,
            oldest.id,
        )

    def lost_gpu_seconds(self, now: float) -> float:
        return sum(each.gpus * max(now - each.holds_since, 0) for each in self.requests)


class Supply:
    """What could be had: GPUs that are free on each node, and those that teams have borrowed."""

    def __init__(self, free: Counter[str], borrowed: Counter[Account], victims: Iterable[Victim], now: float) -> None:
        """`free` and `borrowed` already count the holders that are on their way out."""
        self._free, self._borrowed, self._now = free, borrowed, now
        self._victims = sorted(victims, key=Victim.order)
        self._on_node = defaultdict(list)
        for victim in self._victims:
            for node in {each.node_name for each in victim.requests}:
                self._on_node[node].append(victim)
        self._taken: set[str] = set()

    def take(self, pods: list[int], nodes: list[str], lacking: int) -> list[Victim] | None:
        """Room for `pods` on these nodes, and `lacking` more GPUs in the pool. None, and no change, if not."""
        chosen: list[Victim] = []
        wanted: Counter[str] = Counter()
        for gpus in pods:
            options = filter(None, (self._clear(node, gpus + wanted[node], chosen) for node in nodes))
            if not (best := min(options, default=None)):
                return None
            wanted[best.node] += gpus
            chosen += best.victims
        chosen += self._pick(self._victims, lacking - sum(each.gpus_in_pool for each in chosen), chosen, None) or ()

        def suffices(victims: list[Victim]) -> bool:
            on_nodes = all(self._free_on(node, victims) >= needed for node, needed in wanted.items())
            return on_nodes and sum(each.gpus_in_pool for each in victims) >= lacking

        if not suffices(chosen):
            return None
        for victim in sorted(chosen, key=Victim.order, reverse=True):
            if suffices(others := [each for each in chosen if each is not victim]):
                chosen = others
        self._free.subtract(wanted)
        for victim in chosen:
            self._taken.add(victim.requests[0].id)
            self._borrowed[victim.team] -= victim.gpus
            for request in victim.requests:
                self._free[request.node_name or ""] += request.gpus
        return chosen

    def place(self, pods: list[int], nodes: list[str]) -> None:
        """For a request that needs no victim: keeps it the fullest nodes that it fits, as far as there are any."""
        for gpus in pods:
            if fitting := [node for node in nodes if self._free[node] >= gpus]:
                self._free[min(fitting, key=lambda node: (self._free[node], node))] -= gpus

    def _clear(self, node: str, needed: int, chosen: list[Victim]) -> "_Option | None":
        free = self._free_on(node, chosen)
        if (victims := self._pick(self._on_node.get(node, ()), needed - free, chosen, node)) is None:
            return None
        is_service, priority = max((victim.order()[:2] for victim in victims), default=(False, -(2**32)))
        lost = sum(victim.lost_gpu_seconds(self._now) for victim in victims)
        return _Option(Cost(is_service, priority, lost), free, node, victims)

    def _free_on(self, node: str, victims: list[Victim]) -> int:
        return self._free[node] + sum(victim.gpus_on(node) for victim in victims)

    def _pick(self, among: Iterable[Victim], gpus: int, chosen: list[Victim], node: str | None) -> list[Victim] | None:
        """The first that give this many GPUs, on that node if one is named, each while its team still borrows."""
        picked: list[Victim] = []
        if gpus <= 0:
            return picked
        given_back: Counter[Account] = Counter()
        for victim in chosen:
            given_back[victim.team] += victim.gpus
        gone = {victim.requests[0].id for victim in chosen}
        for victim in among:
            first = victim.requests[0].id
            if first not in gone and first not in self._taken and given_back[victim.team] < self._borrowed[victim.team]:
                picked.append(victim)
                given_back[victim.team] += victim.gpus
                if (gpus := gpus - (victim.gpus_on(node) if node else victim.gpus_in_pool)) <= 0:
                    return picked
        return None


class _Option(NamedTuple):
    cost: Cost
    free: int
    node: str
    victims: list[Victim]
