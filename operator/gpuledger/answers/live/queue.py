"""The queue as it stands, worked out from the cluster's objects by the operator's own rules."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from gpuledger.answers.causes import Cause, cause_of
from gpuledger.answers.live.advice import advice_on
from gpuledger.answers.live.budgets import BudgetUse, budget_of
from gpuledger.answers.live.cluster import LiveCluster
from gpuledger.answers.live.deadlocks import Deadlocks
from gpuledger.answers.live.estimates.starts import StartEstimate
from gpuledger.answers.live.evicted import Evicted, being_evicted
from gpuledger.answers.live.places import positions
from gpuledger.answers.live.unready import Unready, unready
from gpuledger.ledger.encoding import moment
from gpuledger.model.pods.pod import Pod
from gpuledger.queue import Account, Claim, Entry, Queue, Spot, TeamUse

IF_IT_STAYS = "If it stays, see that the operator is running."
HAS_ROOM = f"It has room, and should be released at once. {IF_IT_STAYS}"
_TOLD_OTHERWISE = {"OverLimit", "NotStarting", "PodsTooLarge", "Reserving", "BudgetSpent"}
"""Conditions that a quota's figures and its waiting pods show already."""


class Waiter(NamedTuple):
    position: int | None
    """Among the pods that wait in `quota`. None for a pod that is not in line: it blocks nobody."""
    quota: str | None
    namespace: str
    pod_name: str
    pod_uid: str
    project: str
    username: str | None
    person: str | None
    workflow: str | None
    run_id: str | None
    gpus: int
    created_at: datetime
    queued_seconds: float
    reason: str
    """A `Reason` of the queue's, or `has-room`."""
    message: str
    pool: str | None = None
    team: str | None = None
    """A member of the pool, or `project/NAME` for a pod that matches none."""
    claim: Claim | None = None
    kept_for: str | None = None
    """The pod for which the GPUs that it could have are kept."""
    advice: str | None = None
    quotas: Sequence[str] = ()
    """Each that counts it among its queued pods. `quota` is the one that holds it."""
    start_estimate: StartEstimate | None = None
    no_estimate_because: str | None = None
    starts_now_with: list[str] | None = None
    """GPU models that it does not accept."""
    node_note: str | None = None
    """What the nodes lack for it, and which are kept for it."""

    @property
    def why(self) -> Cause:
        return cause_of(self.reason)


class Holding(NamedTuple):
    """The GPUs that one user holds in one project and namespace."""

    namespace: str
    project: str
    username: str | None
    person: str | None
    pods: int
    gpus: int


class Turn(NamedTuple):
    """The pod that gets a pool's next GPUs, unless a smaller one fits first."""

    namespace: str
    pod_name: str
    pod_uid: str
    team: str | None
    claim: Claim | None
    kept: bool
    """The pool has free GPUs, and keeps them for it."""


class QuotaUse(NamedTuple):
    quota: str
    enforced: bool
    limit_gpus: int
    used_gpus: int
    booked_gpus: int
    """Kept for members of groups that have yet to come."""
    queued_pods: int
    queued_gpus: int
    holdings: list[Holding]
    pool: str | None = None
    """The pool that it is a member of."""
    guaranteed_gpus: int | None = None
    """Of a member, or of all a pool's members together. None outside pools, as is `borrowed_gpus`."""
    borrowed_gpus: int | None = None
    teams: list[TeamUse] | None = None
    """Of a pool: its members, and the projects that hold its GPUs with no member of their own."""
    turn: Turn | None = None
    budget: BudgetUse | None = None
    used_by_resource: Mapping[str, int] | None = None
    pools: Sequence[str] = ()
    """All that are above it, from the top."""
    lacks_nodes: bool = False
    """It is a pool of fixed nodes, and `limit_gpus` is cut to those that are usable."""
    conditions: Mapping[str, str] | None = None
    """The message of each, as the operator last wrote it."""

    @property
    def path(self) -> tuple[str, ...]:
        return (*self.pools, self.quota)

    @property
    def warnings(self) -> list[tuple[str, str]]:
        return [each for each in (self.conditions or {}).items() if each[0] not in _TOLD_OTHERWISE]

    @property
    def borrowers(self) -> list[tuple[str, int]]:
        """A pool's teams with their loans, the largest first."""
        return _largest_first({each.team: each.borrowed_gpus for each in self.teams or ()})

    @property
    def lenders(self) -> list[tuple[str, int]]:
        """A pool's teams with what they leave unused of their guarantees."""
        return _largest_first({each.team: each.guaranteed_gpus - each.used_gpus for each in self.teams or ()})


class Overview(NamedTuple):
    quotas: list[QuotaUse]
    waiting: list[Waiter]
    """In the order of release."""
    uncovered: list[Holding]
    """GPU use that no quota counts."""
    evicted: list[Evicted]
    unready: list[Unready]


