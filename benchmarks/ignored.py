"""What a pod costs that is no concern of gpuledger's."""

import time

import orjson

from benchmarks.load import Workload
from gpuledger.model.pods import PodReader

EVENTS = 20_000


def ignored(results):
    body = Workload("team", 1).body(0)
    body["metadata"] |= {"namespace": "team", "labels": {"app": "web", "pod-template-hash": "x7k2p"}, "annotations": {}}
    body["spec"]["containers"][0]["resources"]["limits"] = {"memory": "1Gi"}
    event, reader = orjson.dumps(body), PodReader()
    assert reader.read(body) is None

    def microseconds(handle):
        started_at = time.perf_counter()
        for _ in range(EVENTS):
            handle(orjson.loads(event))
        return (time.perf_counter() - started_at) / EVENTS * 1e6

    results.ratio("An ignored pod's event, to parsing it alone", microseconds(reader.read), microseconds(bool), "us")
