"""What a burst of new pods costs those who create them, and those who wait elsewhere."""

from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context

from benchmarks.handoff import handoffs
from benchmarks.load import Workload, create
from benchmarks.results import in_turns, p95_ms
from benchmarks.rig import LIMIT, fill_queue, fresh_cluster, stop
from benchmarks.size import sized
from gpuledger.bundled import MANIFESTS
from gpuledger.kube.api import pod_path
from gpuledger.kube.gate import let_go
from tests.install.installing import wait_for_the_policy
from tests.support.builders import node, quota
from tests.support.waiting import eventually

BURST = sized(5000)


def storm(results):
    def measure(bare):
        with fresh_cluster() as cluster:
            each = (quota(name, LIMIT, match={"namespaces": [name]}) for name in ("team", "other"))
            cluster.create(node("n", gpus=200), *each)
            operator, _ = fill_queue(cluster, Workload("team", sized(1000)), LIMIT)
            if bare:
                stop(cluster, operator)
            with _creating(cluster, Workload("other", BURST, gated=bare)) as rate:
                eventually(lambda: cluster.api.get(pod_path("other"), limit=1)["items"])
                seconds = handoffs(cluster, lambda n: n < 2 or not rate.done(), by_hand=let_go if bare else None)
                rate.result()
                return p95_ms(seconds)

    results.ratio(f"Handoff while {BURST:,} are created, p95", measure(False), measure(True), "ms", at_most=10)


def creation(results):
    def rate(manifests, *flags):
        with fresh_cluster(manifests) as cluster:
            cluster.create(node("n", gpus=LIMIT))
            if manifests:
                cluster.create(quota("cap", LIMIT))
                cluster.start_operator(*flags, database_url=cluster.url)
                if flags:
                    wait_for_the_policy(cluster)
            # With nothing installed, pods are born gated, so that the scheduler's work does not lower the baseline.
            return create(cluster.plane.kubeconfig, Workload("team", sized(3000), gated=not manifests))

    baseline, by_webhook = in_turns(lambda: rate(None), lambda: rate(MANIFESTS))
    results.ratio("Pod creation, webhook", by_webhook, baseline, "a second", at_least=0.3)
    by_policy = rate(MANIFESTS, "--admission=policy")
    results.ratio("Pod creation, admission policy", by_policy, baseline, "a second")


@contextmanager
def _creating(cluster, workload):
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        yield pool.submit(create, cluster.plane.kubeconfig, workload)
