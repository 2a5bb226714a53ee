"""A real team's size, in memory: 100 quotas, 200 users and 5,000 queued pods, served by the real site."""

import asyncio
import threading
import time
from contextlib import contextmanager

from aiohttp import web

from gpuledger.answers.live.cluster import LiveCluster
from gpuledger.model.names import GATE
from gpuledger.model.pods.pod import PodReader
from gpuledger.model.quotas.quota import read_quota
from gpuledger.model.requests import request_of
from gpuledger.model.values import rfc3339
from gpuledger.queue import Queue
from gpuledger.web.app import application
from gpuledger.web.site import Site as Served
from gpuledger.web.sources import Sources
from tests.support.builders import pod, quota
from tests.web.visiting import Site

LONG_NAME = "finetune-multilingual-speech-encoder-sweep"
WORST = f"{LONG_NAME}-4999"


def crowd():
    """Each quota is full. Pod N is of user N % 200 and team N % 100, and has waited N seconds."""
    state, pods, now = Queue(), {}, time.time()
    state.advance(now)
    teams = [quota(f"team-{number:02}", 2, match={"project": f"team-{number:02}"}) for number in range(100)]
    for body in (*teams, quota("cluster-cap", 300)):
        state.set_quota(body["metadata"]["name"], read_quota(body))
    for number in range(-200, 5000):
        placed = {"schedulingGates": [{"name": GATE}]} if number >= 0 else {"nodeName": "n1"}
        name = f"{LONG_NAME}-{number}" if number >= 0 else f"holder{number}"
        body = pod(name, project=f"team-{number % 100:02}", user=f"user-{number % 200}", **placed)
        body["metadata"] |= {"uid": name, "namespace": "ml", "creationTimestamp": rfc3339(now - abs(number))}
        waiting = {"name": "main", "image": "trian:2", "state": {"waiting": {"reason": "ImagePullBackOff"}}}
        if number < 0:
            body["status"] = {"phase": "Running"} if number % 20 != 7 else {"containerStatuses": [waiting]}
        pods[name] = PodReader().read(body)
        state.put(request_of(pods[name]))
    return LiveCluster(state, pods, {})


@contextmanager
def serving_a_crowd(database):
    snapshot, loop = crowd(), asyncio.new_event_loop()

    async def read():
        return snapshot

    runner = web.AppRunner(application(Served(Sources(read, database, None, 3600), 3600, None, frozenset())))
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0).start())
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield Site(f"http://127.0.0.1:{runner.addresses[0][1]}/")
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.run_until_complete(runner.cleanup())
        loop.close()
