"""Causes, as a real control plane, operator and Postgres give them."""

import re
import time
from datetime import datetime

import pytest

from gpuledger.kube.api import STRATEGIC, pod_path
from gpuledger.sandbox import lifecycle
from gpuledger.sandbox.client import object_path
from tests.answers.history import MONDAY
from tests.support.builders import node, pod, quota
from tests.support.waiting import eventually
from tests.web.visiting import serving


@pytest.fixture
def ask(gpuledger, plane, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(plane.kubeconfig))
    return gpuledger


def job(name, gpus=1, **spec):
    template = {"spec": pod("", gpus)["spec"]}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": {"template": template, **spec}}


def test_a_jobs_deadline_is_told_from_a_cancellation_after_the_pods_are_gone(cluster, history, database_url, ask):
    cluster.create(node("n1"), quota("cap", 1), pod("holder", nodeName="n1"))
    cluster.start_operator(database_url=database_url)
    cancelled = [cluster.create(job("cancelled", activeDeadlineSeconds=900)), cluster.create(job("huge", 2))]
    names = eventually(lambda: len(held := cluster.held()) == 2 and held)
    late = object_path(cluster.create(job("late", activeDeadlineSeconds=900)))
    explained = "SELECT FROM gpuledger.placements WHERE wait_reason IS NOT NULL"
    eventually(lambda: len(history.sql(explained)), 3)
    age = time.time() - datetime.fromisoformat(cluster.api.get(late)["metadata"]["creationTimestamp"]).timestamp()
    cluster.api.patch(late, {"spec": {"activeDeadlineSeconds": int(age) + 2}})
    for each in cancelled:
        cluster.remove(each)

    def runs():
        found = ask("runs", "--never-started", "-o", "json").json
        return {run["run_id"]: (run["state"], run["cause"], run["reason"]) for run in found}

    expected = {"cancelled": ("full", None), "huge": ("too-large", None), "late": ("full", "DeadlineExceeded")}
    eventually(runs, {name: ("deleted", *why) for name, why in expected.items()}, interval=0.3)
    assert "is gone. It never started: too large. Needs 2 GPUs" in ask("why", max(names)).err

    cluster.create(job("cancelled"))
    eventually(lambda: len(history.sql("SELECT FROM gpuledger.runs WHERE run_id = 'cancelled'")), 2)


def test_holders_that_do_no_work_are_named_with_the_cause(cluster, ask):
    cluster.create(node("n1"), quota("cap", 5), *(pod(name) for name in ("image", "crash", "fine", "pulling")))
    cluster.create(pod("no-node", nodeSelector={"no": "such"}))
    lifecycle.pull(cluster.api, cluster.wait_bound("image"), "ImagePullBackOff")
    lifecycle.pull(cluster.api, cluster.wait_bound("pulling"))
    lifecycle.start(cluster.api, cluster.wait_bound("fine"))
    [status] = lifecycle.start(cluster.api, cluster.wait_bound("crash"))["status"]["containerStatuses"]
    exited = {"terminated": {"exitCode": 1, **status["state"]["running"]}}
    status |= {"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": exited, "restartCount": 2}
    body = {"status": {"containerStatuses": [status]}}
    cluster.api.patch(f"{pod_path(cluster.namespace, 'crash')}/status", body, STRATEGIC)
    cluster.create(pod("next", schedulingGates=[{"name": "gpuledger.io/quota"}]))

    stuck = {"image": "ImagePullBackOff", "crash": "CrashLoopBackOff", "no-node": "Unschedulable"}
    eventually(
        lambda: {each["pod_name"]: each["stuck"] for each in ask("why", "next", "-o", "json").json["holders"]},
        stuck | {"fine": None, "pulling": None},
    )
    unready = ask("queue", "-o", "json").json["unready"]
    assert {each["pod_name"]: each["cause"] for each in unready} == stuck | {"pulling": "starting"}
    assert all(words in ask("queue").out for words in ("fix the image", "keeps crashing", "no node fits"))
    assert "It is stuck on node n1 (CrashLoopBackOff)" in ask("why", "crash").out


