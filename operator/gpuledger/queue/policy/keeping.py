"""Keeps freed GPUs for a large request, so that smaller ones cannot pass it for ever.

Such a request is a keeper. Nothing is set apart for it: a later request just may not take room that it needs.
"""

from collections.abc import Iterable
from itertools import islice

from gpuledger.queue.lanes.index import Branch, by_place
from gpuledger.queue.lanes.lane import Lane
from gpuledger.queue.lanes.places import Place
from gpuledger.queue.policy.borrowing import fits_beside_guarantees
from gpuledger.queue.policy.nodes import Outlook, keeps_by_count, lanes_with, outlooks_of
from gpuledger.queue.policy.order import place_in_line
from gpuledger.queue.quotas.accounts import Account, Line
from gpuledger.queue.quotas.fit import Demand
from gpuledger.queue.snapshot import Snapshot, heir_in, once


def keeps_from(snapshot: Snapshot, place: Place, account: Account) -> Place | None:
    """The place from which on a request that lacks room keeps it: its own, once it has waited long enough."""
    has_waited = place.created_at <= snapshot.now + snapshot.ahead - snapshot.state.reserve_after
    if has_waited or place.is_bumped:
        return place
    return place.after_its_priority() if snapshot.tree.order_in(account) != "FirstCome" else None


def first_keeper(
    snapshot: Snapshot, branch: Branch, prospect: Outlook, account: Account, *, own_line: bool
) -> Place | None:
    """Of the lanes with that outlook, which lack room. Users' shares under FairShare compare only within a line."""
    if branch.demand.completes_group:  # The other members' GPUs stand idle for as long as it waits.
        return next((lane.first().before_all() for lane in lanes_with(snapshot, branch, prospect)), None)
    places = _firsts(snapshot, branch, prospect, own_line=own_line)
    return min(filter(None, (keeps_from(snapshot, place, account) for place in places)), default=None)


def _firsts(snapshot: Snapshot, branch: Branch, prospect: Outlook, *, own_line: bool) -> Iterable[Place]:
    """The places of those lanes that could be first."""
    if own_line and branch.line.fair:
        return _places_by_share(snapshot, branch, prospect)
    return map(Lane.first, islice(lanes_with(snapshot, branch, prospect), 1))


@once
def _places_by_share(snapshot: Snapshot, branch: Branch, prospect: Outlook) -> list[Place]:
    return [place_in_line(snapshot, lane) for lane in lanes_with(snapshot, branch, prospect)]


@once
def kept_from(snapshot: Snapshot, lane: Lane) -> dict[Account, Place]:
    """The accounts whose room is kept for a request ahead of this lane, with that request."""
    if lane.demand.jumps_the_line or heir_in(snapshot, lane):
        return {}
    kept, key = {}, lane.key
    for account in key.enforced:
        in_turns = key.line.pool if account in key.shared else None
        if snapshot.state.waiting.keepers_for(account) and _possible_keepers(snapshot, account, in_turns):
            of_others, of_own = keepers_in(snapshot, account, lane.demand.by_count(), key.line, in_turns)
            if of_others and of_others < lane.first():
                kept[account] = of_others
            elif of_own and of_own < place_in_line(snapshot, lane):
                kept[account] = of_own
    if key.line.team and key.hardware:
        keeper = _keeper_of_guarantee(snapshot, key.line.team, lane.demand.by_count())
        if keeper and keeper < place_in_line(snapshot, lane):
            kept[Account(key.line.team.quota)] = keeper
    return kept


@once
def _keeper_of_guarantee(snapshot: Snapshot, team: Account, taken: Demand) -> Place | None:
    """While a pod waits for a node, its team's later ones may run elsewhere, but not use up its guarantee."""
    guarantee, places = snapshot.balance(team), []
    left = guarantee.after(taken)
    for branch in snapshot.branches_of(team):
        demand = branch.demand
        is_harmed = not left.fits(demand) and (guarantee.fits(taken) or guarantee.fits(demand))
        is_waiting = is_harmed and demand.whole <= guarantee.limit and "later" in outlooks_of(snapshot, demand)
        if is_waiting and (first := min(_firsts(snapshot, branch, "later", own_line=True), default=None)):
            places.append(first if guarantee.fits(demand) else keeps_from(snapshot, first, team))
    return min(filter(None, places), default=None)


@once
def keepers_in(
    snapshot: Snapshot, account: Account, demand: Demand, line: Line, in_turns: str | None
) -> tuple[Place | None, Place | None]:
    """The first that would lack room after this demand: of other lines, and of its own if that is FairShare.

    The teams of the pool `in_turns` are left out, since its turns decide among them.
    """
    left, others, own = snapshot.balance(account).after(demand), list[Place](), list[Place]()
    for branch, prospect in _possible_keepers(snapshot, account, in_turns):
        is_own = bool(line.fair) and branch.line == line
        if not left.fits(branch.demand) and (
            place := first_keeper(snapshot, branch, prospect, account, own_line=is_own)
        ):
            (own if is_own else others).append(place)
    return min(others, default=None), min(own, default=None)


@once
def _possible_keepers(snapshot: Snapshot, account: Account, in_turns: str | None) -> list[tuple[Branch, Outlook]]:
    balance = snapshot.balance(account)
    return [
        (each, prospect)
        for each in snapshot.state.waiting.keepers_for(account)
        if each.listed and not (in_turns and each.line.pool == in_turns)
        for prospect in outlooks_of(snapshot, each.demand)
        if not balance.fits(each.demand) or _keeps_what_it_has(snapshot, each, prospect)
        if keeps_by_count(snapshot, prospect, account) and all(above.passes for above in each.upwards())
        if not (team := each.line.team) or fits_beside_guarantees(snapshot, team, each.demand)
    ]


def _keeps_what_it_has(snapshot: Snapshot, branch: Branch, prospect: Outlook) -> bool:
    """Since that would be gone by the time that a crossed account or a node has room."""
    assert branch.stop
    is_own_cap = not branch.line.pool and snapshot.tree.is_own_cap(branch.stop)
    return branch.stop.crossed or prospect == "later" or (prospect == "now" and is_own_cap)


def in_line_order(snapshot: Snapshot, branches: list[Branch]) -> Iterable[Lane]:
    """The lanes below these branches of one line. It may leave out those from which room is plainly kept."""
    if branches and branches[0].line.fair:
        return sorted(by_place(branches), key=lambda lane: place_in_line(snapshot, lane))
    return by_place(branches, lambda lane: kept_from(snapshot, lane))
