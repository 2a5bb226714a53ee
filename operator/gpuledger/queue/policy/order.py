"""Who is ahead: of the requests in a line, and of the teams in a pool."""

import math

from gpuledger.queue.lanes.lane import Lane
from gpuledger.queue.lanes.places import Place
from gpuledger.queue.quotas.accounts import Account
from gpuledger.queue.snapshot import Snapshot, promises

_DIGITS = 8
"""Two histories that differ only by rounding, as across a restart, must come to one order."""


def place_in_line(snapshot: Snapshot, lane: Lane, place: Place | None = None) -> Place:
    """Of the lane's first request, or of the one at `place`. Under FairShare, the user who has used least is ahead."""
    place = place or lane.first()
    if not (fair := lane.key.line.fair):
        return place
    user = Account(fair, "user", snapshot.state.entries[place.id].request.user)
    return place.with_share(round(snapshot.share(user), _DIGITS))


Shares = tuple[float, ...]


def rank_among_guarantees(
    snapshot: Snapshot, team: Account, claim: Account, place: Place
) -> tuple[Shares, float, Place]:
    """By age. But what was evicted for one pod is not for an older one that has only just come to fit.

    Those that borrow within their department's guarantee come after those within their own team's.
    """
    promise = promises(snapshot).get(place.id)
    shares = () if claim == team else rank_among_borrowers(snapshot, team)
    return (0,) if promise and shares else shares, promise.made_at if promise else math.inf, place.among_teams()


def rank_among_borrowers(snapshot: Snapshot, team: Account) -> Shares:
    """Where two teams' branches part, the side that has borrowed least for its weight is ahead."""
    tree = snapshot.tree
    return tuple(round(snapshot.share(level) / tree.weight_of(level), _DIGITS) for level in reversed(tree.levels(team)))
