"""Keeps freed GPUs for a large request, so that smaller ones cannot pass it for ever.

Such a request is a keeper. Nothing is set apart for it: a later request just may not take room that it needs.
"""

from collections.abc import Iterable, Iterator
from itertools import islice

from gpuledger.queue.lanes.index import Branch, by_place
from gpuledger.queue.lanes.lane import Lane
from gpuledger.queue.lanes.places import Place
from gpuledger.queue.policy.borrowing import fits_beside_guarantees
from gpuledger.queue.policy.nodes import keeps_by_count, outlook_of
from gpuledger.queue.policy.order import place_in_line
from gpuledger.queue.quotas.accounts import Account, Line
from gpuledger.queue.quotas.fit import Balance, Demand
from gpuledger.queue.snapshot import Snapshot, heir_in, once


def keeps_from(snapshot: Snapshot, place: Place, account: Account) -> Place | None:
    """The place from which on a request that lacks room keeps it: its own, once it has waited long enough."""
    has_waited = place.created_at <= snapshot.now + snapshot.ahead - snapshot.state.reserve_after
    if has_waited or place.is_bumped:
        return place
    return place.after_its_priority() if snapshot.tree.order_in(account) != "FirstCome" else None


def first_keeper(snapshot: Snapshot, branches: Iterable[Branch], account: Account, *, own_line: bool) -> Place | None:
    """Of these, which lack room. Users' shares under FairShare compare only within a line."""

    def places(branch: Branch) -> Iterator[Place | None]:
        if branch.demand.completes_group:  # The other members' GPUs stand idle for as long as it waits.
            yield branch.first().before_all()
        elif own_line and branch.line.fair:
            yield from (keeps_from(snapshot, place_in_line(snapshot, lane), account) for lane in by_place([branch]))
        else:
            yield keeps_from(snapshot, branch.first(), account)

    return min((place for branch in branches for place in places(branch) if place), default=None)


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
        if is_harmed and demand.whole <= guarantee.limit and outlook_of(snapshot, demand) == "later":
            lanes = islice(by_place([branch]), None if branch.line.fair else 1)
            first = min(place_in_line(snapshot, lane) for lane in lanes)
            places.append(first if guarantee.fits(demand) else keeps_from(snapshot, first, team))
    return min(filter(None, places), default=None)


@once
def keepers_in(
    snapshot: Snapshot, account: Account, demand: Demand, line: Line, in_turns: str | None
) -> tuple[Place | None, Place | None]:
    """The first that would lack room after this demand: of other lines, and of its own if that is FairShare.

    The teams of the pool `in_turns` are left out, since its turns decide among them.
    """
    left = snapshot.balance(account).after(demand)
    lacking = [each for each in _possible_keepers(snapshot, account, in_turns) if not left.fits(each.demand)]
    own = [each for each in lacking if line.fair and each.line == line]
    others = (each for each in lacking if each not in own)
    return first_keeper(snapshot, others, account, own_line=False), first_keeper(snapshot, own, account, own_line=True)


@once
def _possible_keepers(snapshot: Snapshot, account: Account, in_turns: str | None) -> list[Branch]:
    balance = snapshot.balance(account)
    return [
        each
        for each in snapshot.state.waiting.keepers_for(account)
        if each.listed and not (in_turns and each.line.pool == in_turns)
        if _has_cause(snapshot, each, balance) and keeps_by_count(snapshot, each.demand, account)
        if all(above.passes for above in each.upwards())
        if not (team := each.line.team) or fits_beside_guarantees(snapshot, team, each.demand)
    ]


def _has_cause(snapshot: Snapshot, branch: Branch, balance: Balance) -> bool:
    """A request also keeps the room that it has, if that would be gone when a crossed account or a node has some."""
    demand = branch.demand
    return branch.crossed or not balance.fits(demand) or outlook_of(snapshot, demand) == "later"


def in_line_order(snapshot: Snapshot, branches: list[Branch]) -> Iterable[Lane]:
    """The lanes below these branches of one line. It may leave out those from which room is plainly kept."""
    if branches and branches[0].line.fair:
        return sorted(by_place(branches), key=lambda lane: place_in_line(snapshot, lane))
    return by_place(branches, lambda lane: kept_from(snapshot, lane))
