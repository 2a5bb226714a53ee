"""Decides when the queue may evict: with the right to, on a view that has just been proven, and within a rate limit."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator

from gpuledger.controller.evict.attempt import Attempt, Outcome
from gpuledger.controller.evict.evicted import Evicted
from gpuledger.controller.leadership.leader import Leader
from gpuledger.controller.pace import Pace
from gpuledger.controller.problems import reported
from gpuledger.controller.publish.events import Events
from gpuledger.controller.settings import Settings
from gpuledger.controller.watch.view import View
from gpuledger.kube.access import missing_rights
from gpuledger.kube.api import Api
from gpuledger.kube.gate import PATCH_SECONDS
from gpuledger.kube.volumes import volumes_of
from gpuledger.model.pods.charge import Eviction
from gpuledger.model.requests import Request
from gpuledger.queue import Evict, Recharge, Release

ROUND_SECONDS = 1
RIGHT_SECONDS = 5
CATCH_UP_SECONDS = 10
LOOKUPS_A_ROUND = 10
TIMELY_SECONDS = 5
"""No eviction begins on a view older than this, plus a little for each pod of a large group."""
_SECONDS_A_POD = 0.05
_PLANNING_SHARE = 0.05
_RIGHTS = (("create", "", "pods/eviction"), ("list", "policy", "poddisruptionbudgets"))


class Evictor:
    def __init__(
        self,
        api: Api,
        view: View,
        leader: Leader,
        events: Events,
        settings: Settings,
        carry_out: Callable[[Release | Recharge], None],
    ) -> None:
        self._api = api
        self._view = view
        self._leader = leader
        self._events = events
        self._carry_out = carry_out
        self._only_reports = settings.eviction == "dry-run"
        self._evicted = Evicted(events, api.clock.now, settings.evictions_per_minute)
        view.on_pod.append(self._evicted.see)
        self.has_right = True
        self._right_checked_at = -math.inf
        self.would_evict: dict[str, list[Request]] = {}
        self._reported: set[str] = set()
        self._looked_up_at: dict[str, float] = {}
        self.writes_land_by = 0.0
        view.queue.await_volumes()

    async def run(self) -> None:
        pace = Pace(_PLANNING_SHARE, time.perf_counter)
        while True:
            await pace.rest(at_least=ROUND_SECONDS)
            await self._check_right()
            if not self._leader.active:
                continue
            with pace.working():
                is_due = self._survey()
            if is_due or any(self._view.queue.unfinished_evictions()):
                await self._evict(self._leader.term)
            await self._look_up_volumes()

    @property
    def _evicts(self) -> bool:
        return self.has_right and not self._only_reports

    async def _check_right(self) -> None:
        needed = any(quota.evicts for quota in self._view.queue.quotas.values())
        if needed and self._leader.leads and time.monotonic() - self._right_checked_at > RIGHT_SECONDS:
            with reported("evict"):
                self.has_right = not await missing_rights(self._api, _RIGHTS)
                self._right_checked_at = time.monotonic()

    async def _look_up_volumes(self) -> None:
        """A few in each round, those that were tried longest ago first."""
        queue, pods = self._view.queue, self._view.pods.by_uid
        for uid in sorted(self._looked_up_at, key=self._looked_up_at.__getitem__)[:LOOKUPS_A_ROUND]:
            self._looked_up_at[uid] = time.monotonic()
            with reported("evict"):
                if self.has_right and uid in pods and (volumes := await volumes_of(self._api, pods[uid])) is not None:
                    queue.set_volumes(uid, volumes)

    def _survey(self) -> bool:
        """Notes the volumes to look up, and reports what would be evicted and is not. Returns whether any is due."""
        moment = self._view.queue.explain()
        self._looked_up_at = {uid: self._looked_up_at.get(uid, 0) for uid in moment.volumes_to_look_up()}
        spared = list(moment.timed_out_under_observation())
        if self._only_reports:
            spared += [(request, evict.eviction) for evict in moment.evictions_due() for request in evict.requests]
        self._report(spared)
        first = next(moment.evictions_due(), None) if self._evicts else None
        return self._evicted.rate_allows(len(first.requests)) if first else False

    def _report(self, spared: list[tuple[Request, Eviction]]) -> None:
        by_quota = defaultdict(list)
        for request, eviction in spared:
            by_quota[eviction.quota].append(request)
            if request.id not in self._reported:
                self._reported.add(request.id)
                message = f"gpuledger only reports, or it would evict this pod ({eviction.reason}). {eviction.message}"
                self._events.note(self._view.pods.by_uid[request.id], "WouldEvict", message)
        self.would_evict = by_quota
        self._reported &= self._view.pods.by_uid.keys()

    async def _evict(self, term: int) -> None:
        view = self._view
        try:
            async with asyncio.timeout(CATCH_UP_SECONDS):
                await asyncio.gather(*(watch.catch_up() for watch in view.watches))
        except TimeoutError:
            return
        proven_at = min(watch.complete_at for watch in view.watches)
        for evict, resumed in self._evictions(term, proven_at):
            # After a refusal it goes on, or a budget over many pods would cost a round for each, and never end.
            if await self._attempt(evict, term, proven_at, resumed=resumed) not in ("done", "refused"):
                return

    def _evictions(self, term: int, proven_at: float) -> Iterator[tuple[Evict, bool]]:
        """One at a time, each decided once the last is over."""
        queue = self._view.queue

        def may_begin() -> bool:
            return self._leader.may_act(term) and time.monotonic() - proven_at < TIMELY_SECONDS - 1

        for evict in list(queue.unfinished_evictions()):
            if may_begin() and all(request.id in queue.entries for request in evict.requests):
                yield evict, True
        while self._evicts and may_begin() and (action := queue.step(self._api.clock.now())):
            if isinstance(action, Evict):
                yield action, False
            else:
                self._carry_out(action)

    async def _attempt(self, evict: Evict, term: int, proven_at: float, *, resumed: bool) -> Outcome:
        rule_changes, allowed = self._view.rule_changes, TIMELY_SECONDS + _SECONDS_A_POD * len(evict.requests)

        def may_send() -> bool:
            if may_act := self._leader.may_send(term):
                self.writes_land_by = self._leader.writes_land_by
            return may_act

        def is_timely() -> bool:
            return time.monotonic() - proven_at < allowed and rule_changes == self._view.rule_changes

        attempt, outcome = Attempt(self._api, self._view, self._evicted, evict, may_send), None
        if resumed and self._evicts and self._view.queue.must_finish(evict):
            outcome = await attempt.finish(is_timely)
        elif not resumed and self._evicted.rate_allows(len(evict.requests)) and not self._rests_on_a_release(evict):
            outcome = await attempt.begin(is_timely)
        else:
            attempt.withdraw(evict.requests)
        self._view.changed.set()
        if outcome == "in doubt":
            await asyncio.sleep(PATCH_SECONDS + 1)  # Then the next round's view shows whether it landed.
        else:
            self.writes_land_by = 0
        return outcome or ("done" if resumed else "called off")

    def _rests_on_a_release(self, evict: Evict) -> bool:
        """One that is on its way would overwrite the intent. If it fails, its team may not be borrowing after all."""
        entries, unconfirmed = self._view.queue.entries, self._view.pods.unconfirmed_releases()
        if evict.eviction.for_pod is None:
            return any(each.id in unconfirmed for each in evict.requests)
        teams = {entries[each.id].team for each in evict.requests}
        return any(entries[uid].team in teams for uid in unconfirmed)
