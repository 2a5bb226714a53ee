"""Where the pages' facts come from. Any source may be absent or down, and the others still answer."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple, TypeVar

from sqlalchemy import Connection

from gpuledger.answers.history import tasks
from gpuledger.answers.history.recording import Lag, lags
from gpuledger.answers.history.tasks import TaskRow
from gpuledger.answers.live import queue as live
from gpuledger.answers.live.cluster import LiveCluster
from gpuledger.answers.live.estimates.forecasts import Forecast, forecasts, read_experience
from gpuledger.answers.live.evicted import Evicted, merged, recently_evicted
from gpuledger.answers.live.outlook import Outlooks
from gpuledger.answers.live.running import rows_of, running_on
from gpuledger.answers.live.unready import Unready
from gpuledger.answers.people import People, people
from gpuledger.answers.sql import reading
from gpuledger.errors import UserError
from gpuledger.ledger.currency import read_currency
from gpuledger.ledger.database import Database
from gpuledger.prometheus.client import Prometheus
from gpuledger.prometheus.usage import live_usage
from gpuledger.web.parameters import as_bad_parameter
from gpuledger.web.recent import Reading, Recent

Answer = TypeVar("Answer")

LIVE_SECONDS = 5
"""The longest that Postgres or Prometheus may take over a query for the live page."""
QUERY_SECONDS = 45
PARALLEL_QUERIES = 3
NO_DATABASE = "No database is set, so there is no history. Set GPULEDGER_DATABASE_URL for `gpuledger ui`."
NO_PROMETHEUS = "No Prometheus is set. Set GPULEDGER_PROMETHEUS_URL for `gpuledger ui`."


class _Ledger(NamedTuple):
    running: list[TaskRow]
    evicted: list[Evicted]


class _Cluster(NamedTuple):
    queue: live.Overview
    running: list[TaskRow]
    outlooks: Outlooks
    quotas_of_holders: dict[str, set[str]]
    listing: LiveCluster


class Now(NamedTuple):
    """What is None has a problem beside it that says why."""

    taken_at: float
    queue: live.Overview | None
    cluster_problem: str | None
    running: list[TaskRow] | None
    ledger_problem: str | None
    people: People | None
    """The last that were read, since they seldom change. None if Postgres has yet to answer."""
    outlooks: Outlooks | None
    evicted: list[Evicted]
    quotas_of_holders: dict[str, set[str]]
    delays: list[str]
    """Which sources' facts are old."""
    forecasts: dict[str, Forecast]

    @property
    def waiting(self) -> list[live.Waiter]:
        return self.queue.waiting if self.queue else []

    @property
    def unready(self) -> list[Unready]:
        return self.queue.unready if self.queue else []


