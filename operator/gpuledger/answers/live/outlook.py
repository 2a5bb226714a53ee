"""What a pool, a budget or a quota's time-out means for one pod, waiting or running."""

from collections.abc import Iterator
from datetime import datetime
from typing import Literal, NamedTuple

from gpuledger.answers.live.budgets import BudgetUse, budget_of
from gpuledger.answers.live.cluster import LiveCluster
from gpuledger.answers.live.losses import loss_of
from gpuledger.formats.wording import counted, span
from gpuledger.ledger.encoding import moment
from gpuledger.model import names
from gpuledger.model.quotas.quota import Timeouts
from gpuledger.model.values import Json
from gpuledger.queue import Account, Claim, Entry

_TURN: dict[Claim, str] = {
    "guarantee": "It waits within the guarantee, so it goes before every borrower.",
    "loan": "It would borrow: guarantees go first, then the team that has lately borrowed least for its weight.",
}
_MAY_BE_EVICTED = "While its team borrows, it may be evicted when another team needs its own guarantee."
_UNLESS = "Its nodes are not fixed, so the scheduler may still kill it for a pod of a higher priority."
_INSTEAD = "It gets the next GPUs that are freed."
_PAUSED = {
    "unschedulable": "a released pod of the team finds no node",
    "incomplete": "a group of the team is still incomplete",
    "backing-off": "the team backs off after GPUs that it was given went unused",
}
_RECLAIM = {
    "not-yet": "Reclaim starts in {left}: if it still waits then, borrowers are evicted for it.",
    "under-way": (
        "Reclaim is under way: evicted pods are giving back {gpus}. If they stay for {left} more, others are chosen."
    ),
    "due": (
        "Reclaim is due. If nothing is evicted within a minute, a PodDisruptionBudget or the rate limit is in the way, "
        "or no operator is running."
    ),
    "futile": (
        "Reclaim is due, but evicting borrowers would free no node for it, or a pod of its team that is ahead holds it "
        f"back. Check their selectors, tolerations, volumes and pod affinities, and `minRuntime`. {_INSTEAD}"
    ),
}


class QuotaTimeout(NamedTuple):
    rule: Literal["start", "run", "idle"]
    seconds: float
    expires_at: datetime | None
    """Once its clock runs."""
    message: str


class Outlook(NamedTuple):
    pool: str | None
    team: str | None
    claim: Claim | None
    """Of a holder, `loan` while its team is above its guarantee, since any of the team's pods can then be taken."""
    share: str | None
    """Where its team stands in the pool, and what that means for its turn."""
    loan_warning: str | None
    reclaim: str | None
    """For a pod that waits within its guarantee: when borrowers are evicted for it, or why they are not."""
    reclaim_at: datetime | None
    budgets: list[BudgetUse]
    quota_timeouts: list[QuotaTimeout]
    eviction: str | None

    def sentences(self) -> list[str]:
        lists = [each.message for each in self.budgets] + [each.message for each in self.quota_timeouts]
        return list(filter(None, (self.eviction, self.share, self.reclaim, self.loan_warning, *lists)))


NO_OUTLOOK = Outlook(None, None, None, None, None, None, None, [], [], None)


