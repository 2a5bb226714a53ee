"""Whether a request may start, and if not, what holds it. Releases, reclaim and every explanation ask this."""

from typing import Literal, NamedTuple

from gpuledger.model.requests import Request
from gpuledger.queue.lanes.lane import Lane
from gpuledger.queue.lanes.places import Place
from gpuledger.queue.policy.borrowing import fits_beside_guarantees
from gpuledger.queue.policy.keeping import kept_from
from gpuledger.queue.policy.kept_nodes import Round, guarantee_elsewhere, keeps_ahead_of, nodes_for
from gpuledger.queue.policy.nodes import outlook_of
from gpuledger.queue.policy.turns import is_barred, keeper_over
from gpuledger.queue.quotas.accounts import Account
from gpuledger.queue.quotas.fit import Balance
from gpuledger.queue.snapshot import Snapshot

Reason = Literal[
    "other-gate", "claim", "refused", "gathering",  # It is not in line.
    "too-large", "budget",  # No freed GPU would help.
    "full", "user-limit", "project-limit", "unevictable-limit",  # An account lacks room.
    "crowded-out", "eviction-refused", "not-lent",  # Its pool will not lend to it.
    "no-node",  # Its nodes are fixed, and none can take it.
    "reserved", "guarantee",  # The room is kept for another.
]  # fmt: skip

HOPELESS = ("too-large", "budget")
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
    on_nodes: bool = False
    """What it lacks, or what is kept, is room on nodes."""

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
    verdicts = [check_lane(lane.deciding, snapshot) for lane in snapshot.state.entries[request.id].open_lanes]
    if any(verdict.fits for verdict in verdicts):  # It needs room under only one model.
        return Verdict()
    verdicts.sort(key=lambda verdict: verdict.waits[0].reason in HOPELESS)
    return Verdict(tuple(dict.fromkeys(wait for verdict in verdicts for wait in verdict.waits)))


def check_lane(lane: Lane, snapshot: Snapshot) -> Verdict:
    if lane.key.is_gathering:
        return Verdict((Wait("gathering"),))
    team = lane.key.line.team
    balances = {account: snapshot.balance(account, team) for account in lane.key.enforced}
    if hopeless := _hopeless(lane, balances):
        return Verdict(hopeless)
    full = [account for account, balance in balances.items() if not balance.fits(lane.demand)]
    # A team's own limit tells more than its pool's, which may lend it nothing anyway.
    full.sort(key=lambda account: (account in lane.key.shared, account.scope != "total"))
    waits = [
        Wait(_why_full(snapshot, lane, account), account, balances[account].lacks(lane.demand)) for account in full
    ]
    waits += _without_node(snapshot, lane, is_full=bool(full))
    kept = kept_from(snapshot, lane).items()
    waits += [Wait("reserved", account, kept_for=keeper) for account, keeper in kept if account not in full]
    if team and not any(account in full for account in lane.key.pools) and not lane.demand.jumps_the_line:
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
    if (team := lane.key.line.team) and account in lane.key.pools and not lane.demand.jumps_the_line:
        if is_barred(snapshot, team, lane):
            return "eviction-refused"
        if snapshot.balance(account).fits(lane.demand):
            return "not-lent"
        if not fits_beside_guarantees(snapshot, team, lane.demand):
            return "crowded-out"
    return LACK_OF_ROOM[account.scope]


def _without_node(snapshot: Snapshot, lane: Lane, *, is_full: bool) -> list[Wait]:
    if (claim := guarantee_elsewhere(snapshot, lane)) and not nodes_for(snapshot, lane):
        return [Wait("no-node", Account(claim.quota), on_nodes=True)]
    outlook = outlook_of(snapshot, lane.demand)
    if outlook == "unchecked" or not (fixing := snapshot.tree.fixing(lane.key.hardware)):
        return []
    if outlook != "now":
        return [Wait("no-node", Account(fixing.name), on_nodes=True)]
    if is_full or nodes_for(snapshot, lane):
        return []
    allowed, ahead = snapshot.state.fleet.allowed(lane.key.want), keeps_ahead_of(snapshot, lane)
    in_the_way = (each for each in ahead if any(node in allowed for _, node in each.placement.pods))
    rank = next(in_the_way, ahead[0]).rank
    is_guaranteed = rank.line.team and rank.round not in (Round.UNDER_WAY, Round.OTHER)
    return [Wait("guarantee" if is_guaranteed else "reserved", Account(fixing.name), 0, rank.place, on_nodes=True)]


def _out_of_turn(snapshot: Snapshot, lane: Lane, team: Account) -> list[Wait]:
    if is_barred(snapshot, team, lane):
        return [Wait("eviction-refused", Account(team.quota))]
    if turn := keeper_over(snapshot, team.quota):
        kept_in = turn.kept_in or lane.key.pools[-1]
        return [Wait("guarantee" if turn.claim else "reserved", kept_in, kept_for=turn.place)]
    return []
