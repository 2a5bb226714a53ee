"""Sums and sets by key. An empty one is dropped, since users, projects and groups come and go."""

from collections.abc import Iterable
from typing import TypeVar

Key = TypeVar("Key")
Part = TypeVar("Part")
Item = TypeVar("Item")


class Tally(dict[Key, int]):
    __slots__ = ()

    def __missing__(self, key: Key) -> int:
        return 0

    def add(self, keys: Iterable[Key], amount: int) -> None:
        for key in keys:
            if total := self.get(key, 0) + amount:
                self[key] = total
            else:
                self.pop(key, None)


class Breakdown(dict[Key, Tally[Part]]):
    """A sum for each key, in parts."""

    __slots__ = ()

    def __missing__(self, key: Key) -> Tally[Part]:
        return Tally()

    def add(self, keys: Iterable[Key], part: Part, amount: int) -> None:
        for key in keys:
            parts = self.get(key) or self.setdefault(key, Tally())
            if total := parts.get(part, 0) + amount:
                parts[part] = total
            else:
                parts.pop(part, None)
            if not parts:
                del self[key]


class Sets(dict[Key, set[Item]]):
    __slots__ = ()

    def __missing__(self, key: Key) -> set[Item]:
        return set()

    def count(self, key: Key, item: Item, sign: int) -> None:
        """Adds the item for +1, and takes it out for -1."""
        if sign > 0:
            self.setdefault(key, set()).add(item)
        elif items := self.get(key):
            items.discard(item)
            if not items:
                del self[key]
