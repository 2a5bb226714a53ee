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

1. to members of started groups, replacements, and requests that have preempted;
2. to the oldest request within its team's guarantee, and then within a department's. Room is kept for those at once;
3. to the department, and in that to the team, that has borrowed least for its weight.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from heapq import merge
from operator import attrgetter
from typing import NamedTuple

from gpuledger.model.pods.charge import Charge
from gpuledger.model.requests import Request
from gpuledger.model.requirements import Requirement
from gpuledger.queue.eviction.evictions import Evict
from gpuledger.queue.eviction.making_room import making_room, next_need
from gpuledger.queue.eviction.timeouts import next_timeout, timed_out
from gpuledger.queue.lanes.index import Branch, walk
from gpuledger.queue.lanes.lane import Lane
from gpuledger.queue.policy.check import check_lane
from gpuledger.queue.policy.keeping import in_order
from gpuledger.queue.policy.seating import best_model, seat_for
from gpuledger.queue.policy.turns import turns_in
from gpuledger.queue.policy.verdict import Verdict
from gpuledger.queue.quotas.accounts import Account
from gpuledger.queue.snapshot import Snapshot, once, promises
from gpuledger.queue.state.state import State

TURN_SECONDS = 300
"""Past use fades all the time. While that could change whose turn it is, a caller should look this often."""


class Release(NamedTuple):
    request: Request
    """As it is once released."""
    charge: Charge
    nominee: str | None = None
    """The node to name to the scheduler."""
    pin: tuple[Requirement, ...] = ()
    """To add to its required node affinity."""


class Recharge(NamedTuple):
    """A new charge for a request that was released earlier."""

    request: Request
    charge: Charge


Action = Release | Recharge | Evict


def next_action(state: State, *, evict: bool) -> Action | None:
    snapshot, turned_away = Snapshot(state), []
    for lane in heads(snapshot):
        verdict = _verdict_on(snapshot, lane)
        if verdict.fits:
            action: Action | None = _release(snapshot, best_model(snapshot, lane))
            break
        turned_away.append((lane, verdict))
    else:
        action = _spent_booking(snapshot)
    _skip_from_now_on(state, turned_away if turned_away and not promises(snapshot) else [])
    if not action and evict and _could_evict(state):
        action = next(evictions(snapshot), None)
    return action


def heads(snapshot: Snapshot) -> Iterator[Lane]:
    """The lanes that have room in their own accounts, in the order in which they may go."""
    if not (lines := snapshot.state.waiting.lines_with_room()):
        return

    # First the members of started groups, and replacements. A pool sees to its own.
    if snapshot.state.waiting.of_owner:
        outside_pools = (each for line in lines if not line.shape.line.pool for each in line.passing())
        yield from walk(each for each in outside_pools if each.shape.demand.jumps_the_line)

    # Then by priority and age. A pool or a FairShare quota has the place of its first pod, and chooses who takes it.
    singly = in_order(
        snapshot, [line for line in lines if not line.shape.line.takes_turns], partial(_closed_to, snapshot)
    )
    by_turns = deque(line for line in lines if line.shape.line.takes_turns)
    for lane in singly:
        while by_turns and by_turns[0].first() < lane.first():
            yield from _choice_of(snapshot, by_turns.popleft())
        yield lane
    for line in by_turns:
        yield from _choice_of(snapshot, line)


def evictions(snapshot: Snapshot) -> Iterator[Evict]:
    """The longest due first, so that under a rate limit each gets its turn."""
    return merge(timed_out(snapshot), making_room(snapshot), key=attrgetter("due_since"))


def next_due(snapshot: Snapshot) -> float:
    """After a step that did nothing: when the next might do something, though no request comes or goes."""
    state, times = snapshot.state, [snapshot.state.next_due, *snapshot.state.evidence.refused_until.values()]
    times += (each.until for each in state.evidence.promises.values() if each.until > snapshot.now)
    for line in state.waiting.lines_with_room():
        if line.shape.line.takes_turns and _has_free_gpus(snapshot, line):
            times.append(snapshot.now + TURN_SECONDS)
    if _could_evict(state):
        times += next_timeout(snapshot), next_need(snapshot)
    return min(times)


def _could_evict(state: State) -> bool:
    has_needs = (state.tree.reclaiming or state.tree.preempts) and (state.waiting.lanes or state.tallies.without_node)
    return bool(has_needs or state.tallies.deadlines or state.evidence.idle_since)


def _has_free_gpus(snapshot: Snapshot, line: Branch) -> bool:
    shared = snapshot.tree.pools[pool].shared if (pool := line.shape.line.pool) else ()
    return all(balance.used < balance.limit for balance in map(snapshot.balance, shared))


def _choice_of(snapshot: Snapshot, line: Branch) -> Iterable[Lane]:
    if not (pool := line.shape.line.pool):
        yield from in_order(snapshot, [line])
    elif _has_free_gpus(snapshot, line) and (lane := turns_in(snapshot, pool).next):
        yield lane


@once
def _verdict_on(snapshot: Snapshot, lane: Lane) -> Verdict:
    return check_lane(lane, snapshot)


def _closed_to(snapshot: Snapshot, lane: Lane) -> list[Account]:
    """What holds one lane holds the later ones of its shape too, unless one of those has been promised its room."""
    waits = _verdict_on(snapshot, lane).waits
    alike = (wait for wait in waits if lane.key.hardware or not wait.on_nodes) if not promises(snapshot) else ()
    return [wait.account for wait in alike if wait.account]


def _release(snapshot: Snapshot, lane: Lane) -> Release:
    request = snapshot.first_in(lane)
    seat, charge = (
        seat_for(snapshot, lane, request),
        snapshot.state.assignment_on(request, lane.key.model).charge_for(request),
    )
    charge = charge._replace(model=lane.key.model or None, node=seat.node, within=seat.within)
    if group := lane.key.group:
        size = lane.size if group.source or group.basis != "gpu-pods" else None
        charge = charge._replace(group=group.name, booking=lane.booking, group_size=size)
    released = request._replace(stage="holding", charge=charge, released_at=snapshot.now // 1)
    return Release(released, charge, seat.node if seat.may_be_named else None, seat.pin)


def _spent_booking(snapshot: Snapshot) -> Recharge | None:
    """Makes a full group's earlier members show its booking as spent too."""
    for roster in snapshot.state.holds.outdated.values():
        request = snapshot.state.entries[roster.showing_room[-1]].request
        if request.charge and request.charge.booking:
            charge = request.charge._replace(booking=request.charge.booking._replace(left=0))
            return Recharge(request._replace(charge=charge), charge)
    return None


def _skip_from_now_on(state: State, turned_away: list[tuple[Lane, Verdict]]) -> None:
    """Only for speed: a lane from which room is kept is not asked again until that changes."""
    for lane, verdict in turned_away:
        for wait in () if lane.key.line.takes_turns else verdict.waits:
            keeper = state.entries[wait.kept_for.id] if wait.kept_for and not wait.on_nodes else None
            if wait.account and keeper and not any(_may_cease_to_keep(state, each) for each in keeper.lanes):
                state.waiting.skip(lane, wait.account)


def _may_cease_to_keep(state: State, lane: Lane) -> bool:
    """With no change in any account, since turns change with time, and nodes by themselves."""
    return bool(lane.key.line.team or state.tree.fixing(lane.key.hardware))
