"""Who goes next, and why. The words are in docs/reference/glossary.md.

A step goes through the heads of the lanes in order, and releases the first that passes the check, onto the fullest
node that can take it. Failing that, it closes a booking that is no longer needed, or evicts.

ORDER. Members of started groups, and replacements, come first. The others go by priority, and then by age. A bump is
the highest priority. A FairShare quota or a pool has the place of its first request in this order, and then chooses:

- FairShare takes, within a priority, the user who holds least. Recent use counts too.
- A pool goes by rounds, in which priority counts only within a team (policy/turns.py):
  1. members of started groups, replacements, and heirs;
  2. requests within their team's guarantee: of each team's first, the oldest;
  3. requests within their department's guarantee, in the order of round 4;
  4. borrowers: the department, and in it the team, with the least loan for its weight. Recent use counts too.

CHECK. A head needs room in each of its accounts, and a node if its nodes are fixed. None of that room may be kept for
a request that is ahead of it in the order (policy/check.py).

KEEPING. A head that lacks room is passed over, and in a pool the turn goes on. It becomes a keeper after
`--reserve-after`, or at once if it is bumped or within a guarantee. The GPUs that it needs are then kept from all
behind it (policy/keeping.py). If it lacks a fixed node, it keeps the emptiest one that suits it, and the room in its
own limits. The other nodes go on filling (policy/kept_nodes.py). One exception spares idle GPUs: in rounds 2 and 3,
another team's head of the same round may take kept GPUs, though no kept node.

EVICTION comes only when no head at all can start, and only where a quota asks for it (eviction/). `timeouts` take
holders that do not start, run too long or are idle. Once a request has waited for the rule's `after`, `reclaim` takes
borrowers for one within a guarantee, and `preempt` takes its own team's lower priorities. Services go last, and of the
others the lowest priority and then the youngest first. A group goes whole, and nobody unless the request would start.
"""

from collections import deque
from collections.abc import Iterator
from functools import partial

from gpuledger.queue.actions import Recharge, Release, close_a_booking, release_head_of
from gpuledger.queue.eviction.due import evictions_due
from gpuledger.queue.eviction.evictions import Evict
from gpuledger.queue.lanes.index import Branch, by_place
from gpuledger.queue.lanes.lane import Lane
from gpuledger.queue.policy.check import check_head
from gpuledger.queue.policy.seating import on_best_model
from gpuledger.queue.policy.turns import has_free_gpus, turns_in
from gpuledger.queue.skipping import accounts_closed_to, by_share, skip_until_room_changes
from gpuledger.queue.snapshot import Snapshot

Action = Release | Recharge | Evict


def next_action(snapshot: Snapshot, *, evict: bool) -> Action | None:
    """Without `evict`, it leaves evictions to a caller that can carry them out."""
    action: Action | None = None
    turned_away = []
    for lane in lanes_in_order(snapshot):
        if check_head(snapshot, lane).fits:
            # A request that accepts several GPU models heads a lane for each.
            action = release_head_of(snapshot, on_best_model(snapshot, lane))
            break
        turned_away.append(lane)
    skip_until_room_changes(snapshot, turned_away)  # This saves work, and changes no decision.
    return action or close_a_booking(snapshot) or (next(evictions_due(snapshot), None) if evict else None)


def lanes_in_order(snapshot: Snapshot) -> Iterator[Lane]:
    """Lanes with a full account are left out. They may still be keepers, which the check finds by itself."""
    waiting = snapshot.state.waiting
    if not (branches := waiting.with_room()):  # One for each pool, and for each line outside pools. They are in order.
        return

    # Members of started groups, and replacements. A pool sees to its own.
    if waiting.has_groups_or_services:
        outside_pools = (each for branch in branches if not branch.line.pool for each in branch.below())
        yield from by_place(each for each in outside_pools if each.demand.jumps_the_line)

    # All others by priority and age, with each pool and FairShare quota put in at the place of its first request.
    plain = [each for each in branches if not each.line.takes_turns]
    choosing = deque(each for each in branches if each.line.takes_turns)
    for lane in by_place(plain, partial(accounts_closed_to, snapshot)):
        while choosing and choosing[0].first() < lane.first():
            yield from _choice_of(snapshot, choosing.popleft())
        yield lane
    for branch in choosing:
        yield from _choice_of(snapshot, branch)


def _choice_of(snapshot: Snapshot, branch: Branch) -> Iterator[Lane]:
    if not (pool := branch.line.pool):
        yield from by_share(snapshot, branch)  # A FairShare quota's lanes, by their users' use.
    elif has_free_gpus(snapshot, pool) and (lane := turns_in(snapshot, pool).next):
        yield lane  # The first in the pool's rounds that can start, and from which nothing is kept.
