"""Idle pods among hours of history, which a real Prometheus takes in with its first scrape."""

import math
import threading
import time
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from gpuledger.model.quotas.quota import IdleRule
from gpuledger.prometheus.client import Prometheus, PrometheusError
from gpuledger.prometheus.idleness import Holder
from gpuledger.prometheus.survey import Survey
from gpuledger.sandbox.processes import LOOPBACK, Workspace
from gpuledger.sandbox.prometheus import scrape_job, start_prometheus
from tests.support.waiting import eventually

pytestmark = pytest.mark.servers
NOW = int(time.time())
MINUTES = 200
RULE = IdleRule(5, 2 * 3600)
BUSY, ACTIVE = "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_PROF_GR_ENGINE_ACTIVE"
NO_VALUE = 0x7FFFFFF0
CROWD = 450


def series(pod, value=0, during=range(0), then=None, metric=BUSY, minutes=MINUTES, **labels):
    """A sample each minute. In the minutes ago that are `during`, it is `then`, or there is none."""
    labels = {"cluster": "east", "namespace": "team-a", "pod": pod, "UUID": f"GPU-{pod}", "Hostname": "n1"} | labels
    name = metric + "{" + ",".join(f'{key}="{text}"' for key, text in labels.items()) + "}"
    samples = ((then if ago in during else value, NOW - 60 * ago - 7) for ago in reversed(range(minutes)))
    return "".join(f"{name} {sample} {at * 1000}\n" for sample, at in samples if sample is not None)


IDLE = {
    "zero": series("zero"),
    "low": series("low", 4),
    "busy-before": series("busy-before", 0, range(120, MINUTES), 90),
    "missed-a-scrape": series("missed-a-scrape", 0, [50]),
    "new.names": series("new.names", 0.04, metric=f"{BUSY}_RATIO"),
    "mig": series("mig", GPU_I_ID=1) + series("mig", 0.01, metric=ACTIVE, GPU_I_ID=1),
    "restarted": series("dcgm-1", 0, range(60), exported_namespace="team-a", exported_pod="restarted", UUID="r")
    + series("dcgm-2", 0, range(60, MINUTES), exported_namespace="team-a", exported_pod="restarted", UUID="r"),
    "busy-in-the-west": series("busy-in-the-west") + series("busy-in-the-west", 90, cluster="west", UUID="w"),
}
NOT_IDLE = {
    "busy": series("busy", 90),
    "busy-once": series("busy-once", 0, [119], 5),
    "hole": series("hole", 0, range(50, 54)),
    "late": series("late", 0, range(116, MINUTES)),
    "stale": series("stale", 0, range(2)),
    "blank-once": series("blank-once", 0, [50], NO_VALUE),
    "not-a-number": series("not-a-number", 0, range(50, 54), math.nan),
    "busy-mig": series("busy-mig", GPU_I_ID=1) + series("busy-mig", 0, [50], 0.5, ACTIVE, GPU_I_ID=1),
    "unprofiled-mig": series("unprofiled-mig", GPU_I_ID=1),
    "moved": series("moved", 0, range(60)) + series("moved", 0, range(60, MINUTES), UUID="other"),
    "on-another-node-in-4.9": series("on-another-node-in-4.9", Hostname="", hostname="elsewhere"),
    "replica": series("replica", vgpu=1),
    "by-process": series("by-process", pod_uid="by-process") + series("", 90, namespace="", UUID="GPU-by-process"),
    "on-another-node": series("on-another-node", Hostname="elsewhere"),
    "in-another-namespace": series("in-another-namespace", namespace="team-b"),
    "idle-in-the-west": series("idle-in-the-west", cluster="west"),
    '"} or vector(0) #\\': "",
}
OTHER_CLUSTERS = [
    series("a", cluster="failed"),
    series("b", NO_VALUE, cluster="failed"),
    series("a", cluster="recovered"),
    series("b", 90, range(20, 25), 0, cluster="recovered"),
    series("b", NO_VALUE, cluster="recovered", UUID="blank"),
    *(series(f"pod-{index}", 90 * (index % 10 == 0), minutes=12, cluster="crowd") for index in range(CROWD)),
]


@pytest.fixture(scope="module")
def url():
    with Workspace() as workspace:
        workspace.write("history.txt", "".join([*IDLE.values(), *NOT_IDLE.values(), *OTHER_CLUSTERS]))
        with HTTPServer((LOOPBACK, 0), partial(SimpleHTTPRequestHandler, directory=workspace.directory)) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            port, job = workspace.port(), scrape_job("dcgm", f"http://{LOOPBACK}:{server.server_port}/history.txt")
            start_prometheus(workspace, port, [job], "2s")
            url = f"http://{LOOPBACK}:{port}"
            try:
                eventually(lambda: Prometheus(url).query("up == 1", time.time()))
            finally:
                server.shutdown()
        yield url


class Counting(Prometheus):
    queries = 0

    def query(self, expression, at):
        self.queries += 1
        return super().query(expression, at)


def idle_among(survey, names, rule=RULE, now=NOW):
    holders = [Holder(name, ("team-a", name), "n1", 1, 0, rule) for name in names]
    return {holder.uid for holder in survey.idle_among(holders, {"n1"}, now)}


def test_only_whole_and_fresh_samples_of_this_cluster_make_a_pod_idle(url):
    assert idle_among(Survey(Prometheus(url, matchers=["cluster=east"])), IDLE | NOT_IDLE) == set(IDLE)


@pytest.mark.parametrize(
    ("matchers", "doubt"),
    [([], "several clusters"), (["cluster=typo"], "no reading"), (["cluster=failed"], "Every GPU reads 0")],
)
def test_readings_that_cannot_be_trusted_are_a_problem(url, matchers, doubt):
    with pytest.raises(PrometheusError, match=doubt):
        idle_among(Survey(Prometheus(url, matchers=matchers)), ["a", "idle-in-the-west"])


def test_a_window_in_which_every_gpu_read_zero_does_not_count(url):
    survey = Survey(Prometheus(url, matchers=["cluster=recovered"]))
    assert idle_among(survey, ["a"], now=NOW - 30 * 60) == {"a"}
    assert idle_among(survey, ["a"], now=NOW - 10 * 60) == set()
    assert idle_among(survey, ["a"]) == set()
    assert idle_among(survey, ["a"], IdleRule(5, 15 * 60)) == {"a"}
    assert idle_among(Survey(Prometheus(url, matchers=["cluster=recovered"])), ["a"]) == set()


def test_many_pods_share_few_queries(url):
    prometheus, names = Counting(url, matchers=["cluster=crowd"]), [f"pod-{index}" for index in range(CROWD)]
    assert idle_among(Survey(prometheus), names, IdleRule(5, 600)) == set(names) - set(names[::10])
    assert prometheus.queries == 5
