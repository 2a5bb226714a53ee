"""Who is ahead: of the requests in a line, and of the teams in a pool."""

import math

from gpuledger.queue.lanes.lane import Lane
from gpuledger.queue.lanes.places import Place
from gpuledger.queue.quotas.accounts import Account
from gpuledger.queue.snapshot import Snapshot

_DIGITS = 8
"""Two histories that differ only by rounding, as across a restart, must come to one order."""


def place_in_line(snapshot: Snapshot, lane: Lane, place: Place | None = None) -> Place:
    """Of the lane's first request, or of the one at `place`. Under FairShare, the user who has used least is ahead."""
    place = place or lane.first()
    if not (fair := lane.key.line.fair):
        return place
    user = Account(fair, "user", snapshot.state.entries[place.id].request.user)
    return place.with_share(round(snapshot.share(user), _DIGITS))


def rank_among_guarantees(snapshot: Snapshot, team: Account, place: Place) -> tuple[float, Place]:
    """By age. But what was evicted for one pod is not for an older one that has only just come to fit."""
    return snapshot.state.memory.needs.get(team.quota, {}).get(place.id, math.inf), place.among_teams()


def rank_among_borrowers(snapshot: Snapshot, team: Account) -> float:
    """The team that has borrowed least for its weight is ahead."""
    return round(snapshot.share(team) / snapshot.tree.weight_of(team), _DIGITS)
