"""What is free on each node, with what-if changes laid over it."""

from bisect import bisect_left, insort
from collections.abc import Hashable, Iterator, Set
from heapq import merge
from itertools import islice, takewhile

from gpuledger.model.nodes.node import PORT, Quantities
from gpuledger.queue.nodes.wants import Want


class Free(dict[str, int]):
    """Of one node. An amount is below 0 where more is taken or kept than there is."""

    __slots__ = ()

    def __missing__(self, resource: str) -> int:
        return int(resource.startswith(PORT))

    def fits(self, needs: Quantities) -> bool:
        return all(self[resource] >= amount for resource, amount in needs)

    def after(self, quantities: Quantities, sign: int) -> "Free":
        free = Free(self)
        for resource, amount in quantities:
            free[resource] += sign * amount
        return free


_NOTHING = Free()
MAX_MISSES = 10_000


class Table:
    """The nodes in the order of their free GPUs, so that finding one does not take longer in a larger cluster."""

    def __init__(self) -> None:
        self.free: dict[str, Free] = {}
        self.by_free: dict[str, list[tuple[int, str]]] = {}
        self._kinds: dict[str, tuple[str, ...]] = {}
        self._clock = 0
        self._gained_at: dict[str, int] = {}
        """When each node last gained room, the latest last."""
        self.missed_at: dict[Hashable, int] = {}

    def set_node(self, node: str, free: Free | None, kinds_of_gpu: tuple[str, ...] = ()) -> None:
        self._gained_at.pop(node, None)
        self._relist(node, free, kinds_of_gpu)
        if free is not None:
            self._clock = self._gained_at[node] = self._clock + 1

    def add(self, node: str, quantities: Quantities, sign: int) -> None:
        if node in self.free:
            (self.set_node if sign > 0 else self._relist)(
                node, self.free[node].after(quantities, sign), self._kinds[node]
            )

    def note_miss(self, wants: Hashable) -> None:
        if len(self.missed_at) >= MAX_MISSES:
            self.missed_at.clear()
        self.missed_at[wants] = self._clock

    def gained_since_miss(self, wants: Hashable) -> list[str] | None:
        """Only these nodes could have come to make a difference. None if it has not missed. It forgets the miss."""
        if (missed_at := self.missed_at.pop(wants, None)) is None:
            return None
        return list(takewhile(lambda node: self._gained_at[node] > missed_at, reversed(self._gained_at)))

    def _relist(self, node: str, free: Free | None, kinds_of_gpu: tuple[str, ...]) -> None:
        old = self.free.pop(node, _NOTHING)
        for kind in self._kinds.pop(node, ()):
            del self.by_free[kind][bisect_left(self.by_free[kind], (old[kind], node))]
            if not self.by_free[kind]:
                del self.by_free[kind]
        if free is not None:
            self.free[node], self._kinds[node] = free, kinds_of_gpu
            for kind in kinds_of_gpu:
                insort(self.by_free.setdefault(kind, []), (free[kind], node))


class Room:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._changed: dict[str, Free] = {}

    def copy(self) -> "Room":
        room = Room(self._table)
        room._changed = self._changed.copy()
        return room

    def free(self, node: str) -> Free:
        return self._changed.get(node) or self._table.free.get(node, _NOTHING)

    def add(self, node: str, quantities: Quantities, sign: int) -> None:
        self._changed[node] = self.free(node).after(quantities, sign)

    def fill(self, node: str, want: Want, count: int) -> list[str]:
        """Takes room for as many such pods as fit, and returns the node once for each."""
        taken: list[str] = []
        while len(taken) < count and (free := self.free(node)).fits(want.needs):
            self._changed[node] = free.after(want.takes, -1)
            taken.append(node)
        return taken

    def pack(self, want: Want, count: int, among: Set[str]) -> list[str]:
        """Fills the fullest nodes first, so that empty ones stay empty."""
        kind, gpus = want.needs[0]
        listed, taken = self._listed(kind, among), list[str]()
        with_gpus = islice(listed, bisect_left(listed, (gpus,)), None)
        for node in self._in_order(kind, with_gpus, among, reverse=False):
            taken += self.fill(node, want, count - len(taken))
            if len(taken) == count:
                break
        return taken

    def emptiest_first(self, want: Want, among: Set[str]) -> Iterator[str]:
        kind, _ = want.needs[0]
        return self._in_order(kind, reversed(self._listed(kind, among)), among, reverse=True)

    def _listed(self, kind: str, among: Set[str]) -> list[tuple[int, str]]:
        """It may leave out the others, as for one rack of many."""
        listed = self._table.by_free.get(kind, [])
        return (
            sorted((self._table.free[node][kind], node) for node in among) if 20 * len(among) < len(listed) else listed
        )

    def _in_order(
        self, kind: str, listed: Iterator[tuple[int, str]], among: Set[str], *, reverse: bool
    ) -> Iterator[str]:
        changed = sorted(((free[kind], node) for node, free in self._changed.items() if node in among), reverse=reverse)
        others = (each for each in listed if each[1] in among and each[1] not in self._changed)
        return (node for _, node in (merge(others, changed, reverse=reverse) if changed else others))
