"""Idle time-outs, with a real Prometheus."""

import pytest

from gpuledger.kube.api import NAMESPACES
from tests.answers.exporter import monitoring
from tests.support.builders import naming, node, pod, quota
from tests.support.ledger import query
from tests.support.pools import condition
from tests.support.waiting import eventually

BUSY = "DCGM_FI_DEV_GPU_UTIL"
EVICT = {"idle": {"belowPercent": 5, "for": "10s", "action": "Evict"}}


@pytest.fixture
def metrics():
    with monitoring() as started:
        yield started


def warnings(cluster):
    """Each pod's, in the order of their names."""
    events = cluster.api.list(f"{NAMESPACES}/{cluster.namespace}/events", fieldSelector="reason=Idle,type=Warning")
    return sorted((event["involvedObject"]["name"], event["message"]) for event in events)


def test_an_idle_pod_is_warned_and_then_evicted(cluster, database_url, metrics, may_evict):
    def card(name, busy, of="east", index=0):
        metrics.export(
            BUSY, busy, "renamed", cluster=of, namespace=cluster.namespace, pod=name, UUID=f"{of}-{name}-{index}"
        )

    cluster.create(node("n1", gpus=9), quota("strict", 16, match={"project": "strict"}, timeouts=EVICT))
    cluster.create(quota("trial", 16, match={"project": "trial"}, mode="Observe", timeouts=EVICT))
    replicas = {"nvidia.com/gpu.replicas": "4"}
    cluster.create(node("sliced", gpus=4, labels=replicas, taints=[{"key": "sliced", "effect": "NoSchedule"}]))
    cluster.start_kubelet()
    flags = (f"--prometheus-url={metrics.url}", '--prometheus-matcher=cluster="east"')
    operator = cluster.start_operator(*flags, database_url=database_url)
    for name, busy in {"idle": 0, "observed": 1, "busy": 80, "half-busy": 0, "half-seen": 0, "sliced": 0}.items():
        card(name, busy)
    card("half-busy", 80, index=1)
    card("idle", 80, "west")
    card("namesake", 0, "west")
    spared = {"busy": 1, "half-busy": 2, "half-seen": 2, "no-samples": 1, "namesake": 1}
    cluster.create(*(pod(name, gpus, project="strict") for name, gpus in spared.items()))
    cluster.create(pod("observed", project="trial"), naming("sliced", pod("sliced", project="strict")))
    eventually(lambda: [each["status"]["phase"] for each in cluster.pods().values()], ["Running"] * 7)
    cluster.create(pod("idle", project="strict"))  # Last, so that the others are judged before it is.

    deleted = "SELECT pod_name, reason FROM gpuledger.placements WHERE state = 'deleted'"
    eventually(lambda: query(database_url, deleted), [{"pod_name": "idle", "reason": "Idle"}])
    eventually(lambda: set(cluster.pods()), {*spared, "observed", "sliced"})
    said = warnings(cluster)
    assert {name for name, _ in said} == {"idle", "observed"}
    own = [(name, text) for name, text in said if text.startswith("This pod has kept its 1 GPU under 5% busy for 10s.")]
    assert [(name, "evicts such pods" in text) for name, text in own] == [("idle", True), ("observed", False)]

    assert condition(cluster, "strict", "CannotMeasure") == ""
    metrics.process.kill()
    eventually(lambda: "no answer" in condition(cluster, "strict", "CannotMeasure"))
    assert operator.status("/healthz") == 200


def test_an_idle_rule_without_a_prometheus_shows_on_its_quota(cluster):
    cluster.create(quota("strict", 1, timeouts=EVICT))
    cluster.start_operator()
    eventually(lambda: "--prometheus-url" in condition(cluster, "strict", "CannotMeasure"))
