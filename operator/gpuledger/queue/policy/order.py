"""Who is ahead: of the requests in a line, and of the teams in a pool.

Releases, kept nodes, reclaim and the places in line that people see all go by this.
"""

from enum import IntEnum
from typing import NamedTuple

from gpuledger.queue.lanes.lane import Lane
from gpuledger.queue.lanes.places import Place
from gpuledger.queue.quotas.accounts import Account
from gpuledger.queue.snapshot import Snapshot, promises

_DIGITS = 8
"""Two histories that differ only by rounding, as across a restart, must come to one order."""


class Round(IntEnum):
    UNDER_WAY = 0
    """It or its group has been released, or it replaces a pod."""
    PROMISED = 1
    """Pods were evicted for it. What they free is not for an older one that has only just come to fit."""
    GUARANTEED = 2
    WITHIN_DEPARTMENT = 3
    """It borrows, within the guarantee of a department."""
    OTHER = 4


class Rank(NamedTuple):
    """The least goes first."""

    round: Round
    score: tuple[float, ...]
    """When it was promised its room, or else what it has borrowed."""
    place: Place


def place_in_line(snapshot: Snapshot, lane: Lane, place: Place | None = None) -> Place:
    """Of the lane's first request, or of the one at `place`. Under FairShare, the user who has used least is ahead."""
    place, user = place or lane.first(), lane.key.user
    return place.with_share(round(snapshot.share(user), _DIGITS)) if user else place


def rank_of(snapshot: Snapshot, place: Place, team: Account | None, claim: Account | None) -> Rank:
    """`claim` is the guarantee that it is within."""
    if promise := promises(snapshot).get(place.id):
        return Rank(Round.PROMISED, (promise.made_at,), place.among_teams())
    return rank_by_claim(snapshot, place, team, claim)


def rank_by_claim(snapshot: Snapshot, place: Place, team: Account | None, claim: Account | None) -> Rank:
    """Whatever it was promised, since a promise holds on one model only."""
    if not team:
        return Rank(Round.OTHER, (), place)
    if claim == team:
        return Rank(Round.GUARANTEED, (), place.among_teams())
    return Rank(Round.WITHIN_DEPARTMENT if claim else Round.OTHER, borrowed_by(snapshot, team), place.among_teams())


def rank_under_way(place: Place) -> Rank:
    return Rank(Round.UNDER_WAY, (), place.among_teams())


def borrowed_by(snapshot: Snapshot, team: Account) -> tuple[float, ...]:
    """For its weight, and from the top down, so that two teams are judged where their branches part."""
    tree = snapshot.tree
    return tuple(round(snapshot.share(level) / tree.weight_of(level), _DIGITS) for level in reversed(tree.levels(team)))
