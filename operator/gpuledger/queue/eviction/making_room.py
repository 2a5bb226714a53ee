"""Evicts for needs: borrowers for a guarantee, and a team's own lower priorities for an urgent pod."""

import math
from collections.abc import Iterator
from functools import partial

from gpuledger.model.pods.charge import Eviction
from gpuledger.model.quotas.quota import DEFAULT_MAX_GRACE
from gpuledger.model.requests import Request
from gpuledger.queue.eviction.evictions import Evict, evict
from gpuledger.queue.eviction.needs import Need, guaranteed_needs, pause_of, urgent_needs
from gpuledger.queue.eviction.timeouts import timed_out
from gpuledger.queue.eviction.victims import Victim, choose, victims_among
from gpuledger.queue.lanes.lane import Lane
from gpuledger.queue.nodes.placing import find, keep
from gpuledger.queue.nodes.room import Room
from gpuledger.queue.nodes.wants import Wants
from gpuledger.queue.policy.kept_nodes import keeps
from gpuledger.queue.policy.nodes import outlook_for
from gpuledger.queue.policy.order import Round
from gpuledger.queue.quotas.accounts import Account
from gpuledger.queue.snapshot import OVERDUE_SECONDS, Snapshot, once, promises


def making_room(snapshot: Snapshot) -> Iterator[Evict]:
    """Takes each need as if those that leave or have timed out had gone, and the earlier needs had started."""
    if not (needs := due_needs(snapshot)):
        return
    plan, held_up, futile, served = _Plan(snapshot, needs), set[object](), set[object](), set[str]()
    for need in needs:
        whose = need.claim and need.team
        if need.request.id in served or whose in held_up or not plan.is_still_a_need(need):
            continue
        like = plan.what_decides(need)
        victims = None if like in futile else [] if plan.start_without_victims(need) else plan.choose_victims(need)
        if victims is not None:
            served.add(need.request.id)
            yield from [_eviction(snapshot, need, victims)] if victims else []
            continue
        if need.lane and need.claim and outlook_for(snapshot, need.wants) == "unchecked":
            held_up.add(whose)  # Whatever was freed for a later one would be kept for this one.
        elif like not in futile:
            plan.keep_nodes(need)
        futile.add(like)


@once
def due_needs(snapshot: Snapshot) -> list[Need]:
    found, early = [], set[object]()
    for need in _all_needs(snapshot):
        whose = need.team, need.preempts_in, bool(need.lane)
        if need.due_at > snapshot.now and need.claim:  # It would take what is freed for those of its team behind it.
            early.add(whose)
        if need.due_at <= snapshot.now and whose not in early and _may_evict_for(snapshot, need):
            found.append(need)
    return found


def next_need(snapshot: Snapshot) -> float:
    """When the next request will have waited or the next victim run long enough, or a back-off or a grace ends."""
    state, needs = snapshot.state, _all_needs(snapshot)
    times = [*state.memory.backoffs.values(), *(need.due_at for need in needs)]
    times += (snapshot.overdue_at(entry.request) for entry in snapshot.leaving())
    if least := {_min_runtime(snapshot, need) for need in needs if need.due_at <= snapshot.now} - {0}:
        holders = (entry.request for entry in state.entries.values() if entry.uses_gpus)
        times += (max(each.started_at or 0, each.holds_since) + seconds for each in holders for seconds in least)
    return min((at for at in times if at > state.now), default=math.inf)


@once
def _all_needs(snapshot: Snapshot) -> list[Need]:
    tops = dict.fromkeys(snapshot.tree.pools[pool].top for pool in snapshot.tree.reclaiming)
    return [*(need for top in tops for need in guaranteed_needs(snapshot, top)), *urgent_needs(snapshot)]


def _may_evict_for(snapshot: Snapshot, need: Need) -> bool:
    state, request, promise = snapshot.state, need.request, promises(snapshot).get(need.request.id)
    if need.lane:
        is_on_another_model = promise and promise.model != need.lane.key.model
        return not (is_on_another_model or (need.team and pause_of(snapshot, need.team, need.lane)))
    was_in_vain = request.id in state.evidence.promises and not promise
    return not (was_in_vain or (need.team and state.memory.backoffs.get(need.team, 0) > state.now))


