"""Keeps room on chosen nodes for the requests whose turn it is. Those behind them go on filling the other nodes.

The choice is made anew each time. It stays the same, since a node that is kept only gets emptier.
"""

from collections import defaultdict
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from gpuledger.queue.counting import Tally
from gpuledger.queue.lanes.lane import Entry, Lane
from gpuledger.queue.lanes.places import Place, place_of
from gpuledger.queue.nodes.placing import Placement, find, keep
from gpuledger.queue.nodes.room import Room
from gpuledger.queue.nodes.wants import Want, Wants, want_of
from gpuledger.queue.policy.borrowing import claim_of, fits_beside_guarantees, lacking_pool
from gpuledger.queue.policy.keeping import in_order, keeps_from, kept_from
from gpuledger.queue.policy.nodes import free_nodes, outlook, outlook_of
from gpuledger.queue.policy.order import Shares, place_in_line, rank_among_borrowers
from gpuledger.queue.quotas.accounts import Account, Line
from gpuledger.queue.snapshot import Snapshot, once, promised_lanes, promises
from gpuledger.queue.state.state import State

MAX_SIZES = 16
"""For more, too many nodes would stand half empty at once."""


class Round(IntEnum):
    UNDER_WAY = 0
    """It or its group has been released."""
    PROMISED = 1
    GUARANTEED = 2
    WITHIN_DEPARTMENT = 3
    OTHER = 4


class Rank(NamedTuple):
    round: Round
    shares: Shares
    place: Place
    in_line: Place
    line: Line

    @property
    def is_guaranteed(self) -> bool:
        return bool(self.line.team) and Round.PROMISED <= self.round <= Round.WITHIN_DEPARTMENT

    def is_ahead_of(self, other: "Rank") -> bool:
        if self.round == other.round <= Round.PROMISED:
            return self.place.among_teams() < other.place.among_teams()
        if self.round != other.round or self.line == other.line:
            return (self.round, self.in_line) < (other.round, other.in_line)
        if self.line.pool and self.line.pool == other.line.pool:
            return (self.shares, self.place.among_teams()) < (other.shares, other.place.among_teams())
        return self.place < other.place

    def order(self) -> tuple[Round, Shares, Place]:
        return self.round, self.shares, self.place.among_teams() if self.line.pool else self.place


class _Keeper(NamedTuple):
    rank: Rank
    wants: Wants
    lane: Lane | None = None
    """None for pods that are released, or are yet to be created."""


class Keep(NamedTuple):
    rank: Rank
    lane: Lane | None
    placement: Placement


@once
def nodes_for(snapshot: Snapshot, lane: Lane) -> Placement | None:
    """Where its first request can go now, and with that the rest of its group."""
    if (found := free_nodes(snapshot, lane.wants)) and keeps_ahead_of(snapshot, lane):
        return find(snapshot.state.fleet, room_for(snapshot, lane), lane.wants)
    return found


def room_for(snapshot: Snapshot, lane: Lane) -> Room:
    room = snapshot.room.copy()
    for each in keeps_ahead_of(snapshot, lane):
        each.placement.take_from(room)
    return room


@once
def keeps_ahead_of(snapshot: Snapshot, lane: Lane) -> list[Keep]:
    others = [each.rank for each in _keepers(snapshot) if each.rank.place.id != lane.first().id]
    own = _rank_of(snapshot, lane) if others else None
    ahead = {rank for rank in others if own and rank.is_ahead_of(own)}
    return [each for each in keeps(snapshot) if each.rank in ahead] if ahead else []


@once
def keeps(snapshot: Snapshot) -> list[Keep]:
    fleet, soon = snapshot.state.fleet, snapshot.what_if()
    for entry in snapshot.leaving():
        soon.evict(entry)
    idle = Room(fleet.once_tasks_end)
    chosen = ((each, keep(fleet, soon.room, idle, each.wants)) for each in _keepers(snapshot))
    return [Keep(each.rank, each.lane, kept) for each, kept in chosen if kept]


def released_without_nodes(state: State) -> list[tuple[Entry, Wants]]:
    """Each pod, or the first of those of one group."""
    together = defaultdict(list)
    for entry in sorted(map(state.entries.__getitem__, state.tallies.without_node), key=lambda e: place_of(e.request)):
        together[entry.request.charged_group or entry.request.id].append(entry)
    found = []
    for entries in together.values():
        pods: Tally[Want] = Tally()
        pods.add((_want_of(each) for each in entries), 1)
        found.append((entries[0], _wants_like(entries[0], pods)))
    return found


