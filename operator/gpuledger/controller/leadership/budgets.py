"""Adds to each budget what the ledger shows of its period before the queue began to count. Nothing waits for it."""

import asyncio
from typing import NamedTuple

from gpuledger.answers.cost.held import gpu_hours_by_kind
from gpuledger.controller.leadership.leader import Leader
from gpuledger.controller.leadership.recall import Recall
from gpuledger.controller.problems import reported
from gpuledger.controller.watch.view import View
from gpuledger.ledger.coverage import read_checkpoint
from gpuledger.ledger.encoding import moment
from gpuledger.ledger.writer import Writer
from gpuledger.model.quotas.quota import Match
from gpuledger.model.requests import Request
from gpuledger.queue import Account

ROUND_SECONDS = 1
QUERY_SECONDS = 300


class _Terms(NamedTuple):
    """What a budget's use depends on. The leader's term is among them, as the last leader may not have asked."""

    name: str
    uid: str
    match: Match
    since: float
    term: int


class Budgets:
    def __init__(self, view: View, writer: Writer, leader: Leader, recall: Recall) -> None:
        self._queue = view.queue
        self._writer = writer
        self._leader = leader
        self._recall = recall
        self._done: set[_Terms] = set()
        self._counted: dict[_Terms, tuple[float, float]] = {}
        """Of the others: a time, and the GPU-hours that the queue had counted by then."""

    async def run(self) -> None:
        await self._writer.migrated.wait()
        while True:
            await asyncio.sleep(ROUND_SECONDS)
            queue, wanted = self._queue, self._wanted()
            self._done &= wanted
            self._counted = {
                each: self._counted.get(each) or (queue.now, queue.budget_used(each.name))
                for each in wanted - self._done
            }
            # Budgets that were noted together share a query.
            for since, until in {(terms.since, at) for terms, (at, _) in self._counted.items()}:
                with reported("ledger"):
                    await self._make_up(since, until)

    def _wanted(self) -> set[_Terms]:
        if not (self._leader.leads and self._recall.is_complete):  # What was used since the last save comes first.
            return set()
        term = self._leader.term
        budgets = ((quota, quota.budget) for quota in self._queue.quotas.values() if quota.budget)
        return {_Terms(q.name, q.uid, q.match, b.period_around(self._queue.now)[0], term) for q, b in budgets}

    async def _make_up(self, since: float, until: float) -> None:
        keys = {rule.key for terms in self._counted for rule in terms.match.selector}
        if (recorded := await asyncio.to_thread(self._read, since, until, keys)) is None:
            return
        covered = [(self._queue.assignment_of(request).totals, gpu_hours) for request, gpu_hours in recorded]
        for terms in self._wanted() & self._counted.keys():
            at, counted = self._counted[terms]
            if (terms.since, at) == (since, until):
                used = sum(gpu_hours for totals, gpu_hours in covered if Account(terms.name) in totals)
                # A ledger with less than the queue has counted is new, has a gap, or has been pruned.
                self._queue.spend(terms.name, max(used - counted, 0))
                self._done.add(terms)

    def _read(self, since: float, until: float, keys: set[str]) -> list[tuple[Request, float]] | None:
        """None until the ledger has all that happened by then."""
        source = self._writer.source
        with self._writer.database.transaction(deadline=QUERY_SECONDS) as connection:
            checkpoint = read_checkpoint(connection, source, "pods")
            if not checkpoint or checkpoint.seen_at < until:
                return None
            return gpu_hours_by_kind(connection, source.cluster, moment(since), moment(until), keys)