def queue(cluster: LiveCluster, spots: Sequence[Spot] | None = None) -> Overview:
    """`spots` is `line_up` of the cluster, for a caller that has it already."""
    state, names, explainer = cluster.state, cluster.names, cluster.state.explain()
    spots = explainer.line_up() if spots is None else spots
    holders: defaultdict[str | None, list[Entry]] = defaultdict(list)
    for entry in state.entries.values():
        if entry.uses_gpus:
            for quota in entry.quotas or (None,):
                holders[quota].append(entry)
    standings = explainer.standings()
    quotas = [
        QuotaUse(
            quota=name,
            enforced=state.quotas[name].enforced,
            limit_gpus=standing.limit,
            used_gpus=standing.used,
            booked_gpus=standing.booked,
            queued_pods=standing.queued_pods,
            queued_gpus=standing.queued_gpus,
            holdings=_holdings(holders[name], names),
            pool=standing.pool,
            guaranteed_gpus=standing.guaranteed,
            borrowed_gpus=standing.borrowed,
            teams=standing.teams,
            turn=_turn(state, name, spots, standings[standing.path[0]].reserved_for) if standing.teams else None,
            budget=budget_of(state, name),
            used_by_resource=standing.used_by_resource,
            pools=standing.path[:-1],
            lacks_nodes=standing.lacks_nodes,
            conditions=cluster.conditions.get(name, {}),
        )
        for name, standing in standings.items()
    ]
    waiting, uncovered = list(waiters(cluster, spots)), _holdings(holders[None], names)
    return Overview(as_a_tree(quotas), waiting, uncovered, being_evicted(cluster), unready(cluster))


def as_a_tree(quotas: Iterable[QuotaUse], rank: Callable[[str], float] = lambda _: 0) -> list[QuotaUse]:
    """Each pool before its members. Siblings go by their rank, and then by name."""
    return sorted(quotas, key=lambda use: [(rank(name), name) for name in use.path])


def waiters(cluster: LiveCluster, spots: Iterable[Spot]) -> Iterator[Waiter]:
    state = cluster.state
    explainer, deadlocks = state.explain(), Deadlocks(state, cluster.pods)
    for spot, places in positions(state, explainer, spots):
        entry, pod = state.entries[spot.place.id], cluster.pods[spot.place.id]
        team, waits, node_note = entry.team, explainer.verdict(pod.uid).waits, explainer.node_note(pod.uid)
        wait = waits[0] if waits else None
        quota = wait.account.quota if wait and wait.account else None
        deadlock = deadlocks.of(entry, (each.account for each in waits if each.account and each.in_line))
        yield waiter_of(
            cluster,
            pod,
            position=places.get(quota or ""),
            quota=quota,
            reason=wait.reason if wait else "has-room",
            message=explainer.message(pod.uid, wait) if wait else HAS_ROOM,
            pool=team.quota if team else None,
            team=team.holder if team else None,
            claim=spot.claim,
            kept_for=f"{keeper.namespace}/{keeper.name}" if wait and (keeper := wait.kept_for) else None,
            advice=deadlock or node_note or (advice_on(state, entry, wait) if wait else None),
            node_note=node_note,
            quotas=entry.quotas,
        )


def waiter_of(cluster: LiveCluster, pod: Pod, **place: Any) -> Waiter:
    created_at = pod.life.created_at or cluster.state.now
    waited = max(cluster.state.now - created_at, 0) // 1
    return Waiter(**cluster.whose(pod), created_at=moment(created_at), queued_seconds=waited, **place)


def _turn(state: Queue, pool: str, spots: Iterable[Spot], kept_for: str | None) -> Turn | None:
    for place, claim, passed_over in spots:
        entry = state.entries[place.id]
        # One that accepts several models has a team in the pool of each, and its spot tells only of the first.
        lane = next((each for each in entry.open_lanes if Account(pool) in each.key.accounts), None)
        if claim and not passed_over and lane and (team := lane.key.line.team):
            if team != entry.team:
                claim = "guarantee" if state.balance(team).fits(lane.demand) else "loan"
            kept = kept_for == f"{place.namespace}/{place.name}"
            return Turn(place.namespace, place.name, place.id, team.holder, claim, kept)
    return None


def _largest_first(gpus: Mapping[str, int]) -> list[tuple[str, int]]:
    return [each for each in Counter(gpus).most_common() if each[1] > 0]


def _holdings(entries: Iterable[Entry], names: Mapping[str, str]) -> list[Holding]:
    gpus: defaultdict[tuple[str, str, str | None], list[int]] = defaultdict(list)
    for entry in entries:
        gpus[entry.request.namespace, entry.project, entry.request.user].append(entry.request.gpus)
    holdings = (Holding(*key, names.get(key[2] or ""), len(each), sum(each)) for key, each in gpus.items())
    return sorted(holdings, key=lambda each: (-each.gpus, each.namespace, each.project, each.username or ""))
