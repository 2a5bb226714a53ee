"""The real operator, with webhook and Postgres, on a fresh control plane for each run."""

import json
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import psutil

from benchmarks.load import Copies, create
from gpuledger.bundled import MANIFESTS
from gpuledger.kube import patches
from gpuledger.kube.api import PAGE_SIZE, PODS, status_path
from gpuledger.model.pods.pod import PodReader
from gpuledger.sandbox.control_plane import ControlPlane
from gpuledger.sandbox.postgres import Postgres
from tests.support.cluster import Cluster
from tests.support.control_plane import Operator
from tests.support.waiting import eventually

LIMIT = 8
_POLL_SECONDS = 3
"""The API server's metrics are costly to make."""


@contextmanager
def fresh_cluster(manifests=MANIFESTS):
    with Postgres(durable=True) as postgres, ControlPlane() as plane:
        if manifests:
            plane.install_manifests(manifests)
        cluster = Cluster(plane, operator_class=Operator)  # A fork would share its memory and skip its imports.
        cluster.url = postgres.create_database()
        for namespace in ("team", "other"):
            plane.create_namespace(namespace)
        try:
            yield cluster
        finally:
            for operator in cluster.operators:
                operator.__exit__()


def fill_queue(cluster, workload, holders, **options):
    """Returns an operator once every held pod shows Queued, and its CPU milliseconds a pod until then.

    Pods that are born gated come before the operator, which takes half the time.
    """
    if workload.gated:
        create(cluster.plane.kubeconfig, workload)
    operator = cluster.start_operator(database_url=cluster.url, **options)
    cpu_before = cpu_seconds(operator)
    if not workload.gated:
        create(cluster.plane.kubeconfig, workload)

    def marked():
        return sum(pod["status"].get("reason") == "Queued" for page in pages(cluster) for pod in page["items"])

    held = workload.pods - holders
    eventually(lambda: _status_writes(cluster) >= held, timeout=1200, interval=_POLL_SECONDS)
    cpu_ms = 1000 * (cpu_seconds(operator) - cpu_before) / workload.pods
    eventually(marked, held, timeout=1200, interval=1)
    return operator, cpu_ms


@contextmanager
def bare_copy(cluster, nodes, marked):
    """A cluster with the same pods and nothing of ours. The first `marked` of those that wait show Queued."""
    with fresh_cluster(manifests=None) as bare:
        bare.create(*nodes)
        _copy_pods(cluster, bare, marked)
        yield bare


def _copy_pods(cluster, bare, marked):
    originals = [pod for page in pages(cluster) for pod in page["items"]]
    create(bare.plane.kubeconfig, Copies("team", originals))
    messages = {pod["metadata"]["name"]: pod["status"].get("message") for pod in originals}
    copies = map(PodReader().read, (pod for page in pages(bare) for pod in page["items"]))
    for pod in islice((pod for pod in copies if pod.is_gated), marked):
        bare.api.patch(status_path(pod.namespace, pod.name), patches.mark(pod, messages[pod.name], "full", "cap"))


def wait_until_marks_rest(cluster):
    counts = [_status_writes(cluster)]

    def unchanged():
        counts.append(_status_writes(cluster))
        return counts[-3:] == [counts[-1]] * 3

    eventually(unchanged, timeout=600, interval=_POLL_SECONDS)


def _status_writes(cluster):
    lines = cluster.api.text("/metrics").splitlines()
    wanted = ('apiserver_request_total{code="200"', 'resource="pods"', 'subresource="status"')
    return sum(float(line.split()[-1]) for line in lines if all(part in line for part in wanted))


def pages(cluster):
    token = ""
    while token is not None:
        page = json.loads(cluster.api.text(f"{PODS}?limit={PAGE_SIZE}&continue={token}"))
        token = page["metadata"].get("continue")
        yield page


def stop(cluster, operator):
    operator.terminate()
    cluster.reset_operators()
    cluster.kubectl("delete", "validatingadmissionpolicybindings", "--all")  # The floor pays for nothing of ours.


def cpu_seconds(operator):
    return sum(psutil.Process(operator.pid).cpu_times()[:2])


def peak_mib(pid):
    """Not `getrusage`, whose figure a child inherits from the process that started it."""
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
