"""When a step might do something again, though no request comes or goes."""

from gpuledger.queue.eviction.due import next_eviction
from gpuledger.queue.policy.turns import has_free_gpus
from gpuledger.queue.snapshot import Snapshot

TURN_SECONDS = 300
"""Recent use fades all the time. While that could change whose turn it is, a caller should look this often."""


def next_due(snapshot: Snapshot) -> float:
    """Ask it after a step that did nothing."""
    state = snapshot.state
    times = [state.next_due, next_eviction(snapshot), *state.evidence.refused_until.values()]
    times += (each.until for each in state.evidence.promises.values() if each.until > snapshot.now)
    lines = (branch.line for branch in state.waiting.with_room())
    if any(has_free_gpus(snapshot, line.pool) if line.pool else line.fair for line in lines):
        times.append(snapshot.now + TURN_SECONDS)
    return min(times)