class _Plan:
    """The cluster as it will be, as one need after another is served."""

    def __init__(self, snapshot: Snapshot, needs: list[Need]) -> None:
        self._snapshot, state = snapshot, snapshot.state
        grace = max(_max_grace(snapshot, need) for need in needs)
        leaving = [entry for entry in snapshot.leaving() if _leaves_soon(entry.request, snapshot.now, grace)]
        leaving += (state.entries[each.id] for timeout in timed_out(snapshot) for each in timeout.requests)
        self._gone = {entry.request.id for entry in leaving}
        self._what_if, self._idle = snapshot.what_if(), Room(state.fleet.once_tasks_end)
        for entry in leaving:
            self._what_if.evict(entry)
        own = {need.request.id for need in needs}
        for keeper, placement in keeps(snapshot).values():
            if keeper.rank.round == Round.UNDER_WAY and keeper.place.id not in own:
                placement.take_from(self._what_if.room)
        self._victims: dict[object, list[Victim]] = {}

    def is_still_a_need(self, need: Need) -> bool:
        """The teams of a department share its guarantee, and no freed GPU helps against a deadlock or a budget."""
        if not (lane := need.lane):
            return True
        balances = [self._what_if.balance(account) for account in lane.key.enforced]
        is_stuck = any(each.risks_deadlock(lane.demand) or not each.could_fit(lane.demand) for each in balances)
        return not is_stuck and (not need.claim or self._what_if.balance(need.claim).fits(lane.demand))

    def what_decides(self, need: Need) -> object:
        """Needs that agree in this fail alike. Teams within their own guarantees in one pool have the same victims."""
        claim = need.claim
        rivals = claim.quota if claim and claim == need.team else claim or (need.preempts_in, need.team)
        volumes = need.request.footprint.has_volumes and need.request.id
        return need.wants, rivals, volumes, *_lacking(need.lane, {}, self._what_if)

    def start_without_victims(self, need: Need) -> bool:
        if _lacking(need.lane, {}, self._what_if):
            return False
        if found := find(self._snapshot.state.fleet, self._what_if.room, need.wants):
            found.take_from(self._what_if.room)
        elif not need.lane or outlook_for(self._snapshot, need.wants) != "unchecked":
            return False
        if need.lane:
            self._what_if.release(need.lane)
        return True

    def choose_victims(self, need: Need) -> list[Victim] | None:
        if not (wants := _sure_wants(self._snapshot, need)):
            return None
        lacking = partial(_lacking, need.lane, self._most_after(need))
        if not (victims := self._candidates(need)):
            return None
        choice = choose(self._what_if, wants, lacking, victims)
        if not choice and need.lane and self._snapshot.tree.surely_autoscales(wants.hardware):  # A node will come.
            choice = choose(self._what_if, Wants(()), lacking, victims)
        if not choice:
            return None
        self._what_if = choice.what_if
        self._gone.update(entry.request.id for victim in choice.taken.values() for entry in victim.entries)
        if need.lane:
            self._what_if.release(need.lane)
        return sorted(choice.taken.values(), key=lambda victim: victim.order)

    def keep_nodes(self, need: Need) -> None:
        keep(self._snapshot.state.fleet, self._what_if.room, self._idle, need.wants)

    def _most_after(self, need: Need) -> dict[Account, int]:
        """While other teams wait, a team's priorities may move its GPUs about, but gain it none."""
        lane, waiting = need.lane, self._snapshot.state.waiting
        if not (need.preempts_in and lane and need.team and lane.key.line.pool):
            return {}
        has_rivals = any(team != need.team for team in waiting.teams_of(lane.key.line.pool))
        most = max(self._snapshot.balance(need.team).used, self._snapshot.tree.limit(need.team))
        return {need.team: most} if has_rivals else {}

    def _candidates(self, need: Need) -> list[Victim]:
        snapshot, tallies = self._snapshot, self._snapshot.state.tallies
        if need.preempts_in:
            own = self._victims_of((need.preempts_in, need.team), tallies.preemptible[need.preempts_in, need.team])
            victims = [each for each in own if each.order.priority < need.request.priority]
        else:
            victims = [
                each._replace(order=each.order._replace(detour=terms[0]), loans=terms[1])
                for team, holders in tallies.of_team.items()
                if (terms := _terms_of_loan(self._what_if, need, team))
                for each in self._victims_of(team, holders)
            ]
        latest = snapshot.now - _min_runtime(snapshot, need) if _min_runtime(snapshot, need) else math.inf
        staying = (each for each in victims if each.id not in self._gone and each.started_at <= latest)
        return sorted(staying, key=lambda each: each.order)

    def _victims_of(self, key: object, holders: set[str]) -> list[Victim]:
        if key not in self._victims:
            self._victims[key] = list(victims_among(self._snapshot, holders - self._gone))
        return self._victims[key]


