"""Puts the operator's parts together, starts them and stops them."""

import asyncio
import logging
import signal
import time
from collections.abc import Iterable
from contextlib import AsyncExitStack, suppress
from functools import partial
from itertools import chain

from prometheus_client import Metric

from gpuledger.controller.admission.registration import Registration
from gpuledger.controller.admission.webhook import Webhook
from gpuledger.controller.evict.evictor import Evictor
from gpuledger.controller.evict.idle import IdleWatch
from gpuledger.controller.health import metrics
from gpuledger.controller.health.preflight import check_install
from gpuledger.controller.health.probes import probes_app
from gpuledger.controller.health.protection import keep_checking_protection
from gpuledger.controller.health.tasks import Tasks
from gpuledger.controller.leadership.budgets import Budgets
from gpuledger.controller.leadership.leader import Leader
from gpuledger.controller.leadership.recall import Recall
from gpuledger.controller.problems import report, reported
from gpuledger.controller.publish.announcements import Announcer
from gpuledger.controller.publish.conditions import Means
from gpuledger.controller.publish.events import Events
from gpuledger.controller.publish.line import keep_line
from gpuledger.controller.publish.marks import Marker
from gpuledger.controller.publish.status import keep_statuses
from gpuledger.controller.record.beginning import note_beginning
from gpuledger.controller.record.recording import recording_loops
from gpuledger.controller.release.recharges import Recharger
from gpuledger.controller.release.refusals import Refusals
from gpuledger.controller.release.releaser import Releaser
from gpuledger.controller.settings import Settings
from gpuledger.controller.watch.group_sizes import GroupSizes
from gpuledger.controller.watch.quota_check import QuotaCheck
from gpuledger.controller.watch.runner import run_kopf
from gpuledger.controller.watch.view import View
from gpuledger.kube.api import NAMESPACES, Api
from gpuledger.kube.credentials import Credentials
from gpuledger.kube.lease import Lease
from gpuledger.ledger.database import Database
from gpuledger.ledger.rows import Source
from gpuledger.ledger.writer import Writer
from gpuledger.model.pods.pod import PodReader
from gpuledger.model.values import Json
from gpuledger.prometheus.client import Prometheus
from gpuledger.queue import Queue
from gpuledger.serving import serve

log = logging.getLogger(__name__)

LAST_FLUSH_SECONDS = 5


async def run_operator(settings: Settings) -> None:
    database = Database(settings.database_url) if settings.database_url else None
    async with Api(Credentials()) as api:
        await check_install(api)
        writer = None
        if database:
            cluster = settings.cluster_name or (await api.get(f"{NAMESPACES}/kube-system"))["metadata"]["uid"]
            writer = Writer(database, Source(cluster), settings.ledger_buffer, partial(report, "ledger"))
            writer.clock.api = api.clock.now
        await Operator(api, settings, writer).run()


