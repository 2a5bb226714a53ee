"""Who goes next, and why. The words are in docs/development/architecture.md.

The loop takes the heads of the lanes in order, and checks each:

- The first that fits all its accounts is released, onto the fullest node that can take it (policy/seating.py). Where
  nodes are fixed, it fits only if there is such a node (policy/nodes.py).
- One that lacks room waits, and later ones may pass it. After `--reserve-after`, or at once if it is bumped, it keeps
  room: `check` then turns away any later request that would take the GPUs (policy/keeping.py) or the nodes
  (policy/kept_nodes.py) that it needs.
- If none can start, holders that have timed out are evicted. So are borrowers for the requests that wait within a
  guarantee, and a team's own lower priorities for its urgent ones (eviction/).

The order is by priority, then age. A pool has the place of its first request, and gives it to one of its teams
(policy/turns.py). Priority counts only within a team:

1. to members of started groups, replacements, and requests for which pods have been evicted;
2. to the oldest request within its team's guarantee, and then within a department's. Room is kept for those at once;
3. to the department, and in that to the team, that has borrowed least for its weight.
"""

from collections import deque
from collections.abc import Iterator
from functools import partial

from gpuledger.queue.actions import Recharge, Release, close_a_booking, release_head_of
from gpuledger.queue.eviction.due import evictions_due, next_eviction
from gpuledger.queue.eviction.evictions import Evict
from gpuledger.queue.lanes.index import Branch, walk
from gpuledger.queue.lanes.lane import Lane
from gpuledger.queue.policy.check import verdict_on
from gpuledger.queue.policy.keeping import in_order
from gpuledger.queue.policy.seating import best_model
from gpuledger.queue.policy.turns import turns_in
from gpuledger.queue.skipping import closed_to, skip_from_now_on
from gpuledger.queue.snapshot import Snapshot

TURN_SECONDS = 300
"""Past use fades all the time. While that could change whose turn it is, a caller should look this often."""

Action = Release | Recharge | Evict


def next_action(snapshot: Snapshot, *, evict: bool) -> Action | None:
    action: Action | None = None
    turned_away = []
    for lane in heads(snapshot):
        if verdict_on(snapshot, lane).fits:
            action = release_head_of(snapshot, best_model(snapshot, lane))
            break
        turned_away.append(lane)
    skip_from_now_on(snapshot, turned_away)
    return action or close_a_booking(snapshot) or (next(evictions_due(snapshot), None) if evict else None)


def heads(snapshot: Snapshot) -> Iterator[Lane]:
    """The lanes that have room in their own accounts, in the order in which they may go."""
    if not (lines := snapshot.state.waiting.lines_with_room()):
        return

    # First the members of started groups, and replacements. A pool sees to its own.
    if snapshot.state.waiting.of_owner:
        outside_pools = (each for line in lines if not line.shape.line.pool for each in line.passing())
        yield from walk(each for each in outside_pools if each.shape.demand.jumps_the_line)

    # Then by priority and age. A pool or a FairShare quota has the place of its first pod, and chooses who takes it.
    singly = [line for line in lines if not line.shape.line.takes_turns]
    by_turns = deque(line for line in lines if line.shape.line.takes_turns)
    for lane in walk(singly, partial(closed_to, snapshot)):
        while by_turns and by_turns[0].first() < lane.first():
            yield from _choice_of(snapshot, by_turns.popleft())
        yield lane
    for line in by_turns:
        yield from _choice_of(snapshot, line)


def next_due(snapshot: Snapshot) -> float:
    """After a step that did nothing: when the next might do something, though no request comes or goes."""
    state = snapshot.state
    times = [state.next_due, next_eviction(snapshot), *state.evidence.refused_until.values()]
    times += (each.until for each in state.evidence.promises.values() if each.until > snapshot.now)
    if any(line.shape.line.takes_turns and _has_free_gpus(snapshot, line) for line in state.waiting.lines_with_room()):
        times.append(snapshot.now + TURN_SECONDS)
    return min(times)


def _choice_of(snapshot: Snapshot, line: Branch) -> Iterator[Lane]:
    if not (pool := line.shape.line.pool):
        yield from in_order(snapshot, [line])
    elif _has_free_gpus(snapshot, line) and (lane := turns_in(snapshot, pool).next):
        yield lane


def _has_free_gpus(snapshot: Snapshot, line: Branch) -> bool:
    shared = snapshot.tree.pools[pool].shared if (pool := line.shape.line.pool) else ()
    return all(balance.used < balance.limit for balance in map(snapshot.balance, shared))
