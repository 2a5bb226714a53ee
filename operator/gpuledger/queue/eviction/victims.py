"""Chooses whom to evict so that a request gets its GPUs, in its accounts and on nodes, for the least lost work."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from heapq import heapify, heappop, heappush
from typing import NamedTuple

from gpuledger.queue.counting import Tally
from gpuledger.queue.eviction.evictions import in_units, may_evict
from gpuledger.queue.lanes.lane import Entry
from gpuledger.queue.nodes.placing import Area, areas, hardest_first
from gpuledger.queue.nodes.wants import Want, Wants
from gpuledger.queue.quotas.accounts import Account, Accounts
from gpuledger.queue.snapshot import Snapshot

Lacking = Callable[[Snapshot], list[Account]]
"""The accounts in which a request would still lack room."""


class Order(NamedTuple):
    """The least goes first."""

    detour: int
    """Above 0 if other loans should be taken back before this one."""
    is_service: bool
    priority: int
    youth: tuple[float, float, str]


class Victim(NamedTuple):
    """A pod, or a whole group."""

    order: Order
    entries: tuple[Entry, ...]
    started_at: float
    booked: int = 0
    """For members that have yet to come. The booking goes with the group."""
    loans: Accounts = ()
    """It may be taken only while all of these are above their guarantees."""

    @property
    def id(self) -> str:
        return self.order.youth[-1]

    @property
    def gpus(self) -> int:
        return sum(each.request.gpus for each in self.entries)


class Cost(NamedTuple):
    detour: int
    is_service: bool
    priority: int
    lost_gpu_seconds: float


def victims_among(snapshot: Snapshot, holders: Iterable[str]) -> Iterator[Victim]:
    state, together = snapshot.state, defaultdict(list)
    for request in (state.entries[each].request for each in sorted(holders)):
        if snapshot.now < snapshot.overdue_at(request):  # Evicting one that hangs would free nothing.
            # One that was released by hand, or before its group was known, has no group in its charge.
            group = request.group and request.group.basis != "unknown" and (request.namespace, request.group.name)
            together[request.charged_group or group or request.id].append(request)
    for key, members in together.items():
        owner = state.holds.get(key) if isinstance(key, tuple) else None
        if owner and owner.roster.live > sum(not each.is_leaving for each in members):
            continue  # Some of its members are not among these.
        for position, unit in enumerate(in_units(members) if len(members) > 1 else [members]):
            is_spared = any(each.charge and each.charge.unevictable for each in unit)
            if not (is_spared or all(each.shares_its_gpus for each in unit)) and all(may_evict(state, e) for e in unit):
                since, created_at, first = min((each.holds_since, each.created_at, each.id) for each in unit)
                is_service, priority = any(e.kind == "service" for e in unit), max(each.priority for each in unit)
                yield Victim(
                    order=Order(0, is_service, priority, (-since, -created_at, first)),
                    entries=tuple(state.entries[each.id] for each in unit),
                    started_at=min(max(each.started_at or 0, each.holds_since) for each in unit),
                    booked=owner.booked if owner and not position else 0,
                )


def choose(what_if: Snapshot, wants: Wants, lacking: Lacking, victims: list[Victim]) -> "Choice | None":
    """`victims` are in order. None if no choice of them would let it start."""
    on_node = defaultdict(list)
    for victim in victims:
        for node in {each.request.counts_on for each in victim.entries}:
            on_node[node].append(victim)
    tried = (
        (area, Choice(what_if.what_if(), victims, on_node)) for area in areas(what_if.state.fleet, what_if.room, wants)
    )
    return min((choice for area, choice in tried if choice.make(wants, area, lacking)), key=Choice.cost, default=None)


class Choice:
    """Made on a snapshot of its own, which in the end is without the victims, and has the request's nodes taken."""

    def __init__(self, what_if: Snapshot, victims: list[Victim], on_node: dict[str | None, list[Victim]]) -> None:
        self.what_if, self._victims, self._on_node = what_if, victims, on_node
        self.taken: dict[str, Victim] = {}
        self._needed: dict[str, set[str]] = defaultdict(set)
        """The resources that the request takes of each node."""

    def cost(self) -> Cost:
        return _cost_of(list(self.taken.values()), self.what_if.now)

    def make(self, wants: Wants, area: Area, lacking: Lacking) -> bool:
        if not all(self._place(want, count, area) for want, count in hardest_first(self.what_if.state.fleet, wants)):
            return False
        accounts = set(lacking(self.what_if))
        for victim in self._victims:
            if not accounts:
                break
            if self._may_take(victim, Tally()) and not accounts.isdisjoint(victim.entries[0].accounts):
                self._take(victim, +1)
                accounts = set(lacking(self.what_if))
        if accounts:
            return False
        for victim in sorted(self.taken.values(), key=lambda each: each.order, reverse=True):
            self._take(victim, -1)  # Those that the others make needless are spared.
            if lacking(self.what_if) or not all(map(self._has_enough, victim.entries)):
                self._take(victim, +1)
        return True

    def _place(self, want: Want, count: int, area: Area) -> bool:
        """On the nodes that are cheapest to clear. A cost is worked out again when its node comes to the top."""
        room, among = self.what_if.room, area.for_pod(self.what_if.state.fleet, want)
        nodes = room.pack(want, count, among)
        clearings = (self._clearing(node, want) for node in self._on_node if node in among and len(nodes) < count)
        heap = [clearing[:3] for clearing in clearings if clearing]
        heapify(heap)
        while heap and len(nodes) < count:
            stale = heappop(heap)
            if not (clearing := self._clearing(node := stale[2], want)):
                continue
            if clearing[:3] > stale:
                heappush(heap, clearing[:3])
                continue
            for victim in clearing[3]:
                self._take(victim, +1)
            nodes += room.fill(node, want, count - len(nodes))
            changed = {node, *(each.request.counts_on for victim in clearing[3] for each in victim.entries)}
            for again in filter(None, (self._clearing(each, want) for each in changed if each in among)):
                heappush(heap, again[:3])
        for node in nodes:
            self._needed[node].update(resource for resource, _ in want.needs)
        return len(nodes) == count

    def _clearing(self, node: str | None, want: Want) -> tuple[Cost, int, str, list[Victim]] | None:
        """The first victims on a node that hold what one more such pod lacks there."""
        if node is None:
            return None
        loads, given_back, chosen = self.what_if.state.fleet.loads, Tally[Account](), []
        free = before = self.what_if.room.free(node)
        for victim in self._on_node.get(node, ()):
            if not (short := {resource for resource, amount in want.needs if free[resource] < amount}):
                break
            takes = tuple(t for e in victim.entries if e.request.counts_on == node for t in loads[e.request.id].takes)
            if any(resource in short for resource, _ in takes) and self._may_take(victim, given_back):
                chosen.append(victim)
                given_back.add(victim.loans, victim.gpus)
                free = free.after(takes, +1)
        return (
            (_cost_of(chosen, self.what_if.now), before[want.needs[0][0]], node, chosen)
            if free.fits(want.needs)
            else None
        )

    def _may_take(self, victim: Victim, given_back: Tally[Account]) -> bool:
        balances = ((self.what_if.balance(level), given_back[level]) for level in victim.loans)
        return victim.id not in self.taken and all(each.used - gpus > each.limit for each, gpus in balances)

    def _take(self, victim: Victim, sign: int) -> None:
        for entry in victim.entries:
            self.what_if.evict(entry, sign)
        self.what_if.free(victim.entries[0].assignment.enforced, sign * victim.booked)
        if sign > 0:
            self.taken[victim.id] = victim
        else:
            del self.taken[victim.id]

    def _has_enough(self, entry: Entry) -> bool:
        node = entry.request.counts_on or ""
        return all(self.what_if.room.free(node)[resource] >= 0 for resource in self._needed.get(node, ()))


def _cost_of(victims: list[Victim], now: float) -> Cost:
    worst = max((victim.order[:3] for victim in victims), default=(-1, False, 0))
    requests = (entry.request for victim in victims for entry in victim.entries)
    return Cost(*worst, sum(each.gpus * max(now - each.holds_since, 0) for each in requests))