class Operator:
    def __init__(self, api: Api, settings: Settings, writer: Writer | None) -> None:
        self._api = api
        self._settings = settings
        self._writer = writer
        self._tasks = Tasks(on_death=self._stop_leading)
        self._stopping = asyncio.Event()
        self._filled = asyncio.Event()
        self._prometheus = Prometheus.at(settings.prometheus) if settings.prometheus else None

        reader = PodReader(settings.resources, settings.keep_annotations, settings.conventions)
        queue = Queue(
            reserve_after=settings.reserve_after,
            enforce=not settings.record_only,
            names_nodes=settings.placement == "pack",
        )
        view = self._view = View(api, queue, reader, settings.tolerations)
        self._group_sizes = GroupSizes(api, view)
        self._lease = Lease(api, partial(report, "lease"), self._annotate_lease)
        self._recall = Recall(view, writer)
        leader = self._leader = Leader(api, self._lease, view, self._recall.restore)
        self._events = Events(api, view)
        self._marker = Marker(api, view, leader, self._events, keep_gated_reason=settings.keep_gated_reason)
        self._quota_check, self._refusals = QuotaCheck(api, view), Refusals(api, view, leader)
        self._releaser = Releaser(api, view, leader, self._quota_check, self._refusals, self._marker, self._events)
        self._evictor = Evictor(api, view, leader, self._events, settings, self._releaser.carry_out)
        self._idle = IdleWatch(self._prometheus, view, leader, self._events)
        self._webhook = Webhook(api, settings, view)
        self._announcer = Announcer(api, view)
        self._registration = Registration(api, settings, self._webhook, self._lease, view)

    async def run(self) -> None:
        self._claim_signals()
        await self._view.devices.check()
        async with AsyncExitStack() as stack:
            if address := self._settings.metrics_address:
                app = probes_app(self._api, self._view, self._metrics, self._tasks.dead, self._is_ready)
                stack.push_async_callback((await serve(app, address, "--metrics-port")).cleanup)
            if address := self._settings.webhook_address:
                await stack.enter_async_context(self._webhook.listening(address))
            stack.push_async_callback(self._shut_down)
            await self._lease.contend()  # Before the first list, which then serves as the new leader's too.
            self._start_recording()
            self._start_watching()
            self._start_leading()
            while not (self._view.listed or self._stopping.is_set()):
                await asyncio.sleep(0.02)
            self._filled.set()
            queue = self._view.queue
            log.info("Watching %d quota(s) and %d node(s).", len(queue.quotas), len(queue.nodes))
            await self._stopping.wait()

    def _start_recording(self) -> None:
        if not self._writer:
            log.warning("No database is set, so this operator records nothing. Set GPULEDGER_DATABASE_URL.")
            return
        for name, loop in recording_loops(
            self._api, self._view, self._writer, self._settings, self._prometheus, lambda: self._leader.leads
        ):
            self._tasks.start(name, loop)

    def _start_watching(self) -> None:
        start = self._tasks.start
        start("kopf", run_kopf(self._api, self._view, self._claim_signals))
        for watch in {*self._view.watches, *self._view.devices.all_watches}:
            start("watch probe", watch.keep_probing())
        start("group sizes", self._group_sizes.run())
        start("DRA check", self._view.devices.keep_checking())
        start("clock", self._view.keep_time())
        start("announcements", self._announcer.writes.run())
        start("protection check", keep_checking_protection(self._api))
        start("webhook registration", self._registration.run(self._filled))

    def _start_leading(self) -> None:
        start = self._tasks.start
        recharger = Recharger(self._api, self._view, self._leader)
        start("lease", self._lease.run(self._leader.is_fit))
        start("takeover", self._leader.run())
        start("quota check", self._quota_check.run(lambda: self._leader.leads))
        start("release", self._releaser.run())
        start("refusals", self._refusals.run())
        start("trials", self._refusals.trials.run())
        start("bookings", recharger.run())
        start("recharges", recharger.writes.run())
        conventions = self._settings.conventions
        start("quota status", keep_statuses(self._api, self._view, self._leader, self._means, conventions))
        start("places in line", keep_line(self._api, self._view, self._leader))
        start("recall", self._recall.run())
        if self._writer:
            start("budgets", Budgets(self._view, self._writer, self._leader, self._recall).run())
        start("eviction", self._evictor.run())
        start("idle", self._idle.run())
        start("wait events", self._events.waits.run())
        start("other events", self._events.notes.run())
        start("first marks", self._marker.first_marks.run())
        start("rewritten marks", self._marker.rewrites.run())
        start("mark sweep", self._marker.keep_sweeping())

    def _annotate_lease(self, annotations: Json) -> None:
        annotations.update(self._settings.to_annotations())
        if self._writer:
            note_beginning(annotations, self._writer)

    def _means(self) -> Means:
        return Means(self._evictor.has_right, self._evictor.would_evict, self._idle.problem)

    def _stop_leading(self) -> None:
        self._tasks.cancel("lease")
        self._lease.stop_acting()

    async def _shut_down(self) -> None:
        self._stop_leading()
        if await self._releaser.settled() and time.monotonic() > self._evictor.writes_land_by:
            await self._lease.hand_over()
        await self._tasks.stop()
        if self._writer:
            with reported("ledger"), suppress(TimeoutError):
                async with asyncio.timeout(LAST_FLUSH_SECONDS):
                    await self._writer.flush()
            self._writer.database.close()
        log.info("Stopped.")

    def _claim_signals(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self._stopping.set)

    def _is_ready(self) -> bool:
        """It stays so while lists are made again: the webhook needs no cache."""
        return self._filled.is_set() and self._registration.ready and not self._stopping.is_set()

    def _metrics(self) -> Iterable[Metric]:
        view = self._view
        read = [*metrics.replica_metrics(self._leader, view), *metrics.ledger_metrics(self._writer)]
        if not self._filled.is_set() or view.queue.to_recount:
            return read
        read += [*metrics.queue_metrics(view.queue), *metrics.condition_metrics(view)]
        return chain(read, metrics.task_metrics(metrics.running_tasks(view)))
