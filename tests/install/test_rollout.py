"""The four steps of docs/getting-started/roll-out.md, with the page's own YAML and commands."""

import re

import psycopg2
import yaml

from gpuledger.model import names
from tests.install.installing import MANIFESTS, blocks_under, placed, run_as_written, start_as_deployed
from tests.support.builders import node, pod
from tests.support.waiting import eventually


def step(heading, language="yaml", page="roll-out.md"):
    (block,) = blocks_under(f"getting-started/{page}", heading, language)
    return block


def test_each_step_does_only_what_it_says(cluster, install, own_kustomization, database_url, tmp_path):
    chosen, other = "team-a", cluster.namespace
    cluster.ensure_namespace(chosen)

    def deploy(*additions):
        install(own_kustomization(step("Apply the manifests", page="kustomize.md"), *additions))
        for old in cluster.operators:
            old.terminate()
        start_as_deployed(cluster, GPULEDGER_DATABASE_URL=database_url)

    def submit(name, namespace):
        """Whether the pod was gated."""
        return "schedulingGates" in cluster.create(pod(name, namespace=namespace, project="vision"))["spec"]

    def used_and_queued():
        status = cluster.quota("vision").get("status", {})
        return status.get("usedGpus"), status.get("queuedPods")

    deploy(step("1. Record only"))
    cluster.create(node("n1", gpus=16))
    assert not submit("recorded", other)
    eventually(lambda: placed(database_url, other), {"recorded": "n1"}, ignoring=[psycopg2.ProgrammingError])

    suggest = step("2. Choose quotas", "sh")
    run_as_written(cluster.plane, f"export GPULEDGER_DATABASE_URL='{database_url}'\n{suggest}", tmp_path)
    assert "/vision created" in cluster.kubectl("apply", "--dry-run=server", "-f", tmp_path / "quotas.yaml").stdout
    assert "vision" in (tmp_path / "quotas.html").read_text()
    cluster.create(yaml.safe_load(step("2. Choose quotas")))
    assert not submit("observed-1", other) and not submit("observed-2", chosen)
    eventually(used_and_queued, (3, 0))
    assert names.RELEASED_AT not in cluster.pod("recorded")["metadata"].get("annotations", {})

    deploy(step("3. Gate chosen namespaces"))
    eventually(lambda: cluster.plane.gates_gpu_pods(chosen))
    assert submit("passes", chosen)
    cluster.wait_bound("passes", chosen)
    run_as_written(cluster.plane, step("3. Gate chosen namespaces", "sh"), tmp_path)
    eventually(lambda: cluster.quota("vision")["status"]["observedGeneration"], 2)
    assert submit("waits", chosen) and not submit("not-chosen", other)
    eventually(used_and_queued, (5, 1))

    deploy()
    assert submit("waits-too", other)
    eventually(used_and_queued, (5, 2))
    assert (cluster.held(chosen), cluster.held(other)) == ({"waits"}, {"waits-too"})

    used_by_alerts = set(re.findall(r"gpuledger_\w+", (MANIFESTS / "monitoring/alerts.yaml").read_text()))
    assert used_by_alerts <= cluster.operators[-1].metric_names()
