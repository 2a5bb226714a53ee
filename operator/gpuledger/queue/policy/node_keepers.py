"""The requests that have room kept for them on nodes."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from heapq import merge
from itertools import chain
from typing import NamedTuple

from gpuledger.queue.counting import Tally
from gpuledger.queue.lanes.index import Branch
from gpuledger.queue.lanes.lane import Entry, Lane
from gpuledger.queue.lanes.places import Place, place_of
from gpuledger.queue.lanes.teams import Ask
from gpuledger.queue.nodes.wants import Want, Wants, want_of
from gpuledger.queue.policy.borrowing import claim_of, fits_beside_guarantees, lacking_pool
from gpuledger.queue.policy.keeping import in_line_order, keeps_from, kept_from
from gpuledger.queue.policy.nodes import Outlook, outlook_for, outlook_of, outlooks_of
from gpuledger.queue.policy.order import Rank, Round, place_in_line, rank_by_claim, rank_of, rank_under_way
from gpuledger.queue.policy.ranking import by_rank, rows_in, teams_in
from gpuledger.queue.quotas.accounts import Account, Line
from gpuledger.queue.quotas.fit import Demand
from gpuledger.queue.snapshot import Snapshot, heir_in, once, promised_lanes, promises
from gpuledger.queue.state.state import State

MAX_SIZES = 16
"""For more, too many nodes would stand half empty at once."""
_IN_TURN = (Round.GUARANTEED, Round.WITHIN_DEPARTMENT, Round.OTHER)


class Contender(NamedTuple):
    """A request that wants nodes. Lines and pools share nodes, so any two of these can be compared."""

    rank: Rank
    line: Line
    place: Place
    in_line: Place
    wants: Wants
    lane: Lane | None = None
    """None for pods that are released, or are yet to be created."""

    @property
    def is_guaranteed(self) -> bool:
        return bool(self.line.team) and Round.PROMISED <= self.rank.round <= Round.WITHIN_DEPARTMENT

    def is_ahead_of(self, other: "Contender") -> bool:
        if self.rank.round != other.rank.round or self.rank.round <= Round.PROMISED:
            return self.rank < other.rank
        if self.line == other.line:
            return self.in_line < other.in_line
        if self.line.pool and self.line.pool == other.line.pool:
            return self.rank < other.rank
        return self.place < other.place


def head_of(snapshot: Snapshot, lane: Lane) -> Contender:
    place, team = lane.first(), lane.key.line.team
    if lane.demand.jumps_the_line:
        rank = rank_under_way(place)
    elif heir := heir_in(snapshot, lane):
        rank = rank_of(snapshot, place_of(heir), None, None)
    else:
        rank = rank_by_claim(snapshot, place, team, team and claim_of(snapshot, team, lane.demand))
    return Contender(rank, lane.key.line, place, place_in_line(snapshot, lane), lane.wants, lane)


@once
def node_keepers(snapshot: Snapshot) -> list[Contender]:
    """Of the requests of one size that merely wait, only the first. The next would not be served before it anyway."""
    if not (promises(snapshot) or "Fixed" in snapshot.tree.nodes.values()):
        return []
    found, sizes = dict[str, Contender](), set[object]()

    def is_next(pool: str | None, wants: Wants) -> bool:
        return len(sizes) < MAX_SIZES and _size_of(pool, wants) not in sizes

    rounds = (
        _IN_TURN if any(_may_lack_nodes(snapshot, ask.demand) for ask in rows_in(snapshot, None, Round.OTHER)) else ()
    )
    in_pools = chain.from_iterable(_in_pools(snapshot, each, is_next) for each in rounds)
    others = filter(None, (_keeper_in(snapshot, each) for each in _branches_out_of_turn(snapshot)))
    waiting = merge(sorted(others, key=_order), in_pools, key=_order)
    for keeper in chain(_under_way(snapshot), _promised(snapshot), waiting):
        is_kept = keeper.rank.round <= Round.PROMISED or is_next(keeper.line.pool, keeper.wants)
        if is_kept and keeper.place.id not in found:
            found[keeper.place.id] = keeper
            sizes.add(_size_of(keeper.line.pool, keeper.wants))
    return sorted(found.values(), key=lambda keeper: keeper.rank.round)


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


def _under_way(snapshot: Snapshot) -> Iterator[Contender]:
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
            yield Contender(rank_of(snapshot, place, None, None), entry.assignment.line, place, place, wants)
        elif outlook_for(snapshot, wants) != "unchecked":
            yield Contender(rank_under_way(place), Line(), place, place, wants)


def _promised(snapshot: Snapshot) -> Iterator[Contender]:
    for heir in promises(snapshot):
        place = place_of(snapshot.state.entries[heir].request)
        for lane in promised_lanes(snapshot, heir):
            yield Contender(rank_of(snapshot, place, None, None), lane.key.line, place, place, lane.wants, lane)


def _branches_out_of_turn(snapshot: Snapshot) -> Iterator[Branch]:
    """Those outside pools, and those of the teams that have a request under way, or an heir."""
    for branch in snapshot.state.waiting.with_room():
        yield from () if branch.line.pool else branch.below()
    with_heirs = (lane.key.line.team for heir in promises(snapshot) for lane in promised_lanes(snapshot, heir))
    for team in sorted({*teams_in(snapshot, None, Round.UNDER_WAY), *filter(None, with_heirs)}):
        yield from snapshot.branches_of(team)


def _in_pools(snapshot: Snapshot, round_: Round, is_next: Callable[[str, Wants], bool]) -> Iterator[Contender]:
    def look_at(branch: Branch) -> tuple[tuple[object, ...], Contender] | None:
        keeper = _keeper_in(snapshot, branch)
        return (_order(keeper), keeper) if keeper and keeper.rank.round == round_ else None

    def at_best(ask: Ask, rank: Rank) -> Rank | None:
        wants = ask.demand.wants if _may_lack_nodes(snapshot, ask.demand) else None
        return rank if wants and is_next(snapshot.tree.pools[ask.pool].top, wants) else None

    return by_rank(snapshot, None, round_, look_at, at_best)


def _keeper_in(snapshot: Snapshot, branch: Branch) -> Contender | None:
    lanes = in_line_order(snapshot, [branch]) if _may_lack_nodes(snapshot, branch.demand) else ()
    lacking = (lane for lane in lanes if _lacks_nodes(lane.demand, outlook_of(snapshot, lane)))
    lane = next((lane for lane in lacking if not kept_from(snapshot, lane)), None)
    return _as_keeper(snapshot, lane) if lane else None


def _may_lack_nodes(snapshot: Snapshot, demand: Demand) -> bool:
    return any(_lacks_nodes(demand, outlook) for outlook in outlooks_of(snapshot, demand))


def _lacks_nodes(demand: Demand, outlook: Outlook) -> bool:
    """One that has a node needs only its turn. The rest of its group may still lack theirs."""
    return outlook == "later" or (outlook == "now" and demand.completes_group)


def _order(keeper: Contender) -> tuple[object, ...]:
    return *keeper.rank, keeper.lane and keeper.lane.key.choice


def _size_of(pool: str | None, wants: Wants) -> object:
    return pool, wants.first.constraints, wants.first.models, *((want.gpus, count) for want, count in wants.pods)


def _as_keeper(snapshot: Snapshot, lane: Lane) -> Contender | None:
    """One that is neither guaranteed nor under way keeps nodes when it would keep GPUs."""
    team = lane.key.line.team
    if team and lacking_pool(snapshot, team, lane.demand, outlook_of(snapshot, lane)):
        return None  # It keeps room by count first.
    if (head := head_of(snapshot, lane)).rank.round != Round.OTHER:
        return head
    account = team or Account(lane.key.line.fair or lane.key.hardware[0])
    place, in_line = (keeps_from(snapshot, each, account) for each in (head.place, head.in_line))
    if place and in_line and (not team or fits_beside_guarantees(snapshot, team, lane.demand)):
        return head._replace(place=place, in_line=in_line)
    return None


def _is_sure_to_use_it(snapshot: Snapshot, entry: Entry) -> bool:
    footprint = entry.request.footprint
    return entry.request.id in promises(snapshot) or not (footprint.depends_on_pods or footprint.has_volumes)


def _want_of(holder: Entry) -> Want:
    return want_of(holder.request, holder.request.charge and holder.request.charge.model)


def _wants_like(holder: Entry, pods: dict[Want, int]) -> Wants:
    within = holder.request.charge and holder.request.charge.within
    topology = holder.request.footprint.topology if within else None
    return Wants(tuple(pods.items()), holder.assignment.hardware, topology=topology, within=within)
