"""How each quota stands."""

from collections import Counter, defaultdict
from typing import NamedTuple

from gpuledger.model.requests import Request
from tests.queue.before.accounts import Account
from tests.queue.before.explain import Explainer
from tests.queue.before.fit import could_fit
from tests.queue.before.state import QueueState
from tests.queue.before.timeouts import stuck


class QuotaStanding(NamedTuple):
    limit: int
    used: int
    booked: int
    queued_pods: int
    queued_gpus: int
    unschedulable_gpus: int
    too_large_pods: int
    oldest_wait: float
    reserved_for: str | None
    kept_for_guarantee: bool
    """Whether `reserved_for` waits within its guarantee. If not, it is a large pod whose turn has come."""
    pool: str | None
    """The pool that it is a member of. None for a pool itself."""
    guaranteed: int | None
    """Of a member, or of all a pool's members together. None outside pools, as is `borrowed`."""
    borrowed: int | None
    budget_gpu_hours: float | None
    budget_used_gpu_hours: float | None
    stuck: list[Request]
    """Holders that do not start, oldest first."""


def standings(state: QueueState) -> dict[str, QuotaStanding]:
    explainer = Explainer(state)
    too_large, oldest = _survey_lanes(state)
    guaranteed, borrowed = _survey_pools(state)
    not_starting = defaultdict(list)
    for entry in sorted(stuck(state), key=lambda entry: (entry.request.holds_since, entry.request.id)):
        for name in {account.quota for account in entry.accounts}:
            not_starting[name].append(entry.request)

    def standing(name: str) -> QuotaStanding:
        total = Account(name)
        room, spending = state.room(total), state.memory.spending.get(name)
        keeper, for_guarantee = None, False
        if room.used + room.booked < room.limit:
            turn = explainer.turn_in(name) if name in state.rules.pools else None
            keeper = turn.place if turn and not turn.lane else explainer.reservations.keeper_in(total)
            for_guarantee = bool(turn and not turn.lane and turn.guaranteed)
        return QuotaStanding(
            limit=room.limit,
            used=room.used,
            booked=room.booked,
            queued_pods=state.queued_pods[total],
            queued_gpus=state.queued_gpus[total],
            unschedulable_gpus=state.unschedulable[total],
            too_large_pods=too_large[name],
            oldest_wait=oldest.get(name, 0),
            reserved_for=keeper and f"{keeper.namespace}/{keeper.name}",
            kept_for_guarantee=for_guarantee,
            pool=state.quotas[name].pool if name in state.rules.guarantees else None,
            guaranteed=guaranteed.get(name),
            borrowed=borrowed[name] if name in guaranteed else None,
            budget_gpu_hours=spending.budget.gpu_hours if spending else None,
            budget_used_gpu_hours=spending.value(state.now) if spending else None,
            stuck=not_starting[name],
        )

    return {name: standing(name) for name in state.quotas}


def _survey_lanes(state: QueueState) -> tuple[Counter[str], dict[str, float]]:
    too_large: Counter[str] = Counter()
    oldest: dict[str, float] = {}
    for lane in state.waiting.lanes.values():
        deciding, waited = lane.deciding, state.now - lane.first().created_at
        demand, too_small = deciding.demand, set()
        for account in deciding.need.enforced:
            if demand.whole > state.rules.gpus_allowed(account) and not could_fit(demand, state.room(account)):
                too_small.add(account.quota)
        for name in too_small:
            too_large[name] += len(lane.places)
        for account in lane.need.accounts:
            if waited > oldest.get(account.quota, 0):
                oldest[account.quota] = waited
    return too_large, oldest


def _survey_pools(state: QueueState) -> tuple[dict[str, int], Counter[str]]:
    guarantees = state.rules.guarantees
    guaranteed = guarantees | {
        name: sum(map(guarantees.__getitem__, p.members)) for name, p in state.rules.pools.items()
    }
    borrowed: Counter[str] = Counter()
    for team in state.holders.of_team:
        gpus = max(state.used[team] - state.rules.gpus_allowed(team), 0)
        borrowed.update({team.quota: gpus, team.holder or "": gpus})
    return guaranteed, borrowed
