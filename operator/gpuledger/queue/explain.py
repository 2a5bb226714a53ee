"""Why a pod waits, and how each quota stands."""

from collections import Counter
from typing import Literal, NamedTuple

from gpuledger.model.pods import Pod
from gpuledger.queue.accounts import Account, limit_of
from gpuledger.queue.decide import Moment
from gpuledger.queue.lanes import Lane


class Wait(NamedTuple):
    kind: Literal["too-large", "full", "reserved", "other-gate", "refused"]
    account: Account | None
    message: str
    """Shown on the pod. It holds no position or live count, or each release would rewrite every waiting pod."""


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


def waits_of_pod(moment: Moment, pod: Pod) -> list[Wait]:
    """Every true reason, the most telling first. Empty if the pod may start, or is not in the queue."""
    entry = moment.board.entries.get(pod.uid)
    if entry and entry.pod.held and pod.other_gates:
        gates = ", ".join(pod.other_gates)
        return [
            Wait("other-gate", None, f"Waiting for the scheduling gate {gates}; then it asks for {_gpus(pod.gpus)}.")
        ]
    if entry and entry.queued and not entry.lane:
        return [
            Wait("refused", None, "It has room, but the API server refused its release. The operator's log says why.")
        ]
    return waits_of_lane(moment, entry.lane) if entry and entry.lane else []


def waits_of_lane(moment: Moment, lane: Lane) -> list[Wait]:
    lane = moment.leader(lane)
    demand = moment.demand(lane)
    short = moment.short(lane, demand)
    group = lane.need.group
    whose = f' for group "{group.name}" of {group.size} pods' if group and demand.whole > lane.need.gpus else ""

    if too_small := moment.too_small(short, demand):
        needs = f"Needs {_gpus(demand.whole)}{whose}, which exceeds"
        return [
            Wait("too-large", account, f"{needs} {_limit(moment, account)}. It waits until that is raised.")
            for account in too_small
        ]

    def wait(kind: Literal["full", "reserved"], account: Account) -> Wait:
        # One text for both kinds, which alternate each time a large pod comes to the front.
        return Wait(kind, account, f"Waiting for {_gpus(demand.whole)}{whose} within {_limit(moment, account)}.")

    kept = [account for account in moment.kept_from(lane, demand) if account not in short]
    full = sorted(short, key=lambda account: account.scope != "total")
    return [wait("full", account) for account in full] + [wait("reserved", account) for account in kept]


def standings(moment: Moment) -> dict[str, QuotaStanding]:
    board = moment.board
    too_large: Counter[str] = Counter()
    oldest: dict[str, float] = {}
    for lane in board.lanes:
        leader = moment.leader(lane)
        demand = moment.demand(leader)
        for name in {account.quota for account in moment.too_small(moment.short(leader, demand), demand)}:
            too_large[name] += len(lane.places)
        for account in lane.need.accounts:
            oldest[account.quota] = max(oldest.get(account.quota, 0), moment.now - lane.first().created_at)

    def standing(total: Account) -> QuotaStanding:
        limit, used, booked = moment.limit(total), board.used[total], moment.booked[total]
        keeper = moment.reservations.get(total) if used + booked < limit else None
        return QuotaStanding(
            limit=limit,
            used=used,
            booked=booked,
            queued_pods=board.queued_pods[total],
            queued_gpus=board.queued_gpus[total],
            unschedulable_gpus=board.unschedulable[total],
            too_large_pods=too_large[total.quota],
            oldest_wait=oldest.get(total.quota, 0),
            reserved_for=keeper and f"{keeper.namespace}/{keeper.name}",
        )

    return {name: standing(Account(name)) for name in board.quotas}


def _gpus(count: int) -> str:
    return "1 GPU" if count == 1 else f"{count} GPUs"


def _limit(moment: Moment, account: Account) -> str:
    amount = limit_of(account, moment.board.quotas[account.quota])
    if account.scope == "total":
        return f'the limit of {amount} in GpuQuota "{account.quota}"'
    holder = f'{account.scope} "{account.holder[:100]}"' if account.holder else "pods with no known user"
    return f'the per-{account.scope} limit of {amount} for {holder} in GpuQuota "{account.quota}"'