def test_someone_who_may_read_one_namespace_gets_answers_and_no_other_pods(cluster, plane, ask, monkeypatch):
    other = cluster.new_namespace()
    cluster.create(node("n1"), quota("cap", 3))
    cluster.start_operator()
    cluster.create(pod("theirs", 2, namespace=other), pod("mine"))
    cluster.wait_bound("theirs", other)
    cluster.wait_bound("mine")
    cluster.create(pod("waits"), pod("theirs-waits", namespace=other))
    cluster.kubectl("create", "rolebinding", "view", "--clusterrole=view", "--user=user-n")
    eventually(lambda: cluster.pod("waits")["status"].get("message"))
    eventually(lambda: cluster.quota("cap").get("status", {}).get("queuedPods"), 2)
    kubeconfig = plane.kubeconfig_for(user="user-n")
    monkeypatch.setenv("KUBECONFIG", str(kubeconfig))

    eventually(lambda: ask("why", "waits", "-n", cluster.namespace).code, 0)
    alone = ask("why", "waits", "-n", cluster.namespace)
    assert 'within the limit of 3 in GpuQuota "cap"' in alone.out
    assert "gpuledger-quota-reader" in alone.err
    assert "gpuledger-queue-reader" in ask("queue", "-n", other).err

    plane.kubectl("config", "set-context", "--current", f"--namespace={cluster.namespace}", kubeconfig=kubeconfig)
    plane.kubectl("create", "clusterrolebinding", "user-n", "--clusterrole=gpuledger-quota-reader", "--user=user-n")
    try:
        eventually(lambda: "In use: 3 of 3" in ask("why", "waits").out)
        why, queue = ask("why", "waits", "-o", "json"), ask("queue", "-o", "json")
    finally:
        plane.kubectl("delete", "clusterrolebinding", "user-n")
    assert [each["pod_name"] for each in why.json["holders"]] == ["mine"]
    assert [(each["pod_name"], each["quota"], each["reason"]) for each in queue.json["waiting"]] == [
        ("waits", "cap", "full")
    ]
    assert [(each["used_gpus"], each["queued_pods"]) for each in queue.json["quotas"]] == [(3, 2)]
    assert "theirs" not in why.out + queue.out
    assert "Other namespaces' pods are unknown" in queue.err


def test_a_deployments_deadline_is_named_in_one_namespace_too(cluster, plane, ask, monkeypatch):
    labels = {"app": "model"}
    spec = pod("", schedulingGates=[{"name": "gpuledger.io/quota"}])["spec"] | {"restartPolicy": "Always"}
    pods = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}}
    cluster.create({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "model"}, "spec": pods})
    [name] = eventually(cluster.held)
    cluster.kubectl("create", "rolebinding", "view", "--clusterrole=view", "--user=user-d")
    monkeypatch.setenv("KUBECONFIG", str(plane.kubeconfig_for(user="user-d")))
    eventually(lambda: ask("why", name, "-n", cluster.namespace).code, 0)
    assert "progressDeadlineSeconds" in ask("why", name, "-n", cluster.namespace).out


def test_a_start_is_estimated_from_the_ledger_and_another_model_is_offered(cluster, history, database_url, ask):
    on_a10g = {"nodeSelector": {"nvidia.com/gpu.product": "NVIDIA-A10G"}, "project": "vision"}
    cluster.create(node("a10g", "g5.xlarge", labels=on_a10g["nodeSelector"]), node("t4", "g4dn.xlarge"))
    cluster.create(quota("a10g", 1, match={"gpuModel": "A10G"}))
    made = job("holder", activeDeadlineSeconds=1800)
    made["spec"]["template"] = {key: pod("", **on_a10g)[key] for key in ("metadata", "spec")}
    cluster.create(made)
    lifecycle.start(cluster.api, cluster.wait_bound(min(eventually(cluster.pods))))
    held = {"schedulingGates": [{"name": "gpuledger.io/quota"}], **on_a10g}
    cluster.create(pod("a", activeDeadlineSeconds=600, **held), pod("b", **held))

    early = ask("why", "a", "-o", "json").json
    assert (early["start_estimate"], early["starts_now_with"]) == (None, ["T4"])
    assert "too little history" in ask("why", "a").out
    now = (time.time() - MONDAY.timestamp()) / 3600
    for day in range(1, 21):
        history.task(f"t{day}", "n", now - 24 * day, now - 24 * day + 2, project="vision")

    def in_minutes(row):
        return (datetime.fromisoformat(row["start_estimate"]["likely"]).timestamp() - time.time()) / 60

    assert list(map(in_minutes, ask("queue", "-o", "json").json["waiting"])) == pytest.approx([30, 40], abs=2)
    assert in_minutes(ask("why", "b", "-o", "json").json) == pytest.approx(40, abs=2)
    told = ask("why", "a").out
    assert "Estimated start (UTC): likely" in told and "It would start now, if it accepted T4." in told
    assert "likely=" in ask("queue", "-o", "csv").csv[0]["start_estimate"]
    estimate = re.search(r"Estimated start .*?\.", told)[0]
    with serving(KUBECONFIG=str(cluster.plane.kubeconfig), GPULEDGER_DATABASE_URL=database_url) as site:
        eventually(
            lambda: estimate in site.page("pod", id=cluster.pod("a")["metadata"]["uid"]).texts("*[@id='why']")[0]
        )
