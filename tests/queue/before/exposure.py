"""What could evict a pod, told beforehand."""

from gpuledger.formats.wording import counted
from tests.queue.before.accounts import team_name
from tests.queue.before.evictions import is_exempt
from tests.queue.before.state import QueueState


def loan_warning(state: QueueState, request_id: str) -> str | None:
    """In a pool that reclaims: for a holder whose team borrows, or a waiting pod that would make it borrow."""
    entry = state.entries.get(request_id)
    if not (entry and (team := entry.line.team) and team.quota in state.rules.pools):
        return None
    request, pool, room = entry.request, state.quotas[team.quota], state.room(team)
    protected = team._replace(scope="unevictable") in entry.accounts
    if protected or not (pool.reclaim and pool.enforced) or is_exempt(state, request):
        return None
    asked = entry.lane.deciding.demand.unbooked if entry.lane else request.gpus_with_group * request.held
    if (borrowed := room.used + room.booked + asked - room.limit) <= 0:
        return None
    opening = "If it started now, its {} would borrow" if request.held else "Its {} borrows"
    basis = f"above a guarantee of {room.limit}" if room.limit else "where it has no guarantee"
    return (
        f'{opening.format(team_name(team))} {counted(borrowed, "GPU")} from pool "{pool.name}", {basis}. '
        "While that lasts, it may be evicted when another team needs its own guarantee."
    )
