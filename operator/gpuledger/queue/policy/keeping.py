"""Keeps freed GPUs for a large request, so that smaller ones cannot pass it for ever.

Such a request is a keeper. Nothing is set apart for it: a later request just may not take room that it needs.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from gpuledger.queue.lanes.index import Branch, by_place
from gpuledger.queue.lanes.lane import Lane
from gpuledger.queue.lanes.places import Place
from gpuledger.queue.policy.borrowing import claim_of, fits_beside_guarantees
from gpuledger.queue.policy.nodes import Outlook, keeps_by_count, lanes_with, outlook_of, outlooks_of
from gpuledger.queue.policy.order import place_in_line
from gpuledger.queue.quotas.accounts import Account
from gpuledger.queue.quotas.fit import Demand
from gpuledger.queue.snapshot import Snapshot, heir_in, once


class Keeper(NamedTuple):
    place: Place
    """In its line."""
    lane: Lane


def keeps_from(snapshot: Snapshot, place: Place, account: Account) -> Place | None:
    """The place from which on a request that lacks room keeps it: its own, once it has waited long enough."""
    has_waited = place.created_at <= snapshot.now + snapshot.ahead - snapshot.state.reserve_after
    if has_waited or place.is_bumped:
        return place
    return place.after_its_priority() if snapshot.tree.order_in(account) != "FirstCome" else None


def first_keepers(snapshot: Snapshot, branch: Branch, outlook: Outlook, account: Account) -> list[Keeper]:
    """Of the lanes with that outlook, which lack room: the first in their line, and the first towards other lines."""
    lanes = _leading(snapshot, branch, outlook)
    if branch.demand.completes_group:  # The other members' GPUs stand idle for as long as it waits.
        return [Keeper(lane.first().before_all(), lane) for lane in islice(lanes, 1)]
    places = ((keeps_from(snapshot, place_in_line(snapshot, lane), account), lane) for lane in lanes)
    keepers = [Keeper(place, lane) for place, lane in places if place]
    return [min(keepers, key=lambda each: each.place), keepers[0]] if len(keepers) > 1 else keepers


def _leading(snapshot: Snapshot, branch: Branch, outlook: Outlook) -> Iterator[Lane]:
    """Those that could be first in their line, the oldest first."""
    return islice(lanes_with(snapshot, branch, outlook), None if branch.line.fair else 1)


@once
def kept_from(snapshot: Snapshot, lane: Lane) -> dict[Account, Place]:
    """The accounts whose room is kept for a request ahead of this lane, with that request."""
    if lane.demand.jumps_the_line or heir_in(snapshot, lane):
        return {}
    kept, key = {}, lane.key
    for account in key.enforced:
        in_turns = key.line.pool if account in key.shared else None
        if snapshot.state.waiting.keepers_for(account) and _possible_keepers(snapshot, account, in_turns):
            keepers = keepers_in(snapshot, account, lane.demand.by_count(), in_turns)
            if place := next((each.place for each in keepers if _is_ahead(snapshot, each, lane, account)), None):
                kept[account] = place
    if key.line.team and key.hardware:
        keeper = _keeper_of_guarantee(snapshot, key.line.team, lane.demand.by_count())
        if keeper and keeper < place_in_line(snapshot, lane):
            kept[Account(key.line.team.quota)] = keeper
    return kept


def _is_ahead(snapshot: Snapshot, keeper: Keeper, lane: Lane, account: Account) -> bool:
    line, theirs = lane.key.line, keeper.lane.key.line
    is_earlier = keeper.place.without_share() < lane.first()
    if theirs == line:
        # Between lines age counts, and not FairShare. Unless it lacks something, that could close a circle of keepers.
        return keeper.place < place_in_line(snapshot, lane) and (is_earlier or lacks_anything(snapshot, keeper.lane))
    is_on_pools_nodes = theirs.pool == line.pool and account in snapshot.tree.all_nodes
    return is_earlier and not (line.team and is_on_pools_nodes and claim_of(snapshot, line.team, lane.demand))


@once
def lacks_anything(snapshot: Snapshot, lane: Lane) -> bool:
    """Besides its turn, and room that is kept for others."""
    has_room = all(balance.fits(lane.demand) for balance in snapshot.balances(lane).values())
    return not has_room or outlook_of(snapshot, lane) == "later"


@once
def _keeper_of_guarantee(snapshot: Snapshot, team: Account, taken: Demand) -> Place | None:
    """While a pod waits for a node, its team's later ones may run elsewhere, but not use up its guarantee."""
    guarantee, places = snapshot.balance(team), []
    left = guarantee.after(taken)
    for branch in snapshot.branches_of(team):
        demand = branch.demand
        is_harmed = not left.fits(demand) and (guarantee.fits(taken) or guarantee.fits(demand))
        is_waiting = is_harmed and demand.whole <= guarantee.limit and "later" in outlooks_of(snapshot, demand)
        lanes = _leading(snapshot, branch, "later") if is_waiting else ()
        if first := min((place_in_line(snapshot, lane) for lane in lanes), default=None):
            places.append(first if guarantee.fits(demand) else keeps_from(snapshot, first, team))
    return min(filter(None, places), default=None)


@once
def keepers_in(snapshot: Snapshot, account: Account, demand: Demand, in_turns: str | None) -> list[Keeper]:
    """Those that would lack room after this demand."""
    left = snapshot.balance(account).after(demand)
    return [each for each in _possible_keepers(snapshot, account, in_turns) if not left.fits(each.lane.demand)]


@once
def _possible_keepers(snapshot: Snapshot, account: Account, in_turns: str | None) -> list[Keeper]:
    """The teams of the pool `in_turns` are left out, since its turns decide among them."""
    balance = snapshot.balance(account)
    keepers = (
        keeper
        for each in snapshot.state.waiting.keepers_for(account)
        if each.listed and not (in_turns and each.line.pool == in_turns)
        for outlook in outlooks_of(snapshot, each.demand)
        if keeps_by_count(snapshot, outlook, account)
        if not balance.fits(each.demand) or _keeps_what_it_has(snapshot, each, outlook)
        if all(above.passes for above in each.upwards())
        if not (team := each.line.team) or fits_beside_guarantees(snapshot, team, each.demand)
        for keeper in first_keepers(snapshot, each, outlook, account)
    )
    return sorted(keepers, key=lambda keeper: keeper.place.without_share())


def _keeps_what_it_has(snapshot: Snapshot, branch: Branch, outlook: Outlook) -> bool:
    """Since that would be gone by the time that a crossed account or a node has room."""
    if not (stop := branch.stop) or stop.account in snapshot.tree.all_nodes:
        return False  # It keeps a node instead, once its own limits have room.
    # A node that could take it may be kept for another.
    return stop.crossed or outlook == "later" or (outlook == "now" and stop.is_innermost and not branch.line.pool)


def in_line_order(snapshot: Snapshot, branches: list[Branch]) -> Iterable[Lane]:
    """The lanes below these branches of one line. It may leave out those from which room is plainly kept."""
    if branches and branches[0].line.fair:
        return sorted(by_place(branches), key=lambda lane: place_in_line(snapshot, lane))
    return by_place(branches, lambda lane: kept_from(snapshot, lane))