class Outlooks:
    """For one moment."""

    def __init__(self, cluster: LiveCluster) -> None:
        self._cluster, self._state, self._explainer = cluster, cluster.state, cluster.state.explain()
        self.spots = {spot.place.id: spot for spot in self._explainer.line_up()}

    def of(self, pod_uid: str, job: Json | None = None) -> Outlook:
        state, entry = self._state, self._state.entries.get(pod_uid)
        if not (entry and (entry.uses_gpus or entry.request.is_gated)):
            return NO_OUTLOOK
        if eviction := entry.request.eviction:
            return NO_OUTLOOK._replace(eviction=f"gpuledger is evicting it ({eviction.reason}). {eviction.message}")
        budgets = (budget_of(state, quota) for quota in entry.quotas)
        outlook = NO_OUTLOOK._replace(budgets=list(filter(None, budgets)), quota_timeouts=list(self._timeouts(entry)))
        spot, team = self.spots.get(pod_uid), entry.team
        if not (team and (claim := spot.claim if spot else self._explainer.claim_of_holder(entry))):
            return outlook
        awaits_guarantee = claim == "guarantee" and spot and not spot.passed_over
        lacks_room = awaits_guarantee and self._explainer.lacks_room_in_pool(entry)
        reclaim, reclaim_at = self._reclaim(entry, team) if lacks_room else (None, None)
        return outlook._replace(
            pool=team.quota,
            team=team.holder,
            claim=claim,
            share=self._share(entry, team, claim),
            loan_warning=self._loan_warning(entry, job) if claim == "loan" else None,
            reclaim=reclaim,
            reclaim_at=moment(reclaim_at) if reclaim_at else None,
        )

    def is_at_risk(self, pod_uid: str) -> bool:
        """Whether reclaim could take this holder now."""
        entry = self._state.entries.get(pod_uid)
        return bool(entry and entry.uses_gpus and self._explainer.loan_warning(pod_uid))

    def _share(self, entry: Entry, team: Account, claim: Claim) -> str | None:
        balance, pool_reclaims = self._state.balance(team), team.quota in self._state.reclaiming
        sentences = []
        if not self._explainer.loan_warning(entry.request.id):  # Which has the same figures.
            held, guarantee = (
                counted(balance.used, "GPU"),
                f"a guarantee of {balance.limit:,}" if balance.limit else "no guarantee",
            )
            sentences.append(f'Its {team.team_name} holds {held} in pool "{team.quota}", with {guarantee}.')
        if not entry.uses_gpus:
            sentences.append(_TURN[claim])
        is_safe = self._state.has_fixed_nodes(entry)
        if entry.is_unevictable and is_safe:
            sentences.append(f"It has {names.EVICTABLE}=false, so it is never reclaimed.")
        elif entry.is_unevictable:
            sentences.append(f"It has {names.EVICTABLE}=false, so gpuledger does not take its GPUs back. {_UNLESS}")
        elif claim == "loan" and not pool_reclaims:
            sentences.append("The pool has no `reclaim`, so a loan lasts until the pod ends.")
        elif claim == "guarantee" and entry.uses_gpus and pool_reclaims:
            safe = "It cannot be reclaimed" if is_safe else "gpuledger leaves it its GPUs"
            sentences += [f"{safe} for as long as the team borrows nothing.", *([] if is_safe else [_UNLESS])]
        return " ".join(sentences) or None

    def _loan_warning(self, entry: Entry, job: Json | None) -> str | None:
        warning = self._explainer.loan_warning(entry.request.id)
        if not warning and not entry.uses_gpus and self._explainer.is_reclaimable(entry):
            warning = f"Its team's pods ahead of it take the rest of the guarantee. {_MAY_BE_EVICTED}"
        return warning and f"{warning} {loss_of(self._state, entry, self._cluster.pods[entry.request.id]).told(job)}"

    def _reclaim(self, entry: Entry, team: Account) -> tuple[str, float | None]:
        pool = self._state.quotas[team.quota]
        if pool.name not in self._state.reclaiming:
            return f'Nothing is evicted for it, since pool "{pool.name}" has no `reclaim`. {_INSTEAD}', None
        if obstacle := next(filter(None, map(self._why_nothing_is_evicted, entry.quotas)), None):
            return f"Nothing is evicted for it, since {obstacle}. {_INSTEAD}", None
        stage, due_at, ends_at, gpus = self._explainer.prospect(entry, team)
        left = span(max(ends_at - self._state.now, 1))
        if stage in _PAUSED:
            ending = f" The back-off ends in {left}." if ends_at > self._state.now else ""
            return f"Nothing is evicted for it while {_PAUSED[stage]}.{ending} {_INSTEAD}", None
        told, least = _RECLAIM[stage], self._state.reclaiming[pool.name].min_runtime
        spared = f" Those that have run for less than {span(least)} are spared." if least and stage == "not-yet" else ""
        return told.format(left=left, gpus=counted(gpus, "GPU")) + spared, due_at

    def _why_nothing_is_evicted(self, quota: str) -> str | None:
        if "CannotEvict" in self._cluster.conditions.get(quota, ()):
            return "the operator has no right to evict (CannotEvict)"
        return "the operator runs with `--eviction dry-run`" if self._cluster.eviction == "dry-run" else None

    def _timeouts(self, entry: Entry) -> Iterator[QuotaTimeout]:
        """A holder keeps those that it was released under, for as long as some quota still has such a rule."""
        state, request = self._state, entry.request
        if state.is_exempt(request) or not (wanted := state.assignment_of(request).timeouts):
            return
        own = wanted if request.is_gated else (request.charge and request.charge.timeouts) or Timeouts()
        quotas = (state.quotas[each.quota] for each in entry.assignment.enforced)
        obstacles = (self._why_nothing_is_evicted(quota.name) for quota in quotas if any(quota.timeouts))
        but = next((f" For now nothing is evicted, since {each}." for each in obstacles if each), "")

        def timeout(rule: Literal["start", "run"], seconds: float, is_running: bool, what: str) -> QuotaTimeout:
            at = request.deadline_under(own) if is_running else None
            left = f", which is in {span(max(at - state.now, 0))}" if at else ""
            return QuotaTimeout(rule, seconds, moment(at) if at else None, f"It is evicted {what}{left}.{but}")

        has_started = request.started_at is not None
        if own.start and wanted.start and not has_started:
            what = f"if it has not started {span(own.start)} after its release"
            yield timeout("start", own.start, not request.is_gated, what)
        if own.run and wanted.run:
            yield timeout("run", own.run, has_started, f"if it still runs {span(own.run)} after its start")
        if (idle := own.idle) and wanted.idle:
            when = f"if it uses less than {idle.below_percent:g}% of its GPUs for {span(idle.seconds)}"
            evicts = idle.evicts and wanted.idle.evicts
            message = f"It is evicted {when}.{but}" if evicts else f"It gets a warning Event {when}."
            yield QuotaTimeout("idle", idle.seconds, None, message)
