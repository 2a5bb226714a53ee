"""A rollout that waits for the GPUs of the very pods that it is to replace."""

from tests.queue.before.accounts import Account
from tests.queue.before.lanes import Lane
from tests.queue.before.state import QueueState


def self_block(state: QueueState, lane: Lane, full: list[Account]) -> str | None:
    """What to tell the lane's pods, if only services hold the GPUs that they lack, their own old pods among them."""
    service, request = lane.need.service, state.entries[lane.first().id].request
    if not (service and service.revision and (key := request.service)):
        return None
    holders = [state.entries[each] for each in state.holders.of_service.get(key, ())]
    revisions = {each.request.controller.revision for each in holders if each.request.controller}
    if service.revision in revisions or any(each.request.is_leaving for each in holders):
        return None  # It has made progress, or is about to.
    for account in full:
        is_stuck = state.held_by_services[account] + lane.need.gpus > state.rules.gpus_allowed(account)
        if is_stuck and any(account in each.accounts for each in holders):
            return (
                f'The rollout of {service.kind} "{service.name}" blocks itself: its old pods keep their GPUs until new '
                "ones are ready. Set maxSurge: 0 and maxUnavailable: 1 in its strategy, or have the limit raised."
            )
    return None
