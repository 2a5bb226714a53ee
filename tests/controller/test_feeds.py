"""The rows that pods give the ledger, with no servers."""

import asyncio
import time
from types import SimpleNamespace

from gpuledger.controller.record import feeds
from gpuledger.controller.watch.view import View
from gpuledger.ledger.clock import Clock
from gpuledger.model.pods.pod import PodReader
from gpuledger.queue import Queue
from tests.support.builders import pod, quota


def stored(body):
    body["metadata"] |= {"uid": body["metadata"]["name"], "generation": 1}
    return body


def test_a_running_pod_leaves_a_quota_that_goes_just_before_its_next_event(monkeypatch):
    monkeypatch.setattr(feeds, "LOOK_EVERY_SECONDS", 0)
    monkeypatch.setattr(View, "current", True)
    view, rows = View(SimpleNamespace(clock=SimpleNamespace(now=time.time)), Queue(), PodReader()), []
    feed = feeds.PodFeed(view, Clock())
    feed.recorder = SimpleNamespace(add=rows.append)
    view.on_pod.append(feed.see)
    running, cap = stored(pod("a", namespace="team", nodeName="n")), stored(quota("cap", 1))

    async def history():
        following = asyncio.create_task(feed.follow_quotas())
        view.namespaces.put(stored({"metadata": {"name": "team"}}))
        await view.see_pod(running, gone=False)
        view.quotas.put(cap)
        async with asyncio.timeout(20):
            while len(rows) < 2:
                await asyncio.sleep(0)
        view.quotas.put(cap, gone=True)
        await view.see_pod(running, gone=False)
        following.cancel()

    asyncio.run(history())
    assert [row.quotas for row in rows] == [(), ("cap",), ()]