@once
def _keepers(snapshot: Snapshot) -> list[_Keeper]:
    """Of the requests of one size that merely wait, only the first. The next would not be served before it anyway."""
    found, sizes = dict[str, _Keeper](), set[object]()
    waiting = sorted(_first_in_each_branch(snapshot), key=lambda keeper: keeper.rank.order())
    for keeper in (*_under_way(snapshot), *_promised(snapshot), *waiting):
        rank, wants, _ = keeper
        size = rank.line.pool, wants.first.constraints, wants.first.models, *((w.gpus, n) for w, n in wants.pods)
        is_next = size not in sizes and len(sizes) < MAX_SIZES
        if rank.place.id not in found and (rank.round <= Round.PROMISED or is_next):
            found[rank.place.id] = keeper
            sizes.add(size)
    return sorted(found.values(), key=lambda keeper: keeper.rank.round)


def _under_way(snapshot: Snapshot) -> Iterator[_Keeper]:
    """Released pods that have found no node, and the members of started groups that are yet to be created."""
    state = snapshot.state
    found = [each for each in released_without_nodes(state) if _is_sure_to_use_it(snapshot, each[0])]
    for key in state.holds.due:
        if (booking := state.holds[key].open) and key not in state.waiting.of_owner:
            last = state.entries[booking.last_member]
            if last.request.gpus and (count := booking.booking.left // last.request.gpus):
                found.append((last, _wants_like(last, {_want_of(last): count})))
    for entry, wants in found:
        place = place_of(entry.request)
        if place.id in promises(snapshot):
            yield _Keeper(Rank(Round.PROMISED, (), place, place, entry.assignment.line), wants)
        elif outlook(snapshot, wants) != "unchecked":
            yield _Keeper(Rank(Round.UNDER_WAY, (), place, place, Line()), wants)


def _promised(snapshot: Snapshot) -> Iterator[_Keeper]:
    for heir in promises(snapshot):
        place = place_of(snapshot.state.entries[heir].request)
        for lane in promised_lanes(snapshot, heir):
            yield _Keeper(Rank(Round.PROMISED, (), place, place, lane.key.line), lane.wants, lane)


def _first_in_each_branch(snapshot: Snapshot) -> Iterator[_Keeper]:
    waiting = snapshot.state.waiting
    for top in waiting.lines_with_room():
        for line in top.passing() if top.shape.line.pool else [top]:
            for branch in line.passing():
                # One that has a node needs only its turn. The rest of its group may still lack theirs.
                prospect = outlook_of(snapshot, demand := branch.shape.demand)
                if prospect == "later" or (prospect == "now" and demand.completes_group):
                    free = (lane for lane in in_order(snapshot, [branch]) if not kept_from(snapshot, lane))
                    if (lane := next(free, None)) and (rank := _rank_as_keeper(snapshot, lane)):
                        yield _Keeper(rank, lane.wants, lane)


def _rank_as_keeper(snapshot: Snapshot, lane: Lane) -> Rank | None:
    """One that is neither guaranteed nor under way keeps nodes when it would keep GPUs."""
    rank, team = _rank_of(snapshot, lane), lane.key.line.team
    if team and lacking_pool(snapshot, team, lane.demand):  # It keeps room by count first.
        return None
    if rank.round != Round.OTHER:
        return rank
    account = team or Account(lane.key.line.fair or lane.key.hardware[0])
    place, in_line = (keeps_from(snapshot, each, account) for each in (rank.place, rank.in_line))
    if place and in_line and (not team or fits_beside_guarantees(snapshot, team, lane.demand)):
        return rank._replace(place=place, in_line=in_line)
    return None


def _rank_of(snapshot: Snapshot, lane: Lane) -> Rank:
    line, shares = lane.key.line, Shares()
    if lane.demand.jumps_the_line:
        turn = Round.UNDER_WAY
    elif any(lane in promised_lanes(snapshot, heir) for heir in promises(snapshot)):
        turn = Round.PROMISED
    elif line.team and (claim := claim_of(snapshot, line.team, lane.demand)) == line.team:
        turn = Round.GUARANTEED
    elif line.team:
        turn, shares = Round.WITHIN_DEPARTMENT if claim else Round.OTHER, rank_among_borrowers(snapshot, line.team)
    else:
        turn = Round.OTHER
    return Rank(turn, shares, lane.first(), place_in_line(snapshot, lane), line)


def _is_sure_to_use_it(snapshot: Snapshot, entry: Entry) -> bool:
    footprint = entry.request.footprint
    return entry.request.id in promises(snapshot) or not (footprint.depends_on_pods or footprint.has_volumes)


def _want_of(holder: Entry) -> Want:
    return want_of(holder.request, holder.request.charge and holder.request.charge.model)


def _wants_like(holder: Entry, pods: dict[Want, int]) -> Wants:
    within = holder.request.charge and holder.request.charge.within
    topology = holder.request.footprint.topology if within else None
    return Wants(tuple(pods.items()), holder.assignment.hardware, topology=topology, within=within)
