"""Spares the loop the lanes that it would only turn away again. This changes no decision."""

from collections.abc import Iterator
from functools import partial
from heapq import merge

from gpuledger.queue.lanes.index import Branch
from gpuledger.queue.lanes.lane import Lane
from gpuledger.queue.nodes.placing import could_ever_fit
from gpuledger.queue.policy.check import check_head
from gpuledger.queue.policy.keeping import in_line_order, lacks_anything
from gpuledger.queue.policy.kept_nodes import finds_no_node, keeps_ahead_of
from gpuledger.queue.policy.order import place_in_line
from gpuledger.queue.policy.verdict import Wait
from gpuledger.queue.quotas.accounts import Account
from gpuledger.queue.snapshot import Snapshot, promises
from gpuledger.queue.state.state import State


def accounts_closed_to(snapshot: Snapshot, lane: Lane) -> list[Account]:
    """What holds one lane holds the later ones of its shape too, unless they are smaller or were promised room.

    Under FairShare a later one may be older, so only those keepers count that do not go by age.
    """
    line, entries = lane.key.line, snapshot.state.entries

    def holds_later_ones(wait: Wait) -> bool:
        if wait.on_nodes:
            kept = [each for each in keeps_ahead_of(snapshot, lane) if not line.fair or each.keeper.line == line]
            return finds_no_node(snapshot, lane.demand, kept)
        keepers = entries[wait.kept_for.id].lanes if line.fair and wait.kept_for else ()
        return all(each.key.line == line and lacks_anything(snapshot, each) for each in keepers)

    waits = () if promises(snapshot) else check_head(snapshot, lane).waits
    return [wait.account for wait in waits if wait.account and holds_later_ones(wait)]


def by_share(snapshot: Snapshot, branch: Branch) -> Iterator[Lane]:
    """A FairShare quota's lanes in order. After one to which the quota or its nodes are closed, it skips the like."""

    def until_closed(shape: Branch) -> Iterator[Lane]:
        for lane in in_line_order(snapshot, [shape]):
            yield lane
            common = map(Account, (branch.line.fair or "", *lane.key.hardware))
            if not set(common).isdisjoint(accounts_closed_to(snapshot, lane)):
                return

    return merge(*map(until_closed, branch.below()), key=partial(place_in_line, snapshot))


def skip_until_room_changes(snapshot: Snapshot, turned_away: list[Lane]) -> None:
    """A lane from which room is kept is not asked again until that changes."""
    state = snapshot.state
    for lane in turned_away:
        for wait in () if lane.key.line.takes_turns or promises(snapshot) else check_head(snapshot, lane).waits:
            if wait.account and wait.kept_for and not wait.on_nodes:
                keeper = state.entries[wait.kept_for.id]
                if not any(_may_cease_to_keep(state, each, wait.account) for each in keeper.lanes):
                    state.waiting.skip(lane, wait.account)


def _may_cease_to_keep(state: State, keeper: Lane, account: Account) -> bool:
    """With no change in any account, node or service. It mirrors `_keeps_what_it_has` in policy/keeping.py."""
    key = keeper.key
    if key.line.takes_turns:  # Turns change with time.
        return True
    if not state.tree.fixing(key.hardware):
        return False
    is_innermost = any(stop.account == account and stop.is_innermost for stop in key.path)
    has_hope = key.want.footprint.has_whole_gpus and could_ever_fit(state.fleet, keeper.wants)
    return account in state.tree.all_nodes or not (is_innermost and has_hope)
