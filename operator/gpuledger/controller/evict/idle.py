"""Warns the pods that leave their GPUs idle, and then tells the queue which of them may be evicted."""

import asyncio
import math
import time
from collections.abc import Iterable, Iterator, Sequence

from gpuledger.controller.leadership.leader import Leader
from gpuledger.controller.problems import report
from gpuledger.controller.publish.events import Events
from gpuledger.controller.stopping import in_daemon_thread
from gpuledger.controller.watch.view import View
from gpuledger.formats.wording import counted, span
from gpuledger.model.pods.pod import Pod
from gpuledger.model.quotas.quota import IdleRule
from gpuledger.prometheus.client import Prometheus, PrometheusError
from gpuledger.prometheus.idleness import Holder
from gpuledger.prometheus.survey import Survey
from gpuledger.queue import Entry

SHORTEST_ROUND_SECONDS = 2
LONGEST_ROUND_SECONDS = 60
ROUNDS_A_WINDOW = 5
ROUNDS_IN_FORCE = 3
"""For how long the queue may act on a verdict, should the next round hang."""
ENTRIES_A_TURN = 1000
NO_PROMETHEUS = "No Prometheus is set. Give the operator --prometheus-url."


def round_seconds(rules: Iterable[IdleRule]) -> float:
    shortest = min((rule.seconds for rule in rules), default=math.inf)
    return min(max(shortest / ROUNDS_A_WINDOW, SHORTEST_ROUND_SECONDS), LONGEST_ROUND_SECONDS)


def holders_of(entry: Entry, pod: Pod, observed: dict[str, IdleRule]) -> Iterator[Holder]:
    """One for the rule that it was released under, and one for each other rule of an Observe quota."""
    request = entry.request
    if not (request.started_at and request.node_name) or request.deletion_deadline is not None:
        return
    rules = {observed[account.quota]._replace(evicts=False) for account in entry.accounts if account.quota in observed}
    if request.charge and request.charge.timeouts and (own := request.charge.timeouts.idle):
        rules.discard(own._replace(evicts=False))
        rules.add(own._replace(evicts=own.evicts and request.kind != "daemon"))
    # A node's slow clock must not date the start before the binding.
    started_at = max(request.started_at, pod.life.scheduled_at or 0)
    for rule in rules:
        if rule.seconds >= 1:
            yield Holder(pod.uid, (pod.namespace, pod.name), request.node_name, request.gpus, started_at, rule)


def warning_for(holder: Holder) -> str:
    rule = holder.rule
    then = (
        "Its quota's idle time-out evicts such pods, so expect that unless it gets to work at once."
        if rule.evicts
        else "It will not be evicted for this. If it is done, delete it, so that others can run."
    )
    gpus = counted(holder.gpus, "GPU")
    return f"This pod has kept its {gpus} under {rule.below_percent:g}% busy for {span(rule.seconds)}. {then}"


class Spells:
    """Tells a spell of idleness that goes on from a new one, even across rounds with no verdict."""

    def __init__(self) -> None:
        self._idle_at: dict[tuple[str, IdleRule], float] = {}

    def advance(self, idle: Sequence[Holder], now: float) -> tuple[list[Holder], set[str]]:
        """Returns whom to warn, and the UIDs of those that were warned earlier and may be evicted."""
        # Two idle windows that overlap leave no room for work between them.
        self._idle_at = {(uid, rule): at for (uid, rule), at in self._idle_at.items() if at >= now - rule.seconds}
        new = [holder for holder in idle if (holder.uid, holder.rule) not in self._idle_at]
        due = {holder.uid for holder in idle if holder.rule.evicts and (holder.uid, holder.rule) in self._idle_at}
        self._idle_at |= {(holder.uid, holder.rule): now for holder in idle}
        return new, due


class IdleWatch:
    def __init__(self, prometheus: Prometheus | None, view: View, leader: Leader, events: Events) -> None:
        self._survey = Survey(prometheus) if prometheus else None
        self._view = view
        self._leader = leader
        self._events = events
        self._spells = Spells()
        self._holders_rules: set[IdleRule] = set()
        self.problem: str | None = None if prometheus else NO_PROMETHEUS
        """Why no pod can be found idle now, in full sentences."""

    async def run(self) -> None:
        began_at = -math.inf
        while True:
            await asyncio.sleep(SHORTEST_ROUND_SECONDS)
            # Worked out at each turn, so that a new quota with a short `for` does not wait out a long round.
            if self._survey and self._leader.active and time.monotonic() - began_at >= round_seconds(self._rules()):
                began_at = time.monotonic()
                await self._round(self._survey, self._leader.term)

    def _rules(self) -> set[IdleRule]:
        quotas = self._view.queue.quotas.values()
        return self._holders_rules | {quota.timeouts.idle for quota in quotas if quota.timeouts.idle}

    async def _round(self, survey: Survey, term: int) -> None:
        # The queue's clock is the API server's. By a slow one of our own, old samples would look fresh.
        holders, now = await self._holders(), self._view.queue.now
        self._holders_rules = {holder.rule for holder in holders}
        old_enough = [holder for holder in holders if now - holder.started_at >= holder.rule.seconds]
        nodes = set(self._view.queue.nodes)
        try:
            idle = await in_daemon_thread(lambda: survey.idle_among(old_enough, nodes, now)) if self._rules() else []
            self.problem = None
        except PrometheusError as error:
            idle, self.problem = [], str(error)
            report("usage", f"No pod counts as idle. {error}")
        new, due = self._spells.advance(idle if self._leader.may_act(term) else [], now)
        for holder in new:
            if pod := self._view.pods.by_uid.get(holder.uid):
                self._events.note(pod, "Idle", warning_for(holder))
        self._view.queue.set_idle(due, now, until=now + ROUNDS_IN_FORCE * round_seconds(self._rules()))
        self._view.changed.set()

    async def _holders(self) -> list[Holder]:
        queue, holders = self._view.queue, list[Holder]()
        observing = (quota for quota in queue.quotas.values() if not quota.enforced)
        observed = {quota.name: quota.timeouts.idle for quota in observing if quota.timeouts.idle}
        for count, entry in enumerate(list(queue.entries.values()), 1):
            if entry.uses_gpus and (pod := self._view.pods.by_uid.get(entry.request.id)):
                node = queue.nodes.get(pod.node_name or "")
                # The exporter gives a shared card's use to one of its pods, or a false 0 to each.
                if not (node and node.machine.shares_cards):
                    holders += holders_of(entry, pod, observed)
            if count % ENTRIES_A_TURN == 0:
                await asyncio.sleep(0)
        return holders
