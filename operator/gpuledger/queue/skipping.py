"""Spares the loop the lanes that it would only turn away again. This changes no decision."""

from gpuledger.queue.lanes.lane import Lane
from gpuledger.queue.policy.check import check_head
from gpuledger.queue.quotas.accounts import Account
from gpuledger.queue.snapshot import Snapshot, promises
from gpuledger.queue.state.state import State


def accounts_closed_to(snapshot: Snapshot, lane: Lane) -> list[Account]:
    """What holds one lane holds the later ones of its shape too, unless one of those has been promised its room."""
    waits = () if promises(snapshot) else check_head(snapshot, lane).waits
    return [wait.account for wait in waits if wait.account and (lane.key.hardware or not wait.on_nodes)]


def skip_until_room_changes(snapshot: Snapshot, turned_away: list[Lane]) -> None:
    """A lane from which room is kept is not asked again until that changes."""
    state = snapshot.state
    for lane in turned_away:
        for wait in () if lane.key.line.takes_turns or promises(snapshot) else check_head(snapshot, lane).waits:
            keeper = state.entries[wait.kept_for.id] if wait.kept_for and not wait.on_nodes else None
            if wait.account and keeper and not any(_may_cease_to_keep(state, each) for each in keeper.lanes):
                state.waiting.skip(lane, wait.account)


def _may_cease_to_keep(state: State, lane: Lane) -> bool:
    """With no change in any account, since turns change with time, and nodes by themselves."""
    return bool(lane.key.line.team or state.tree.fixing(lane.key.hardware))
