"""A cluster in memory, served by the real site. The crowd has 100 quotas, 200 users and 5,000 queued pods."""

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


def listed(body, age=0, **status):
    """As the API server would list it. Its name is its UID."""
    created_at = rfc3339(time.time() - age)
    body["metadata"] |= {"uid": body["metadata"]["name"], "namespace": "ml", "creationTimestamp": created_at}
    return body | {"status": status}


def waiting(name, gpus=1, age=0, **more):
    return listed(pod(name, gpus, schedulingGates=[{"name": GATE}], **more), age)


def running(name, gpus=1, age=0, node="n1", **more):
    return listed(pod(name, gpus, nodeName=node, **more), age, phase="Running")


def cluster_of(quotas, pods):
    state, read = Queue(), {}
    state.advance(time.time())
    for body in quotas:
        state.set_quota(body["metadata"]["name"], read_quota(body))
    for each in map(PodReader().read, pods):
        read[each.uid] = each
        state.put(request_of(each))
    return LiveCluster(state, read, {})


def crowd():
    """Each quota is full. Pod N is of user N % 200 and team N % 100, and has waited N seconds."""
    teams = [quota(f"team-{number:02}", 2, match={"project": f"team-{number:02}"}) for number in range(100)]
    stuck = {"name": "main", "image": "trian:2", "state": {"waiting": {"reason": "ImagePullBackOff"}}}

    def numbered(number):
        whose = {"project": f"team-{number % 100:02}", "user": f"user-{number % 200}"}
        if number >= 0:
            return waiting(f"{LONG_NAME}-{number}", age=number, **whose)
        body = running(f"holder{number}", age=-number, **whose)
        return body | {"status": {"containerStatuses": [stuck]}} if number % 20 == 7 else body

    return cluster_of([*teams, quota("cluster-cap", 300)], map(numbered, range(-200, 5000)))


@contextmanager
def serving_in_memory(cluster, database=None, refresh=3600):
    """A test may give the site another `cluster`."""
    site, loop = Site(None), asyncio.new_event_loop()
    site.cluster = cluster

    async def read():
        return site.cluster

    runner = web.AppRunner(application(Served(Sources(read, database, None, refresh), refresh, None, frozenset())))
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0).start())
    site.url = f"http://127.0.0.1:{runner.addresses[0][1]}/"
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield site
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.run_until_complete(runner.cleanup())
        loop.close()
