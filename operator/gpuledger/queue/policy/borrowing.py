"""What a team could ever borrow from its pool."""

from gpuledger.queue.quotas.accounts import Account
from gpuledger.queue.quotas.fit import Demand
from gpuledger.queue.snapshot import Snapshot, once


@once
def barred_teams(snapshot: Snapshot) -> set[Account | None]:
    """They borrow nothing more, since a pod of theirs could not be evicted."""
    entries = map(snapshot.state.entries.get, snapshot.state.evidence.refused_until)
    return {entry.team for entry in entries if entry and entry.uses_gpus}


@once
def could_fit_pool(snapshot: Snapshot, pool: str, demand: Demand) -> bool:
    return all(snapshot.balance(account).could_fit(demand) for account in snapshot.tree.pools[pool].shared)


@once
def fits_pool(snapshot: Snapshot, pool: str, demand: Demand) -> bool:
    return all(snapshot.balance(account).fits(demand) for account in snapshot.tree.pools[pool].shared)


def fits_beside_guarantees(snapshot: Snapshot, team: Account, demand: Demand) -> bool:
    """If not, room kept for it would stand idle for as long as the other teams have work."""
    if not could_fit_pool(snapshot, team.quota, demand):
        return False
    if demand.whole <= snapshot.tree.limit(team):
        return True
    return team not in barred_teams(snapshot) and demand.whole <= _left_by_guarantees(snapshot, team.quota)


@once
def _left_by_guarantees(snapshot: Snapshot, pool: str) -> int:
    """A guarantee counts as far as its team runs, or could start, pods that are small enough to fit within it."""
    tallies, lines = snapshot.state.tallies, snapshot.state.waiting.lines_with_room(pool)
    smallest = {line.shape.line.team: min(each.shape.demand.whole for each in line.passing()) for line in lines}
    left = snapshot.tree.limit(Account(pool))
    for member in snapshot.tree.pools[pool].members:
        team, guarantee = Account(pool, "team", member), snapshot.tree.guarantees[member]
        waiting = tallies.waiting_by_size[team].items() if smallest.get(team, guarantee + 1) <= guarantee else ()
        sizes = (*tallies.used_by_size[team].items(), *waiting)
        left -= min(guarantee, sum(gpus for size, gpus in sizes if size <= guarantee))
    return left