class Sources:
    def __init__(
        self,
        read_snapshot: Callable[[], Awaitable[LiveCluster]],
        database: Database | None,
        prometheus: Prometheus | None,
        refresh: float,
    ) -> None:
        self._read_snapshot = read_snapshot
        self._database = database
        self._prometheus = prometheus
        self._people = None if database else People()
        self.currency: str | None = None
        """As last read. Every page asks for the lags, and this comes with them."""
        self._turns = asyncio.Semaphore(PARALLEL_QUERIES)
        self._cluster = Recent("The cluster", self._read_cluster, refresh)
        self._ledger = Recent("Postgres", self._read_ledger, refresh)
        self._lags = Recent("Postgres", self._read_lags, min(refresh, LIVE_SECONDS))
        self._forecasts = Recent("The estimates", self._read_forecasts, 3 * refresh)
        self._usage = Recent("Prometheus", self._read_usage, 2 * refresh)

    async def ask(self, question: Callable[[Connection], Answer]) -> Answer:
        """A few at a time, so that a crowd of viewers cannot take the connections that the operator needs."""
        async with self._turns:
            return await asyncio.to_thread(self._answer, question, QUERY_SECONDS)

    async def now(self) -> Now:
        cluster, ledger, starts = await asyncio.gather(self._cluster.get(), self._ledger.get(), self._forecasts.get())
        seen, recorded = cluster.value, ledger.value
        return Now(
            taken_at=min(cluster.taken_at, ledger.taken_at),
            queue=seen.queue if seen else None,
            cluster_problem=cluster.problem,
            running=_running(seen, recorded.running if recorded else []) if seen or recorded else None,
            ledger_problem=ledger.problem,
            people=self._people,
            outlooks=seen.outlooks if seen else None,
            evicted=merged(seen.queue.evicted if seen else [], recorded.evicted if recorded else []),
            quotas_of_holders=seen.quotas_of_holders if seen else {},
            delays=[each.delay for each in (cluster, ledger) if each.delay],
            forecasts=starts.value or {},
        )

    async def on_the_cluster(self, name: str) -> list[TaskRow]:
        """The pods that have this UID or name, as far as the cluster knows them."""
        if not (seen := (await self._cluster.get()).value):
            return []
        pods = (pod for pod in seen.listing.pods.values() if name in (pod.uid, pod.name, f"{pod.namespace}/{pod.name}"))
        return rows_of(seen.listing, pods)

    async def ledger_problem(self) -> str | None:
        """As of a few seconds ago, so that a page with another source need not wait for a frozen Postgres."""
        return (await self._lags.get()).problem

    async def lags(self) -> list[Lag]:
        return (await self._lags.get()).value or []

    async def usage_and_now(self) -> tuple[Reading[dict[str, float]], Now]:
        """The first is the GPU utilisation of the running tasks that have a sample, by id.

        At once, so that the waits for two frozen sources do not add up.
        """
        usage, now, _ = await asyncio.gather(self._usage.get(), self.now(), self.lags())
        return usage, now

    async def with_live_use(self, rows: list[TaskRow]) -> tuple[list[TaskRow], Reading[dict[str, float]] | None]:
        """The ledger learns a task's use only after it ends. The reading is None if Prometheus was not asked."""
        if not (self._prometheus and any(task.state == "running" for task in rows)):
            return rows, None
        usage = await self._usage.get()
        use = usage.value or {}
        rows = [task._replace(gpu_utilisation_percent=use.get(task.id, task.gpu_utilisation_percent)) for task in rows]
        return rows, usage

    def close(self) -> None:
        for recent in (self._cluster, self._ledger, self._lags, self._forecasts, self._usage):
            recent.cancel()
        if self._database:
            self._database.close()

    def _answer(self, question: Callable[[Connection], Answer], seconds: int) -> Answer:
        if not self._database:
            raise UserError(NO_DATABASE)
        # The database's errors get their words on the way out of `reading`. Any inside are about what was asked.
        with reading(self._database, deadline=seconds) as connection, as_bad_parameter():
            return question(connection)

    async def _read_cluster(self) -> _Cluster:
        cluster, _ = await asyncio.gather(self._read_snapshot(), self._ledger.get())
        cluster = cluster._replace(names=(self._people or People()).names)

        def answer() -> _Cluster:
            outlooks = Outlooks(cluster)
            quotas = {pod.uid: set(entry.quotas) for entry, pod in cluster.entries() if entry.uses_gpus}
            queue = live.queue(cluster, list(outlooks.spots.values()))
            return _Cluster(queue, running_on(cluster), outlooks, quotas, cluster)

        return await asyncio.to_thread(answer)

    async def _read_ledger(self) -> _Ledger:
        def question(connection: Connection) -> _Ledger:
            self._people = people(connection)
            return _Ledger(tasks.running(connection, gpus_only=True), recently_evicted(connection))

        return await asyncio.to_thread(self._answer, question, LIVE_SECONDS)

    async def _read_forecasts(self) -> dict[str, Forecast]:
        cluster, ledger = await asyncio.gather(self._cluster.get(), self._ledger.get())
        if not ((seen := cluster.value) and seen.queue.waiting):
            return {}

        def answer() -> dict[str, Forecast]:
            read = partial(read_experience, cluster=seen.listing)
            experience = "that needs the ledger" if ledger.problem or ledger.delay else self._answer(read, LIVE_SECONDS)
            return forecasts(seen.listing, seen.queue.waiting, experience)

        return await asyncio.to_thread(answer)

    async def _read_lags(self) -> list[Lag]:
        def question(connection: Connection) -> list[Lag]:
            self.currency = read_currency(connection)
            return lags(connection)

        return await asyncio.to_thread(self._answer, question, LIVE_SECONDS)

    async def _read_usage(self) -> dict[str, float]:
        if not self._prometheus:
            raise UserError(NO_PROMETHEUS)
        found = await asyncio.to_thread(live_usage, self._prometheus, (await self.now()).running or [], time.time())
        return {id: percent for id, usage in found.items() if (percent := usage.gpu_utilisation_percent) is not None}


def _running(cluster: _Cluster | None, recorded: list[TaskRow]) -> list[TaskRow]:
    """The ledger also knows AWS Batch and other clusters. Where it is behind on this one, the cluster's word wins."""
    if not cluster:
        return recorded
    rows = {task.id: task for task in cluster.running}
    for task in recorded:
        is_ours = task.id in rows or task.node_name in cluster.listing.state.nodes
        if not (task.stale_since and is_ours):
            rows[task.id] = task
    return list(rows.values())
