"""Whether a request may start, and if not, what holds it. Releases, reclaim and every explanation ask this."""

from typing import Literal, NamedTuple

from gpuledger.model.requests import Request
from gpuledger.queue.lanes.lane import Lane
from gpuledger.queue.lanes.places import Place
from gpuledger.queue.policy.borrowing import barred_teams, fits_beside_guarantees
from gpuledger.queue.policy.keeping import kept_from
from gpuledger.queue.policy.turns import turn_in
from gpuledger.queue.quotas.accounts import Account
from gpuledger.queue.quotas.fit import Balance
from gpuledger.queue.snapshot import Snapshot

Reason = Literal[
    "other-gate", "claim", "refused", "gathering",  # It is not in line.
    "too-large", "budget",  # No freed GPU would help.
    "full", "user-limit", "project-limit", "unevictable-limit",  # An account lacks room.
    "crowded-out", "eviction-refused",  # Its pool will not lend to it.
    "reserved", "guarantee",  # The room is kept for another.
]  # fmt: skip

LACK_OF_ROOM: dict[str, Reason] = {
    "total": "full",
    "user": "user-limit",
    "project": "project-limit",
    "unevictable": "unevictable-limit",
}


class Wait(NamedTuple):
    """One thing that holds a request."""

    reason: Reason
    account: Account | None = None
    lacks: int = 0
    """GPUs, in that account."""
    kept_for: Place | None = None

    @property
    def in_line(self) -> bool:
        """Whether time alone will bring its turn."""
        return self.reason == "gathering" or (self.account is not None and self.reason != "too-large")


class Verdict(NamedTuple):
    waits: tuple[Wait, ...] = ()
    """The most telling first."""

    @property
    def fits(self) -> bool:
        return not self.waits

    @property
    def lasting(self) -> list[Wait]:
        """Those that are worth a write to the pod or the ledger."""
        return [wait for wait in self.waits if wait.reason != "gathering"]


def check(request: Request, snapshot: Snapshot) -> Verdict:
    """A request fares as the first of its lane does, and a group that has not started as its first member does."""
    if request.stage in ("other-gate", "claim", "refused"):
        return Verdict((Wait(request.stage),))
    if not (lane := snapshot.state.entries[request.id].lane):
        return Verdict()
    lane = lane.deciding
    if lane.key.is_gathering:
        return Verdict((Wait("gathering"),))
    balances = {account: snapshot.balance(account) for account in lane.key.enforced}
    if hopeless := _hopeless(lane, balances):
        return Verdict(hopeless)
    full = [account for account, balance in balances.items() if not balance.fits(lane.demand)]
    # A team's own limit tells more than its pool's, which may lend it nothing anyway.
    full.sort(key=lambda account: (account in lane.key.shared, account.scope != "total"))
    waits = [
        Wait(_why_full(snapshot, lane, account), account, balances[account].lacks(lane.demand)) for account in full
    ]
    kept = kept_from(snapshot, lane).items()
    waits += [Wait("reserved", account, kept_for=keeper) for account, keeper in kept if account not in full]
    if (team := lane.key.line.team) and Account(team.quota) not in full and not lane.demand.jumps_the_line:
        waits += _out_of_turn(snapshot, lane, team)
    return Verdict(tuple(waits))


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
    if (team := lane.key.line.team) and account == Account(team.quota) and not lane.demand.jumps_the_line:
        if _is_barred(snapshot, lane, team):
            return "eviction-refused"
        if not fits_beside_guarantees(snapshot, team, lane.demand):
            return "crowded-out"
    return LACK_OF_ROOM[account.scope]


def _out_of_turn(snapshot: Snapshot, lane: Lane, team: Account) -> list[Wait]:
    if _is_barred(snapshot, lane, team):
        return [Wait("eviction-refused", Account(team.quota))]
    if (turn := turn_in(snapshot, team.quota)) and not turn.lane:
        return [Wait("guarantee" if turn.guaranteed else "reserved", Account(team.quota), kept_for=turn.place)]
    return []


def _is_barred(snapshot: Snapshot, lane: Lane, team: Account) -> bool:
    return team in barred_teams(snapshot) and not snapshot.balance(team).fits(lane.demand)
