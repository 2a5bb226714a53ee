"""What a team could ever borrow from its pool."""

from gpuledger.queue.lanes.lane import Lane
from gpuledger.queue.policy.nodes import Outlook, keeps_by_count
from gpuledger.queue.policy.order import Round
from gpuledger.queue.policy.ranking import filed_teams, rows_in
from gpuledger.queue.quotas.accounts import Account
from gpuledger.queue.quotas.fit import Balance, Demand
from gpuledger.queue.snapshot import Snapshot, once


@once
def barred_teams(snapshot: Snapshot) -> set[Account | None]:
    """They borrow nothing more, since a pod of theirs could not be evicted."""
    entries = map(snapshot.state.entries.get, snapshot.state.evidence.refused_until)
    return {entry.team for entry in entries if entry and entry.uses_gpus}


def shared_balances(snapshot: Snapshot, team: Account) -> dict[Account, Balance]:
    """From its own pool upwards."""
    return _shared_balances(snapshot, team.quota, team if snapshot.tree.unlent else None)


@once
def _shared_balances(snapshot: Snapshot, pool: str, team: Account | None) -> dict[Account, Balance]:
    return {account: snapshot.balance(account, team) for account in snapshot.tree.pools[pool].shared}


def awaited_by(snapshot: Snapshot, lane: Lane) -> set[Account]:
    """The accounts that have room when its pool, or its FairShare quota, and its nodes have."""
    fair = [Account(lane.key.line.fair)] if lane.key.line.fair else []
    return {*(lane.key.shared or fair), *snapshot.tree.all_nodes}


def could_fit_pool(snapshot: Snapshot, team: Account, demand: Demand) -> bool:
    balances = shared_balances(snapshot, team)
    if snapshot.tree.unlent and not fits_pool(snapshot, team, demand):
        pools = snapshot.tree.pools[team.quota].totals
        if any(
            demand.whole > balances[each].limit - snapshot.unlent_in(each.quota, team, idle=False) for each in pools
        ):
            return False
    return all(balance.could_fit(demand) for balance in balances.values())


def fits_pool(snapshot: Snapshot, team: Account, demand: Demand) -> bool:
    return all(balance.fits(demand) for balance in shared_balances(snapshot, team).values())


def lacking_pool(snapshot: Snapshot, team: Account, demand: Demand, outlook: Outlook) -> Account | None:
    """The lowest in which it lacks room and keeps it by count. A quota around the top counts as the top."""
    pool = snapshot.tree.pools[team.quota]
    for account, balance in shared_balances(snapshot, team).items():
        if not balance.fits(demand) and keeps_by_count(snapshot, outlook, account):
            return account if account in pool.totals else Account(pool.top)
    return None


def claim_of(snapshot: Snapshot, team: Account, demand: Demand) -> Account | None:
    """The nearest guarantee that has room for it: its team's, or else a department's."""
    return next((level for level in snapshot.tree.levels(team) if snapshot.balance(level).fits(demand)), None)


def fits_beside_guarantees(snapshot: Snapshot, team: Account, demand: Demand) -> bool:
    """If not, room kept for it would stand idle for as long as the other teams have work."""
    if not could_fit_pool(snapshot, team, demand):
        return False
    tree, needed = snapshot.tree, demand.whole
    for level in tree.levels(team):
        if needed <= tree.limit(level):
            return True
        total, in_demand = _guarantees_in_demand(snapshot, level.quota)
        needed += total - (in_demand[level.holder or ""] if level != team else tree.unlent.get(team.holder or "", 0))
        if team in barred_teams(snapshot) or needed > _size_for(snapshot, level.quota, demand):
            return False
    return True


def _size_for(snapshot: Snapshot, pool: str, demand: Demand) -> int:
    """Only a new node can serve what is larger than the usable ones."""
    size = snapshot.tree.size(pool)
    return size if demand.whole <= size else snapshot.tree.limit(Account(pool))


@once
def _guarantees_in_demand(snapshot: Snapshot, pool: str) -> tuple[int, dict[str, int]]:
    known = filed_teams(snapshot).in_demand[pool]
    for member in snapshot.tree.pools[pool].members.difference(known):
        known[member] = max(_wanted_of(snapshot, Account(pool, "team", member)), snapshot.tree.unlent.get(member, 0))
    return sum(known.values()), known


def _wanted_of(snapshot: Snapshot, level: Account) -> int:
    """A guarantee counts as far as its team runs, or could start, pods that are small enough to fit it."""
    tree, tallies, guarantee = snapshot.tree, snapshot.state.tallies, snapshot.tree.limit(level)
    if level.holder in tree.pools:
        asks = rows_in(snapshot, None, Round.OTHER)
        demands = [ask.demand for ask in asks if level in tree.pools[ask.pool].above]
    else:
        demands = [each.demand for each in snapshot.branches_of(level)]
    waiting = tallies.waiting_by_size[level].items() if any(each.whole <= guarantee for each in demands) else ()
    sizes = (*tallies.used_by_size[level].items(), *waiting)
    return min(guarantee, sum(gpus for size, gpus in sizes if size <= guarantee))
