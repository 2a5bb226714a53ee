"""Polls until stopped, and serves metrics meanwhile."""

import asyncio
import logging
import threading
import time
from collections.abc import Awaitable, Callable, Iterator

from aiohttp import web
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from gpuledger.batch.aws import SettingsError
from gpuledger.batch.collector import Collector, Poll
from gpuledger.errors import UserError
from gpuledger.kube.api import Api
from gpuledger.kube.credentials import Credentials
from gpuledger.kube.scrapers import Scrapers
from gpuledger.model.names import TASK_INFO_LABELS
from gpuledger.serving import is_loopback, metrics_route, serve

log = logging.getLogger(__name__)

# The operator's labels, and `instance_id`, each with the column that it shows.
_RENAMED = {"pod": "pod_name", "node": "node_name", "instance_id": "node_name"}
TASK_LABELS = {label: _RENAMED.get(label, label) for label in (*TASK_INFO_LABELS, "instance_id")}


class Metrics:
    def __init__(self) -> None:
        self.last_poll = Poll()
        self.succeeded_at = 0.0
        self.errors = 0

    def serve(self, address: str, port: int) -> None:
        """In a thread of its own, since polling blocks."""
        loop = asyncio.new_event_loop()
        loop.run_until_complete(self._start(address, port))
        threading.Thread(target=loop.run_forever, daemon=True).start()

    async def _start(self, address: str, port: int) -> None:
        app = web.Application()
        app.add_routes([metrics_route(self.collect, _who_may_see_tasks(address))])
        await serve(app, (address, port), "--metrics-port or --listen-address")

    def collect(self) -> Iterator[Metric]:
        tasks = GaugeMetricFamily("gpuledger_task_info", "1 for each running GPU job.", labels=list(TASK_LABELS))
        for row in self.last_poll.running:
            if row.gpus:  # As in the operator. A CPU job beside it would be taken for the GPU's user.
                tasks.add_metric([getattr(row, column) or "" for column in TASK_LABELS.values()], 1)
        yield tasks
        yield GaugeMetricFamily(
            "gpuledger_batch_last_success_timestamp_seconds", "When every queue was last read.", self.succeeded_at
        )
        errors = CounterMetricFamily("gpuledger_errors", "Failures, by where they arose.", labels=["part"])
        errors.add_metric(["batch"], self.errors)
        yield errors


def _who_may_see_tasks(address: str) -> Callable[[str], Awaitable[bool]]:
    """The collector needs no cluster. With none to ask, only a scraper on its own machine learns who runs what."""

    async def by_address(_: str) -> bool:
        return is_loopback(address)

    if not is_loopback(address):
        try:
            return Scrapers(Api(Credentials())).allow
        except UserError as error:
            log.warning("No scraper gets gpuledger_task_info, since no cluster can check its token. %s", error)
    return by_address


def poll_for_ever(collector: Collector, metrics: Metrics, interval: float) -> None:
    """Wrong settings end the first poll. Later they may be someone else's passing change, so polling goes on."""
    first = True
    while True:
        now = time.time()
        errors: list[UserError]
        try:
            metrics.last_poll = collector.poll(now)
            errors = list(metrics.last_poll.errors)
        except UserError as error:
            errors = [error]
        if first and (fatal := next((each for each in errors if isinstance(each, SettingsError)), None)):
            raise fatal
        for message in dict.fromkeys(map(str, errors)):
            log.error("%s", message)
        if first and not errors:
            log.info("%s Polling every %g s.", metrics.last_poll, interval)
        metrics.errors += len(errors)
        if not errors:
            metrics.succeeded_at = now
        first = False
        time.sleep(interval)
