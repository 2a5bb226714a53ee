"""What holds a request that has room by count: it has no node, or it would take room that is another's."""

from gpuledger.queue.lanes.lane import Lane
from gpuledger.queue.lanes.places import Place, place_of
from gpuledger.queue.policy.borrowing import claim_of
from gpuledger.queue.policy.kept_nodes import keeps_ahead_of, nodes_for
from gpuledger.queue.policy.node_keepers import Contender
from gpuledger.queue.policy.nodes import outlook_of
from gpuledger.queue.policy.verdict import Wait
from gpuledger.queue.quotas.accounts import Account
from gpuledger.queue.snapshot import Snapshot, heir_in, once, promised_lanes, promises


@once
def held_back(snapshot: Snapshot, lane: Lane) -> list[Wait]:
    return without_node(snapshot, lane) or _behind_keepers(snapshot, lane) or _behind_heirs(snapshot, lane)


def without_node(snapshot: Snapshot, lane: Lane) -> list[Wait]:
    if outlook_of(snapshot, lane) in ("later", "never") and (fixing := snapshot.tree.fixing(lane.key.hardware)):
        return [Wait("no-node", Account(fixing.name), on_nodes=True)]
    if (claim := guarantee_elsewhere(snapshot, lane)) and not nodes_for(snapshot, lane):
        return [Wait("no-node", Account(claim.quota), on_nodes=True)]
    return []


def guarantee_elsewhere(snapshot: Snapshot, lane: Lane) -> Account | None:
    """Under another model. No quota says that nodes of this one will come, so it is not given up for them."""
    if lane.key.hardware or len(lane.key.choices) == 1 or not lane.key.want.footprint.has_whole_gpus:
        return None
    others = (each for each in snapshot.state.entries[lane.first().id].open_lanes if each.key.hardware)
    hopeful = (each for each in others if outlook_of(snapshot, each) != "never")
    claims = (claim_of(snapshot, each.key.line.team, each.demand) for each in hopeful if each.key.line.team)
    return next(filter(None, claims), None)


def _behind_keepers(snapshot: Snapshot, lane: Lane) -> list[Wait]:
    """Where nodes are not fixed, only a released pod that has evicted for its node holds others, in its pool."""
    fixing = snapshot.tree.fixing(lane.key.hardware) if outlook_of(snapshot, lane) == "now" else None
    if not (fixing or (lane.key.line.pool and promises(snapshot))):
        return []
    ahead, pool = keeps_ahead_of(snapshot, lane), lane.key.line.pool
    if nodes_for(snapshot, lane):
        return [_behind(keeper, account) for keeper, _ in ahead for account in _taken_from(snapshot, keeper, lane)][:1]
    if not fixing:
        ahead = [each for each in ahead if each.keeper.line.pool == pool and not each.keeper.lane]
    allowed = snapshot.state.fleet.allowed(lane.key.want)
    in_the_way = [each for each in ahead if not allowed.isdisjoint(each.placement.nodes)]
    account = Account(fixing.name if fixing else pool or "")
    return [_behind(keeper, account, on_nodes=True) for keeper, _ in in_the_way or (ahead if fixing else [])][:1]


def _taken_from(snapshot: Snapshot, keeper: Contender, lane: Lane) -> list[Account]:
    """While it waits for a node, it keeps the room that it has in its departments."""
    if not keeper.lane or lane.demand.jumps_the_line:
        return []
    shared = (each for each in lane.key.shared if each in keeper.lane.key.shared)
    balances = ((each, snapshot.balance(each)) for each in shared if each not in snapshot.tree.all_nodes)
    wanted = keeper.lane.demand
    return [each for each, balance in balances if balance.fits(wanted) and not balance.after(lane.demand).fits(wanted)]


def _behind(keeper: Contender, account: Account, *, on_nodes: bool = False) -> Wait:
    return Wait("guarantee" if keeper.is_guaranteed else "reserved", account, kept_for=keeper.place, on_nodes=on_nodes)


def _behind_heirs(snapshot: Snapshot, lane: Lane) -> list[Wait]:
    """Victims go one by one. A request may start meanwhile only if there will be room for it beside their heirs."""
    if not promises(snapshot) or lane.demand.jumps_the_line or heir_in(snapshot, lane):
        return []
    afterwards, heirs = _once_promises_are_kept(snapshot)
    short = (each for each, left in afterwards.balances(lane).items() if each in heirs and not left.fits(lane.demand))
    return [Wait("reserved", account, kept_for=heirs[account]) for account in short]


@once
def _once_promises_are_kept(snapshot: Snapshot) -> tuple[Snapshot, dict[Account, Place]]:
    afterwards, heirs = snapshot.what_if(), dict[Account, Place]()
    for entry in snapshot.leaving():
        if entry.request.eviction:
            afterwards.evict(entry)
    for heir in promises(snapshot):
        for lane in promised_lanes(snapshot, heir):
            afterwards.release(lane)
            heirs = dict.fromkeys(lane.key.enforced, place_of(snapshot.state.entries[heir].request)) | heirs
    return afterwards, heirs