def _terms_of_loan(what_if: Snapshot, need: Need, team: Account) -> tuple[int, tuple[Account, ...]] | None:
    """Whether that team's pods may go: it must borrow at each level up to where its branch parts from the need's.

    What left a department comes back before a sibling's loan does, or the sibling would only evict in its turn.
    """
    assert need.team and need.claim
    tree = what_if.tree
    own = {level.quota: level for level in tree.levels(need.team)}
    loans = tuple(level for level in tree.levels(team) if level not in own.values())
    if not loans or not (side := own.get(loans[-1].quota)) or side.quota not in tree.reclaiming:
        return None
    is_inside_claim = side not in tree.levels(need.claim)
    if is_inside_claim or any(each.used <= each.limit for each in map(what_if.balance, loans)):
        return None
    is_owed = what_if.balance(side).free >= (need.lane.demand.unbooked if need.lane else 0)
    return len(tree.levels(side)) if is_owed else len(own) + 1, loans


def _lacking(lane: Lane | None, most_after: dict[Account, int], what_if: Snapshot) -> list[Account]:
    if not lane:
        return []
    demand = lane.demand
    gaining = (each for each, most in most_after.items() if what_if.balance(each).used + demand.unbooked > most)
    return [*(each for each, balance in what_if.balances(lane).items() if balance.lacks(demand)), *gaining]


def _sure_wants(snapshot: Snapshot, need: Need) -> Wants | None:
    """None where room on a node might not let it start."""
    evidence, footprint = snapshot.state.evidence, need.request.footprint
    is_unknown = footprint.has_volumes and evidence.awaits_volumes and need.request.id not in evidence.volumes
    if footprint.depends_on_pods or is_unknown:
        return None
    return need.wants.also_within(evidence.volumes.get(need.request.id, ()))


def _eviction(snapshot: Snapshot, need: Need, victims: list[Victim]) -> Evict:
    now, heir = snapshot.now // 1, need.request
    model = need.lane.key.model if need.lane else None
    if need.claim:
        message = f'Its GPUs were lent, and {need.claim.team_name} needs its guarantee in pool "{need.claim.quota}".'
        eviction = Eviction("Reclaimed", now, need.claim.quota, message, _max_grace(snapshot, need), heir.id, model)
    else:
        quota = need.preempts_in or ""
        message = f'{heir.namespace}/{heir.name} has a higher priority, and needs its GPUs in GpuQuota "{quota}".'
        eviction = Eviction("Preempted", now, quota, message, _max_grace(snapshot, need), heir.id, model)
    return evict(snapshot.state, (each.request for victim in victims for each in victim.entries), eviction, need.due_at)


def _max_grace(snapshot: Snapshot, need: Need) -> float:
    account = need.claim or need.team
    rule = snapshot.tree.reclaiming.get(account.quota) if account else None
    return rule.max_grace if rule else DEFAULT_MAX_GRACE


def _min_runtime(snapshot: Snapshot, need: Need) -> float:
    tree = snapshot.tree
    rule = tree.reclaiming.get(need.claim.quota) if need.claim else tree.quotas[need.preempts_in or ""].preempt
    return rule.min_runtime if rule else 0


def _leaves_soon(request: Request, now: float, max_grace: float) -> bool:
    """One that was deleted with a very long grace period is not counted on. Evicting it shortens that."""
    # An eviction may not show in the deadline yet. If it still does not after that long, it never landed.
    was_just_evicted = request.eviction and now <= request.eviction.at + request.eviction.max_grace + OVERDUE_SECONDS
    return bool(was_just_evicted) or (request.deletion_deadline or 0) <= now + max_grace
