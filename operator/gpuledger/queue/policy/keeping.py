"""Keeps freed GPUs for a large request, so that smaller ones cannot pass it for ever.

Such a request is a keeper. Nothing is set apart for it: a later request just may not take room that it needs.
"""

from collections.abc import Iterable, Iterator

from gpuledger.queue.lanes.index import Branch, walk
from gpuledger.queue.lanes.lane import Lane
from gpuledger.queue.lanes.places import Place
from gpuledger.queue.policy.borrowing import fits_beside_guarantees
from gpuledger.queue.policy.order import place_in_line
from gpuledger.queue.quotas.accounts import Account, Line
from gpuledger.queue.quotas.fit import Demand
from gpuledger.queue.snapshot import Snapshot, once


def keeps_from(snapshot: Snapshot, place: Place, account: Account) -> Place | None:
    """The place from which on a request that lacks room keeps it: its own, once it has waited long enough."""
    if place.created_at <= snapshot.now + snapshot.ahead - snapshot.state.reserve_after or place.is_bumped:
        return place
    return place.after_its_priority() if snapshot.tree.order_in(account) != "FirstCome" else None


def first_keeper(snapshot: Snapshot, branches: Iterable[Branch], account: Account, *, own_line: bool) -> Place | None:
    """Of these, which lack room. Users' shares under FairShare compare only within a line."""

    def places(branch: Branch) -> Iterator[Place | None]:
        if branch.shape.demand.completes_group:  # The other members' GPUs stand idle for as long as it waits.
            yield branch.first().before_all()
        elif own_line and branch.shape.line.fair:
            yield from (keeps_from(snapshot, place_in_line(snapshot, lane), account) for lane in walk([branch]))
        else:
            yield keeps_from(snapshot, branch.first(), account)

    return min((place for branch in branches for place in places(branch) if place), default=None)


def kept_from(snapshot: Snapshot, lane: Lane) -> dict[Account, Place]:
    """The accounts whose room is kept for a request ahead of this lane, with that request."""
    kept, key = {}, lane.key
    for account in () if lane.demand.jumps_the_line else key.enforced:
        if snapshot.state.waiting.keepers_for(account) and _possible_keepers(snapshot, account):
            of_others, of_own = keepers_in(snapshot, account, lane.demand, key.line, account in key.shared)
            if of_others and of_others < lane.first():
                kept[account] = of_others
            elif of_own and of_own < place_in_line(snapshot, lane):
                kept[account] = of_own
    return kept


@once
def keepers_in(
    snapshot: Snapshot, account: Account, demand: Demand, line: Line, takes_turns: bool
) -> tuple[Place | None, Place | None]:
    """The first that would lack room after this demand: of other lines, and of its own if that is FairShare.

    Where the demand's pool `takes_turns` in the account, those decide among the pool's teams.
    """
    left = snapshot.balance(account).after(demand)
    lacking = [each for each in _possible_keepers(snapshot, account) if not left.fits(each.shape.demand)]
    lacking = [each for each in lacking if not (takes_turns and each.shape.line.pool == line.pool)]
    own = [each for each in lacking if line.fair and each.shape.line == line]
    others = (each for each in lacking if each not in own)
    return first_keeper(snapshot, others, account, own_line=False), first_keeper(snapshot, own, account, own_line=True)


@once
def _possible_keepers(snapshot: Snapshot, account: Account) -> list[Branch]:
    """In crossed accounts a request also keeps the room that it has, or that would be gone when the other has some."""
    balance = snapshot.balance(account)
    return [
        each
        for each in snapshot.state.waiting.keepers_for(account)
        if each.listed and (each.crossed or not balance.fits(each.shape.demand))
        if all(above.passes for above in each.upwards())
        if not (team := each.shape.line.team) or fits_beside_guarantees(snapshot, team, each.shape.demand)
    ]


def in_order(snapshot: Snapshot, branches: list[Branch]) -> Iterable[Lane]:
    """The lanes below these branches of one line. It may leave out those from which room is plainly kept."""
    if branches and branches[0].shape.line.fair:
        return sorted(walk(branches), key=lambda lane: place_in_line(snapshot, lane))
    return walk(branches, closed_to=lambda lane: kept_from(snapshot, lane))
