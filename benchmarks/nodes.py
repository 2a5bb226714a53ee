"""What nodes cost the queue: a decision among many, choosing victims for a large group, and pods without GPUs."""

import time
import tracemalloc
from functools import partial
from random import Random

import orjson

from benchmarks.decisions import MIXED
from benchmarks.results import in_turns
from benchmarks.states import releases, repeated_ms, request, state_of, with_nodes
from gpuledger.model.groups.group import Group
from gpuledger.model.pods.footprint import read_occupant
from gpuledger.model.pods.pod import PodReader
from tests.support.builders import pod, quota

ENDINGS = 1000
WITHOUT_GPUS = 50_000


def nodes(results):
    small, large = in_turns(partial(ending_ms, 10), partial(ending_ms, 1000))
    results.ratio("A decision among 1,000 full nodes, to 10", large, small, "ms", at_most=2)
    quarter, whole = in_turns(partial(victims_ms, 24), partial(victims_ms, 96))
    results.amount("Choosing victims for a group of 96 x 8", whole, "ms", at_most=1000)
    results.ratio("The same, to a group of 24 x 8", whole, quarter, "ms", at_most=6)
    without_gpus(results)


def ending_ms(count):
    """The mean: a holder's removal, the releases that follow, and a new pod at the back of a line of 200."""
    random, state = Random(0), with_nodes(state_of([quota("all", 8 * count)], ()), count)

    def add(index):
        state.put(request(index)._replace(gpus=random.choice(MIXED)))

    for index in range(pods := 3 * count + 200):
        add(index)
    holders, started_at = releases(state), time.thread_time()
    for index in range(pods, pods + ENDINGS):
        state.remove(holders.pop(random.randrange(len(holders))).id)
        add(index)
        holders += releases(state)
    return 1000 * (time.thread_time() - started_at) / ENDINGS


def victims_ms(count):
    """Every GPU of `count` nodes is borrowed by a pod of its own, and a guaranteed group wants them all."""
    gpus = 8 * count
    quotas = [
        quota("main", gpus, reclaim={"after": "0s"}),
        quota("b", gpus, match={"project": "b"}, pool="main", guaranteed=gpus),
    ]
    state = with_nodes(state_of(quotas, (request(index, project="a") for index in range(gpus))), count)
    releases(state)
    for index in range(gpus, gpus + count):
        state.put(request(index, project="b", group=Group("g", count))._replace(gpus=8))
    assert len(next(state.explain().evictions_due()).requests) == gpus
    return repeated_ms(lambda: next(state.explain().evictions_due()), times=3)


def without_gpus(results):
    state, reader = with_nodes(state_of([], ()), 1000), PodReader()
    resources = {"resources": {"requests": {"cpu": "100m", "memory": "256Mi"}}}
    events = [
        orjson.dumps(pod(f"p{index}", 0, namespace="team", nodeName=f"n{index % 1000}", container=resources))
        for index in range(WITHOUT_GPUS)
    ]

    def each_us(see):
        started_at = time.thread_time()
        for index, event in enumerate(events):
            body = orjson.loads(event)
            reader.read(body)
            see(f"{index:036}", body)
        return 1e6 * (time.thread_time() - started_at) / len(events)

    def count(uid, body):
        state.set_occupant(uid, read_occupant(body))

    ignoring, counting = each_us(lambda *_: None), each_us(count)
    results.ratio("Counting a pod without GPUs on its node, to only reading its event", counting, ignoring, "us")
    each_us(lambda uid, _: state.set_occupant(uid, None))
    tracemalloc.start()
    each_us(count)
    results.amount(
        f"The queue's memory for {WITHOUT_GPUS:,} such pods", tracemalloc.get_traced_memory()[0] / 2**20, "MiB"
    )
    tracemalloc.stop()
