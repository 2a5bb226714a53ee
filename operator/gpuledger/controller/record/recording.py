"""Connects the ledger to the view, and names the loops that keep the record."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from functools import partial
from typing import Any

from gpuledger.controller.problems import report
from gpuledger.controller.record.deadlines import keep_deadlines_recorded
from gpuledger.controller.record.feeds import NodeFeed, PodFeed, QuotaFeed
from gpuledger.controller.record.queue_settings import keep_settings_recorded
from gpuledger.controller.record.replay import Recorder
from gpuledger.controller.record.retention import keep_pruned
from gpuledger.controller.record.summaries import keep_summarised
from gpuledger.controller.record.usage import UsageCollector
from gpuledger.controller.settings import Settings
from gpuledger.controller.watch.view import View
from gpuledger.kube.api import NODES, PODS, QUOTAS, Api
from gpuledger.ledger.writer import Writer
from gpuledger.prometheus.client import Prometheus


def recording_loops(
    api: Api, view: View, writer: Writer, settings: Settings, prometheus: Prometheus | None, leads: Callable[[], bool]
) -> Iterator[tuple[str, Coroutine[Any, Any, None]]]:
    """Start them all before the watches."""
    pods, nodes, quotas = PodFeed(view, writer.clock), NodeFeed(view, writer.clock), QuotaFeed(view, writer.clock)
    pods.recorder = Recorder(api, PODS, writer, writer.pods, pods.row)
    nodes.recorder = Recorder(api, NODES, writer, writer.nodes, nodes.row)
    quotas.recorder = Recorder(api, QUOTAS, writer, writer.quotas, quotas.row)
    view.on_pod.append(pods.see)
    view.nodes.on_event.append(nodes.see)
    view.on_devices.append(nodes.see_node)
    view.quotas.on_event.append(quotas.see)
    for watch, feed in ((view.pod_watch, pods), (view.nodes.watch, nodes), (view.quotas.watch, quotas)):
        watch.on_listed.append(feed.listed)
        watch.on_advanced.append(feed.recorder.advanced)
    yield "ledger writer", writer.run()
    yield "pod replay", pods.recorder.run()
    yield "quotas of running pods", pods.follow_quotas()
    yield "reasons of waiting pods", pods.follow_waits()
    yield "node replay", nodes.recorder.run()
    yield "quota replay", quotas.recorder.run()
    yield "settings history", keep_settings_recorded(writer, settings, leads)
    yield "Jobs' deadlines", keep_deadlines_recorded(api, writer, leads)
    yield "summaries", keep_summarised(writer)
    if settings.retention:
        yield "retention", keep_pruned(writer, settings.retention)
    if prometheus:
        from_thread = partial(asyncio.get_running_loop().call_soon_threadsafe, partial(report, "usage"))
        yield "usage", UsageCollector(writer, prometheus, from_thread).run(leads)
