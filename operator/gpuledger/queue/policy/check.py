"""Whether a request may start, and if not, what holds it. Releases, reclaim and every explanation ask this."""

from gpuledger.model.requests import Request
from gpuledger.queue.lanes.lane import Lane
from gpuledger.queue.policy.borrowing import fits_beside_guarantees
from gpuledger.queue.policy.keeping import kept_from
from gpuledger.queue.policy.passing import held_back, without_node
from gpuledger.queue.policy.team_turn import is_barred
from gpuledger.queue.policy.turns import keeper_over
from gpuledger.queue.policy.verdict import HOPELESS, LACK_OF_ROOM, Reason, Verdict, Wait
from gpuledger.queue.quotas.accounts import Account
from gpuledger.queue.quotas.fit import Balance
from gpuledger.queue.snapshot import Snapshot, once


def check(request: Request, snapshot: Snapshot) -> Verdict:
    """A request fares as the first of its lane does, and a group that has not started as its first member does."""
    if request.stage in ("other-gate", "claim", "refused"):
        return Verdict((Wait(request.stage),))
    verdicts = [check_lane(snapshot, lane.deciding) for lane in snapshot.state.entries[request.id].open_lanes]
    if any(verdict.fits for verdict in verdicts):  # It needs room under only one model.
        return Verdict()
    verdicts.sort(key=lambda verdict: verdict.waits[0].reason in HOPELESS)
    return Verdict(tuple(dict.fromkeys(wait for verdict in verdicts for wait in verdict.waits)))


def check_lane(snapshot: Snapshot, lane: Lane) -> Verdict:
    if lane.key.is_gathering:
        return Verdict((Wait("gathering"),))
    team = lane.key.line.team
    balances = snapshot.balances(lane)
    if hopeless := _hopeless(lane, balances):
        return Verdict(hopeless)
    full = [account for account, balance in balances.items() if not balance.fits(lane.demand)]
    # A team's own limit tells more than its pool's, which may lend it nothing anyway.
    full.sort(key=lambda account: (account in lane.key.shared, account.scope != "total"))
    waits = [
        Wait(_why_full(snapshot, lane, account), account, balances[account].lacks(lane.demand)) for account in full
    ]
    waits += without_node(snapshot, lane) if full else held_back(snapshot, lane)
    kept = kept_from(snapshot, lane).items()
    waits += [Wait("reserved", account, kept_for=keeper) for account, keeper in kept if account not in full]
    if team and not any(account in full for account in lane.key.pools) and not lane.demand.jumps_the_line:
        waits += _out_of_turn(snapshot, lane, team)
    return Verdict(tuple(waits))


check_head = once(check_lane)
"""The same, for the snapshot as it is."""


def _hopeless(lane: Lane, balances: dict[Account, Balance]) -> tuple[Wait, ...]:
    waits = (
        Wait("too-large", account, excess)
        if (excess := lane.demand.whole - each.limit) > 0
        else Wait("budget", account)
        for account, each in balances.items()
        if not each.could_fit(lane.demand)
    )
    return tuple(sorted(waits, key=lambda wait: wait.reason != "too-large"))


def _why_full(snapshot: Snapshot, lane: Lane, account: Account) -> Reason:
    if (team := lane.key.line.team) and account in lane.key.pools and not lane.demand.jumps_the_line:
        if is_barred(snapshot, team, lane):
            return "eviction-refused"
        if snapshot.balance(account).fits(lane.demand):
            return "not-lent"
        if not fits_beside_guarantees(snapshot, team, lane.demand):
            return "crowded-out"
    return LACK_OF_ROOM[account.scope]


def _out_of_turn(snapshot: Snapshot, lane: Lane, team: Account) -> list[Wait]:
    if is_barred(snapshot, team, lane):
        return [Wait("eviction-refused", Account(team.quota))]
    if turn := keeper_over(snapshot, team.quota):
        kept_in = turn.kept_in or lane.key.pools[-1]
        return [Wait("guarantee" if turn.claim else "reserved", kept_in, kept_for=turn.place)]
    return []
