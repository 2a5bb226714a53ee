"""What a pod costs that is no concern of gpuledger's. kopf receives it all the same."""

import time
from operator import sub

import orjson
import psutil

from benchmarks.load import IgnoredWorkload, create
from benchmarks.rig import cpu_seconds, fresh_cluster
from benchmarks.size import sized
from benchmarks.states import repeated_ms
from gpuledger.kube.api import pod_path
from gpuledger.model.pods.pod import PodReader

PODS = sized(4000)
IDLE_SECONDS = 5


def ignored(results):
    with fresh_cluster() as cluster:
        operator = cluster.start_operator(database_url=cluster.url)
        process = psutil.Process(operator.pid)

        def readings():
            return time.monotonic(), cpu_seconds(operator), process.memory_info().rss

        def cost_of(work):
            before = readings()
            work()
            time.sleep(1)  # For the last events.
            return map(sub, readings(), before)

        create(cluster.plane.kubeconfig, IgnoredWorkload("other", PODS // 4))  # Buffers grow to their size.
        time.sleep(1)
        idle_seconds, idle_cpu, _ = cost_of(lambda: time.sleep(IDLE_SECONDS))
        seconds, cpu, kept = cost_of(lambda: create(cluster.plane.kubeconfig, IgnoredWorkload("team", PODS)))
        body = cluster.api.get(pod_path("team", "task-000000"))

    event, reader = orjson.dumps(body), PodReader()
    assert reader.read(body) is None
    parsing = 1000 * repeated_ms(lambda: orjson.loads(event), times=5000)
    reading = 1000 * repeated_ms(lambda: reader.read(orjson.loads(event)), times=5000)
    in_all = 1e6 * (cpu - seconds * idle_cpu / idle_seconds) / PODS
    results.ratio("An ignored pod's event through kopf, in CPU time, to parsing it", in_all, parsing, "us")
    results.ratio("Parsing and reading it without kopf, to parsing it", reading, parsing, "us")
    results.amount("Memory kept for each ignored pod", kept / PODS, "bytes")
