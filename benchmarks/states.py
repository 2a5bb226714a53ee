"""Queues in memory, and the timing of what the operator does with them. It is CPU time, which other load spares."""

import time
from types import SimpleNamespace

from benchmarks.results import median_ms
from gpuledger.controller.health.metrics import queue_metrics, running_tasks, task_metrics
from gpuledger.controller.watch.view import View
from gpuledger.kube.clock import ServerClock
from gpuledger.model.nodes.node import read_node
from gpuledger.model.pods.pod import PodReader
from gpuledger.model.quotas.quota import read_quota
from gpuledger.model.requests import Request
from gpuledger.queue import Queue, Release
from tests.support.builders import node, quota

MEMBERS = 50
POOL_USERS = 500
_YESTERDAY = time.time() - 86_400


def pool_quotas(gpus):
    """Half of the pool is guaranteed, and the other half is lent."""
    share = {"pool": "main", "guaranteed": gpus // MEMBERS // 2, "order": "FairShare"}
    members = (quota(f"team-{i}", gpus, match={"project": f"team-{i}"}, **share) for i in range(MEMBERS))
    return [quota("main", gpus), *members]


def empty_view():
    """With a clock, and no API server."""
    return View(SimpleNamespace(clock=ServerClock()), Queue(), PodReader())


def request(index, stage="waiting", **fields):
    """For one GPU, and old enough to have GPUs kept for it."""
    return Request(f"uid-{index}", stage, 1, _YESTERDAY + index / 10, "team", f"task-{index:06}", **fields)


def state_of(quotas, requests):
    state = Queue()
    for body in quotas:
        state.set_quota(body["metadata"]["name"], read_quota(body))
    for each in requests:
        state.put(each)
    state.advance(time.time())
    return state


def with_nodes(state, count):
    for name in map("n{}".format, range(count)):
        state.set_node(name, read_node(node(name), PodReader().resources))
    return state


def releases(state):
    actions = iter(lambda: state.step(time.time(), evict=False), None)
    return [action.request for action in actions if isinstance(action, Release)]


def settle(state):
    """Returns the number of releases."""
    return len(releases(state))


def decision_ms(state, together=1):
    """All that one freed GPU costs the queue: its pod's removal, the release, and finding no more."""
    assert not settle(state)
    holders = [uid for uid, entry in state.entries.items() if entry.uses_gpus][:500]
    samples = []
    for first in range(0, len(holders) - together + 1, together):
        started_at = time.thread_time()
        for uid in holders[first : first + together]:
            state.remove(uid)
        released = settle(state)
        samples.append((time.thread_time() - started_at) / together)
        assert released == together
    return median_ms(samples)


def scrape_ms(view):
    """The part that is done on the loop. The text is made in a thread."""
    assert all(family.samples for family in task_metrics(running_tasks(view)))
    return repeated_ms(lambda: [*queue_metrics(view.queue), *running_tasks(view)], times=5)


def repeated_ms(work, times):
    samples = []
    for _ in range(times):
        started_at = time.thread_time()
        work()
        samples.append(time.thread_time() - started_at)
    return median_ms(samples)
