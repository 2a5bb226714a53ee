"""The least and the most that waiting pods ask for, among those that differ only in their CPUs and memory.

Nearly every team has its own. Where no node could take the least, or some could take the most, that holds for all.
"""

from sortedcontainers import SortedList

from gpuledger.queue.nodes.wants import Want, Wants, with_amounts, without_amounts


class Extremes:
    def __init__(self) -> None:
        self._amounts: dict[Want, list[SortedList[int]]] = {}
        """Of each resource besides GPUs."""

    def count(self, want: Want, sign: int) -> None:
        if takes := want.footprint.takes:
            kind = without_amounts(want)
            lists = self._amounts.get(kind) or self._amounts.setdefault(kind, [SortedList() for _ in takes])
            for amounts, (_, amount) in zip(lists, takes, strict=True):
                (amounts.add if sign > 0 else amounts.remove)(amount)
            if not lists[0]:
                del self._amounts[kind]

    def of(self, wants: Wants) -> tuple[Wants, Wants]:
        """For the `wants` of a demand."""
        if not (lists := self._amounts.get(wants.first)):
            return wants, wants
        least, most = (with_amounts(wants.first, tuple(each[end] for each in lists)) for end in (0, -1))
        return wants.with_first(least), wants.with_first(most)
