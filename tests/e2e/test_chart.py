"""The chart, by the commands of the docs. Each test goes on from the one before.

It takes over the kustomize install, so `conftest.py` runs this file last.
"""

import json
import shutil

import pytest
import yaml

from gpuledger.kube.api import OPERATOR, QUOTAS, pod_path
from gpuledger.model.names import HOME_NAMESPACE
from gpuledger.sandbox.client import object_path
from tests.e2e.harness.images import BUSYBOX
from tests.e2e.harness.tasks import task
from tests.install.installing import ROOT, SECRETS, WEBHOOK, blocks_under, wait_for_the_policy
from tests.support.builders import quota
from tests.support.helm import objects
from tests.support.ledger import wait_row
from tests.support.queue import printed_statuses, wait_queued
from tests.support.waiting import eventually

# OpenShift gives each namespace ids of its own, with the group 0. This node's user namespace has only 65,536.
ANY_USER = {"runAsUser": 54321, "runAsGroup": 0, "fsGroup": 54321}
CRD = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/gpuquotas.gpuledger.io"


def follow(installed, page, heading, **values):
    (installed.directory / "values.yaml").write_text(yaml.safe_dump(values))
    return installed.shell("\n".join(blocks_under(page, heading, "sh")))


def admission(cluster):
    """Changes if either is written to."""
    return [cluster.api.get(WEBHOOK)["webhooks"], cluster.api.get(f"{SECRETS}/gpuledger-webhook-tls")["data"]]


def status_fields(crd):
    return crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]["properties"]


def an_older_crd():
    crd = yaml.safe_load((ROOT / "crds/gpuquota.yaml").read_text())
    del status_fields(crd)["userFrom"]
    return crd


def settings(installed):
    (container,) = installed.plane.api.get(OPERATOR)["spec"]["template"]["spec"]["containers"]
    return {each["name"]: each.get("value") for each in container["env"]}


@pytest.fixture(scope="module")
def work(module_cluster, installed, database_url):
    """A running pod and three held ones, under a kustomize install."""
    if not module_cluster.api.find(OPERATOR):
        installed.install()
    running = module_cluster.create(quota("cap", 1), task("running"))
    module_cluster.wait_bound("running")  # Pods of one second go by name.
    module_cluster.create(*(task(name) for name in ("first", "second", "third")))
    wait_queued(module_cluster, "third")
    wait_row(database_url, running, state="running")
    return module_cluster


def test_moving_from_kustomize_loses_no_pod_and_keeps_no_old_setting(work, installed):
    wait_for_the_policy(work)
    before = admission(work)
    variable = {"op": "add", "path": "/spec/template/spec/containers/0/env/-"}
    patch = [variable | {"value": {"name": "GPULEDGER_LOG_FORMAT", "value": "json"}}]
    installed.choose(patches=[{"target": {"kind": "Deployment", "name": "gpuledger"}, "patch": json.dumps(patch)}])
    (installed.directory / "crds/gpuquota.yaml").write_text(yaml.safe_dump(an_older_crd()))
    installed.shell("kubectl apply -k my-cluster/")

    follow(installed, "tasks/upgrade.md", "Move from kustomize to Helm", settings={"reserveAfter": "1m"})
    installed.wait_rolled_out()
    assert (settings(installed)["GPULEDGER_RESERVE_AFTER"], settings(installed).get("GPULEDGER_LOG_FORMAT")) == (
        "1m",
        None,
    )
    assert admission(work) == before
    assert printed_statuses(work) == {"running": "Running", **dict.fromkeys(("first", "second", "third"), "Queued")}


def test_an_upgrade_renews_the_crd_and_runs_as_any_user_and_a_rollback_undoes_it(work, installed, database_url):
    before = admission(work)
    assert "userFrom" not in status_fields(work.api.get(CRD))
    shutil.copy(ROOT / "crds/gpuquota.yaml", installed.directory / "crds")

    follow(installed, "tasks/upgrade.md", "Upgrade with Helm", operator={"pod": {"securityContext": ANY_USER}})
    installed.wait_rolled_out()
    assert "userFrom" in status_fields(work.api.get(CRD))
    assert installed.kubectl("exec", installed.leader()["metadata"]["name"], "--", "id", "-u").stdout == "54321\n"
    work.api.patch(f"{QUOTAS}/cap", {"spec": {"limit": 2}})
    wait_row(database_url, work.pod("first"), state="running")

    follow(installed, "tasks/upgrade.md", "Undo a change of values")
    installed.wait_rolled_out()
    assert settings(installed)["GPULEDGER_RESERVE_AFTER"] == "1m"
    assert (admission(work), work.held()) == (before, {"second", "third"})


def test_uninstalling_leaves_no_pod_held_and_no_webhook_and_keeps_the_quotas(work, installed):
    follow(installed, "tasks/upgrade.md", "Uninstall with Helm")
    assert work.held() == set()
    assert not work.plane.gates_gpu_pods()
    eventually(
        lambda: [kind for (kind, _), body in objects().items() if work.api.find(object_path(body))],
        ["CustomResourceDefinition"],
    )
    assert work.api.find(f"{QUOTAS}/cap")
    eventually(
        lambda: work.api.list(pod_path(HOME_NAMESPACE), labelSelector="app.kubernetes.io/component=operator"), []
    )
    for body in work.pods().values():
        work.remove({"apiVersion": "v1", "kind": "Pod"} | body)


def test_the_tutorial_from_one_install_to_a_pool_that_lends_and_takes_back(cluster, installed):
    installed.shell(f"kubectl delete crd gpuquotas.gpuledger.io; kubectl delete namespace {HOME_NAMESPACE}")
    job = installed.directory / "examples/job.yaml"
    job.write_text(job.read_text().replace("image: busybox", f"image: {BUSYBOX}"))
    values = yaml.safe_load(blocks_under("getting-started/tutorial.md", "1. Install", "yaml")[0])
    follow(installed, "getting-started/install.md", "Install the chart", **values)
    installed.wait_rolled_out()

    def step(heading, **running_and_queued):
        def counted(namespace):
            printed = installed.shell(f"kubectl get pods -n {namespace}")
            return printed.count("Running"), printed.count("Queued")

        printed = follow(installed, "getting-started/tutorial.md", heading)
        eventually(lambda: {team: counted(team) for team in running_and_queued}, running_and_queued, interval=0.5)
        return printed

    step("2. Cap a team", vision=(2, 2))
    step("3. Lend idle GPUs", vision=(4, 0))
    step("4. Take them back", vision=(2, 2), speech=(2, 2))
    eventually(lambda: step("5. Ask what happened").count("evicted: its GPUs were lent"), 2)
    findings = {each["check"]: each["level"] for each in json.loads(installed.shell("gpuledger doctor -o json"))}
    assert {check for check, level in findings.items() if level != "ok"} - {"prices"} == {"prometheus"}
    step("6. Clean up")
