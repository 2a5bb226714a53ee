"""What became of each guarantee over time: used, lent, left idle, or owed. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from math import fsum
from operator import itemgetter
from typing import NamedTuple

from gpuledger.queue import PROJECT_TEAM

Team = tuple[str, str]
"""Its name, and that of its pool."""


class Promise(NamedTuple):
    pool: str | None
    gpus: int
    """The guarantee. For a pool that is in no other, its limit."""
    lendable: int = 0
    gpu_model: str | None = None
    project: str | None = None


Promised = tuple[float, Mapping[str, Promise]]
"""By name, from that time on."""


class Change(NamedTuple):
    at: float
    team: Team
    gpus: int
    """Of one task: positive where it begins to hold them or to wait for them, and negative where it stops."""
    is_held: bool


class Hours(NamedTuple):
    """GPU-hours. `used` includes `borrowed`."""

    guaranteed: float = 0
    used: float = 0
    lent: float = 0
    borrowed: float = 0
    owed: float = 0
    """It had room in its guarantee, and tasks waiting that would have fitted."""
    unused: float = 0
    """It neither used it nor waited for it, and nobody borrowed it."""

    @staticmethod
    def of(parts: Iterable["Hours"]) -> "Hours":
        return Hours(*map(fsum, zip(*parts, strict=True)))


@dataclass(eq=False)
class _Account:
    """A team or a pool. Its sums are brought up to date only when it changes, so a change costs its depth."""

    promise: Promise
    since: float
    parent: "_Account | None" = None
    held: int = 0
    waiting: Counter[int] = field(default_factory=Counter)
    """How many tasks of each size."""
    seconds: list[float] = field(default_factory=lambda: [0.0] * len(Hours._fields))
    drawn_before: float = 0
    """Its pool's `drawn` at `since`."""

    # As a pool.
    promised: int = 0
    spare: int = 0
    loans: int = 0
    draw: float = 0
    """The part of its members' spare GPUs that is lent now."""
    drawn: float = 0
    """That, summed over time."""

    @property
    def room(self) -> int:
        return max(self.promise.gpus - self.held, 0)

    @property
    def offer(self) -> int:
        return min(self.room, self.promise.lendable)

    @property
    def loan(self) -> int:
        return max(self.held - self.promise.gpus, 0)

    def settle(self, now: float) -> None:
        if not self.parent or now == self.since:
            return
        time, room = now - self.since, self.room
        lent = self.offer * (self.parent.drawn - self.drawn_before)
        owed = min(room, sum(size * count for size, count in self.waiting.items() if size <= room)) if room else 0
        unused = (room - owed) * (time - lent / room) if room else 0
        amounts = (self.promise.gpus * time, self.held * time, lent, self.loan * time, owed * time, unused)
        self.seconds = [total + amount for total, amount in zip(self.seconds, amounts, strict=True)]
        self.since, self.drawn_before = now, self.parent.drawn

    def change(self, now: float, gpus: int, is_held: bool) -> None:
        if not (pool := self.parent):
            return
        self.settle(now)
        if is_held:
            pool.spare, pool.loans = pool.spare - self.offer, pool.loans - self.loan
            self.held += gpus
            pool.spare, pool.loans = pool.spare + self.offer, pool.loans + self.loan
        else:
            self.waiting[abs(gpus)] += 1 if gpus > 0 else -1
        pool.change(now, gpus, is_held)


class _Pools:
    """One cluster's, while its quotas stay as they are."""

    def __init__(self, promises: Mapping[str, Promise], now: float) -> None:
        self._now = now
        self._named = {name: _Account(promise, now) for name, promise in promises.items()}
        self._guests: dict[Team, _Account] = {}
        for account in self._named.values():
            if pool := self._named.get(account.promise.pool or ""):
                account.parent = pool
                pool.promised, pool.spare = pool.promised + account.promise.gpus, pool.spare + account.offer
        self._top_down = sorted({each.parent for each in self._named.values() if each.parent}, key=_depth)

    def advance(self, now: float) -> None:
        """Loans come first out of what a pool has promised to nobody, and then out of all spare guarantees alike."""
        for pool in self._top_down:
            lent_away = pool.offer * pool.parent.draw if pool.parent else 0
            taken = pool.loans + lent_away - max(pool.promise.gpus - pool.promised, 0)
            pool.draw = min(taken / pool.spare, 1) if taken > 0 and pool.spare else 0
            pool.drawn += pool.draw * (now - self._now)
        self._now = now

    def change(self, team: Team, gpus: int, is_held: bool) -> None:
        name, pool = team
        if name.startswith(PROJECT_TEAM) and team not in self._guests and (host := self._named.get(pool)):
            promise = Promise(pool, 0, project=name.removeprefix(PROJECT_TEAM))
            self._guests[team] = _Account(promise, self._now, host, drawn_before=host.drawn)
        if account := self._guests.get(team) or self._named.get(name):
            account.change(self._now, gpus, is_held)

    def settled(self) -> Iterator[tuple[str, Promise, Hours]]:
        for name, account in (*self._named.items(), *((team[0], each) for team, each in self._guests.items())):
            account.settle(self._now)
            if account.parent:
                yield name, account.promise, Hours(*(each / 3600 for each in account.seconds))


def lending(promises: Iterable[Promised], changes: Iterable[Change]) -> Iterator[tuple[str, Promise, Hours]]:
    """For each team and department, once for each stretch with the same promises. The last of those must be empty."""
    pools, present = _Pools({}, 0), defaultdict[tuple[Team, int, bool], int](int)
    events: list[Change | Promised] = [*promises, *changes]
    for now, together in groupby(sorted(events, key=itemgetter(0)), itemgetter(0)):
        pools.advance(now)
        for event in together:
            if isinstance(event, Change):
                present[event.team, abs(event.gpus), event.is_held] += 1 if event.gpus > 0 else -1
                pools.change(event.team, event.gpus, event.is_held)
                continue
            yield from pools.settled()
            pools = _Pools(event[1], now)
            for task, count in present.items():
                for _ in range(count):
                    pools.change(*task)


def _depth(account: _Account) -> int:
    return 1 + _depth(account.parent) if account.parent else 0
