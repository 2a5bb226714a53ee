"""`why`, `wait` and `cancel`, used by someone who may edit one namespace and has no database password."""

import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from gpuledger.admin.cancel import waiting_runs
from gpuledger.answers.live import progress
from gpuledger.answers.live.targets import Found
from gpuledger.kube.line import LINE
from gpuledger.model import names
from gpuledger.model.pods.endings import is_over
from gpuledger.model.pods.pod import PodReader
from gpuledger.sandbox import lifecycle
from gpuledger.sandbox.client import object_path
from tests.support.builders import node, pod, quota
from tests.support.ledger import query
from tests.support.waiting import eventually
from tests.support.workloads import definition

RESEARCHER = "user-r"
STALE = ("cancel", "--never-started", "--older-than", "0s", "--yes")


@pytest.fixture(scope="module")
def full(module_cluster, module_database_url):
    """The quota `cap` is full, and another namespace's pod is first in line. Project `free` has no quota."""
    crd = module_cluster.create(definition("argoproj.io", "v1alpha1", "Workflow"))
    module_cluster.create(node("n1", gpus=100), quota("cap", 1, match={"project": "capped"}))
    module_cluster.start_operator(database_url=module_database_url)
    module_cluster.create(pod("holder", project="capped"))
    module_cluster.wait_bound("holder")
    module_cluster.create(pod("a-first", project="capped"))
    yield module_database_url
    module_cluster.remove(crd)


@pytest.fixture
def ask(full, cluster, plane, gpuledger, monkeypatch):
    cluster.kubectl("create", "role", "workflows", "--verb=get,patch", "--resource=workflows.argoproj.io")
    cluster.kubectl("create", "rolebinding", "workflows", "--role=workflows", f"--user={RESEARCHER}")
    cluster.kubectl("create", "rolebinding", "edit", "--clusterrole=edit", f"--user={RESEARCHER}")
    kubeconfig = plane.kubeconfig_for(user=RESEARCHER)
    plane.kubectl("config", "set-context", "--current", f"--namespace={cluster.namespace}", kubeconfig=kubeconfig)
    monkeypatch.setenv("KUBECONFIG", str(kubeconfig))
    eventually(lambda: gpuledger("queue").code, 0)
    return gpuledger


def job(name, project="capped", user=None, owner=None, **spec):
    body = pod("", project=project, user=user)
    template = {"metadata": {"labels": body["metadata"]["labels"]}, "spec": body["spec"]}
    made = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": {"template": template, **spec}}
    return owned(made, owner) if owner else made


def owned(body, owner):
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
    body["metadata"]["ownerReferences"] = [reference | {key: owner["metadata"][key] for key in ("name", "uid")}]
    return body


def workflow(cluster, name, **status):
    metadata = {"name": name, "namespace": cluster.namespace}
    return cluster.create(
        {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "metadata": metadata, "status": status}
    )


def metaflow_task(name, run, gpus=1, project="capped", labels=None):
    annotations = {"metaflow/flow_name": "Train", "metaflow/run_id": run, "metaflow/user": "ann"}
    labels = {"app.kubernetes.io/part-of": "metaflow", **(labels or {})}
    return pod(name, gpus, project=project, labels=labels, annotations=annotations)


def pod_of(cluster, run):
    return eventually(lambda: next((name for name in cluster.pods() if name.startswith(f"{run}-")), None))


def jobs(cluster):
    return {
        each["metadata"]["name"] for each in cluster.api.list(f"/apis/batch/v1/namespaces/{cluster.namespace}/jobs")
    }


def test_a_run_is_explained_with_its_place_and_cancelled_for_good_and_on_record(cluster, ask, full, monkeypatch):
    cluster.create(job("train", parallelism=2, completions=2))
    eventually(lambda: ask("why", "train", "-o", "json").code, 0)
    eventually(lambda: ask("why", "train", "-o", "json").json["position"], 2)
    eventually(lambda: ask("why", "run/train", "-o", "json").json["run"]["states"], {"queued": 2})
    assert "Run train has 2 pods: 2 queued." in ask("why", "train").out
    assert not any(word in cluster.api.get(LINE)["data"]["places"] for word in ("train", "cap", cluster.namespace))
    waited = ask("wait", "train", "--timeout", "1s")
    assert (waited.code, "at position 2" in waited.out, "has not started" in waited.err) == (1, True, True)

    assert "gpuledger cancel train" in ask("cancel", pod_of(cluster, "train"), "--yes").err
    assert "delete Job train" in ask("cancel", "train", "--dry-run").out
    for answer in ("", "n\n"):
        monkeypatch.setattr("sys.stdin", io.StringIO(answer))
        assert "Nothing was cancelled" in ask("cancel", "train").err
    assert jobs(cluster) == {"train"}
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    assert ask("cancel", "train", "--reason", "wrong data").code == 0
    eventually(lambda: (jobs(cluster), cluster.pods()), (set(), {}))

    def listed():
        runs = ask("runs", "-o", "json", "--database-url", full).json
        return [run["outcome"] for run in runs if run["namespace"] == cluster.namespace]

    eventually(listed, ["cancelled"])
    assert "quota full, then cancelled" in ask("runs", "--database-url", full).out
    assert "has no pod left (cancelled)" in ask("why", "train", "--database-url", full).err
    actions = "SELECT action, actor, reason FROM gpuledger.actions WHERE reason = 'wrong data'"
    assert [tuple(row.values()) for row in query(full, actions)] == [("cancel", RESEARCHER, "wrong data")] * 2


def test_only_runs_that_never_started_are_cleared(cluster, ask, full):
    cluster.create(job("waits", user="ann"), job("of-another", user="bob"), job("runs", "free", "ann"))
    cluster.create(job("ran-before", "free", "ann", parallelism=2, completions=2))
    lifecycle.start(cluster.api, cluster.wait_bound(pod_of(cluster, "runs")))
    earlier = cluster.run_to_end(pod_of(cluster, "ran-before"), exit_code=1)
    cluster.api.delete(object_path(earlier))
    eventually(lambda: earlier["metadata"]["name"] not in cluster.pods())
    cluster.create(job("now-and-then", user="ann", owner=workflow(cluster, "flow", progress="1/2")))
    eventually(lambda: len(cluster.held()), 3)

    assert "nothing to cancel" in ask("cancel", "--never-started", "--older-than", "1h", "--yes").out
    unsure = ask(*STALE, "--user", "ann")
    assert (unsure.code, "ran-before: An earlier pod of it may have started" in unsure.err) == (1, True)
    assert jobs(cluster) == {"of-another", "runs", "ran-before", "now-and-then"}
    eventually(lambda: query(full, "SELECT FROM gpuledger.runs WHERE run_id = 'ran-before' AND NOT never_started"))
    assert ask(*STALE, "--project", "free", "--database-url", full).out == "There is nothing to cancel.\n"


def test_a_project_is_that_of_the_namespace_where_it_names_one(cluster, ask):
    cluster.kubectl("label", "namespace", cluster.namespace, f"{names.PROJECT}=capped")
    cluster.create(job("claims", "another"))
    pod_of(cluster, "claims")
    assert "nothing to cancel" in ask(*STALE, "--project", "another").out
    assert "delete Job claims" in ask(*STALE, "--project", "capped", "--dry-run").out


def test_a_run_that_starts_while_the_question_is_open_is_left_alone(cluster, ask, monkeypatch):
    cluster.create(job("late", "free"))
    bound = cluster.wait_bound(pod_of(cluster, "late"))

    class Slow:
        def readline(self):
            lifecycle.start(cluster.api, bound)
            return "y"

    monkeypatch.setattr("sys.stdin", Slow())
    assert "left alone" in ask(*STALE[:-1]).out
    assert names.CANCELLED_BY not in cluster.pod(bound["metadata"]["name"])["metadata"]["annotations"]
    assert jobs(cluster) == {"late"}


def test_each_engine_is_ended_in_its_own_way_or_not_at_all(cluster, ask):
    argo = workflow(cluster, "flow-x")
    on_argo = metaflow_task("step", "argo-flow-x", labels={"workflows.argoproj.io/workflow": "flow-x"})
    schedule = {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": job("")["spec"]}}
    cron = cluster.create({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "cron"}, "spec": schedule})
    cluster.create(owned(on_argo, argo), metaflow_task("own", "7"), pod("bare"), job("cron-1", owner=cron))
    pod_of(cluster, "cron-1")

    assert "terminate Workflow flow-x" in ask("cancel", "Train/argo-flow-x", "--yes").out
    assert cluster.api.get(object_path(argo))["spec"] == {"shutdown": "Terminate"}
    refused = ask("cancel", "7", "--yes")
    assert (refused.code, "Ctrl-C" in refused.err) == (1, True)
    assert names.CANCELLED_BY not in cluster.pod("own")["metadata"]["annotations"]
    assert [ask("cancel", name, "--yes").code for name in ("cron-1", "bare")] == [0, 0]
    assert jobs(cluster) == set() and cluster.api.find(object_path(cron))


def test_without_the_right_nothing_is_touched(cluster, ask):
    cluster.create(job("train"))
    name = pod_of(cluster, "train")
    cluster.kubectl("create", "rolebinding", "view", "--clusterrole=view", f"--user={RESEARCHER}")
    cluster.kubectl("delete", "rolebinding", "edit")
    eventually(lambda: "Cannot delete Job train: HTTP 403" in ask("cancel", "train", "--dry-run").err)
    assert ask("cancel", "train", "--yes").code == 1
    assert names.CANCELLED_BY not in cluster.pod(name)["metadata"].get("annotations", {})
    assert "Cannot read the queue" in ask("cancel", "holder", "-n", "default", "--yes").err


class FlyteAdmin(BaseHTTPRequestHandler):
    """A stand-in, with the answers that 1.16.8 gives."""

    def do_GET(self):
        self.answer(
            200, {"node_executions": [{"id": {"node_id": n}, "closure": {"phase": p}} for n, p in self.nodes()]}
        )

    def nodes(self):
        return [("start-node", "SUCCEEDED"), ("n0", "SUCCEEDED" if "/begun?" in self.path else "RUNNING")]

    def do_DELETE(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.headers["Authorization"] != "Bearer hunter2":
            return self.answer(401, {"message": "Request unauthenticated"})
        self.server.aborted.append((self.path, body))
        return self.answer(200, {})

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


def test_flyte_is_asked_to_abort_and_a_refusal_leaves_no_record(cluster, ask, monkeypatch):
    for name in ("f1", "begun"):
        labels = {"execution-id": name, "node-id": "n0", "project": "vision", "domain": "production"}
        cluster.create(pod(f"{name}-n0-0", project="capped", labels=labels))
    assert "flytectl delete execution -p vision -d production f1" in ask("cancel", "f1", "--yes").err
    with ThreadingHTTPServer(("127.0.0.1", 0), FlyteAdmin) as server:
        server.aborted = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("GPULEDGER_FLYTE_URL", f"http://127.0.0.1:{server.server_port}/")
        assert "GPULEDGER_FLYTE_TOKEN" in ask("cancel", "f1", "--yes").err
        assert names.CANCELLED_BY not in cluster.pod("f1-n0-0")["metadata"].get("annotations", {})
        monkeypatch.setenv("GPULEDGER_FLYTE_TOKEN", "hunter2")
        assert ask(*STALE).code == 0
        # Flyte shows a map or a subworkflow as RUNNING, however many of its tasks have run.
        labels["execution-id"] = "unseen"
        hidden = {"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "unseen"}}
        hidden["template"] = job("")["spec"]["template"]
        hidden["metadata"]["namespace"] = cluster.namespace
        cluster.remove(cluster.pod("f1-n0-0"))
        cluster.create(owned(pod("unseen-n0-0", project="capped", labels=labels), cluster.create(hidden)))
        assert "unseen: An earlier pod of it may have started" in ask(*STALE).err
        server.shutdown()
    assert server.aborted == [("/api/v1/executions/vision/production/f1", {"cause": f"Cancelled by {RESEARCHER}"})]


def test_wait_blocks_until_the_start_and_until_the_jobs_end(cluster, ask):
    cluster.create(job("twice", "free", completions=2))
    bound = cluster.wait_bound(first := pod_of(cluster, "twice"))
    assert ask("wait", "twice", "--timeout", "0s").code == 1
    threading.Timer(0.5, lifecycle.start, [cluster.api, bound]).start()
    assert ask("wait", "twice", "--timeout", "60s").code == 0
    lifecycle.finish(cluster.api, cluster.pod(first))
    assert ask("wait", first, "--for", "ended", "--timeout", "60s").code == 0
    assert ask("wait", "twice", "--for", "ended", "--timeout", "0s").code == 1
    cluster.run_to_end(eventually(lambda: next((name for name in cluster.pods() if name != first), None)))
    assert "2 succeeded" in ask("wait", "twice", "--for", "ended", "--timeout", "60s").out

    threading.Timer(0.5, cluster.remove, [cluster.create(pod("given-up", project="capped"))]).start()
    assert ask("wait", "given-up", "--timeout", "5s").code == 1


def test_a_run_has_started_once_its_gpu_step_has_and_ended_after_a_quiet_time(cluster, ask, monkeypatch):
    cluster.create(metaflow_task("start", "9", gpus=0), metaflow_task("fit", "9"))
    cluster.run_to_end("start")
    assert "has not started" in ask("wait", "9", "--timeout", "0s").err
    threading.Timer(0.5, cluster.remove, [cluster.pod("fit")]).start()
    assert "has not ended" in ask("wait", "9", "--for", "ended", "--timeout", "2s").err
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    assert ask("wait", "9", "--for", "ended", "--timeout", "60s").code == 0
    assert "No pod or run named nine" in ask("wait", "nine", "--timeout", "0s").err


def test_a_gpu_step_that_was_given_up_has_not_started_though_another_step_ran(cluster, ask, monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    cluster.create(metaflow_task("start", "10", gpus=0), metaflow_task("fit", "10"))
    cluster.run_to_end("start")
    follow = progress.Follower.look

    async def look_and_give_up(follower):
        seen = await follow(follower)
        if "fit" in cluster.pods():
            cluster.remove(cluster.pod("fit"))
        return seen

    monkeypatch.setattr(progress.Follower, "look", look_and_give_up)
    assert "never started" in ask("wait", "10", "--timeout", "60s").err


def test_a_run_whose_next_pod_starts_while_the_question_is_open_is_left_alone(cluster, ask, monkeypatch):
    step = {"workflows.argoproj.io/workflow": "forks"}
    flow = workflow(cluster, "forks")
    cluster.create(owned(pod("left", project="capped", labels=step), flow))

    class Slow:
        def readline(self):
            cluster.create(owned(pod("right", project="free", labels=step), flow))
            lifecycle.start(cluster.api, cluster.wait_bound("right"))
            return "y"

    monkeypatch.setattr("sys.stdin", Slow())
    assert "left alone" in ask(*STALE[:-1]).out
    assert "spec" not in cluster.api.get(object_path(flow))


def test_a_pod_that_only_hosts_a_spark_client_is_no_part_of_the_run(cluster, ask):
    def spark(name, run, role, gpus=1):
        return pod(name, gpus, project="capped", labels={"spark-app-selector": run, "spark-role": role})

    notebook, driver = cluster.create(pod("notebook", 0)), cluster.create(spark("driver", "batch", "driver", 0))
    cluster.create(owned(spark("e1", "client", "executor"), notebook), owned(spark("e2", "batch", "executor"), driver))
    assert "Stop the application where its driver" in ask("cancel", "client", "--yes").err
    assert "deletionTimestamp" not in cluster.pod("notebook")["metadata"]
    assert "delete Pod driver\n" in ask("cancel", "batch", "--dry-run").out


def test_the_object_at_the_top_is_deleted_even_if_it_is_over_and_has_left_its_pods(cluster, ask):
    kinds = {"JobSet": "jobset.x-k8s.io", "RayJob": "ray.io", "RayCluster": "ray.io", "PyTorchJob": "kubeflow.org"}
    cluster.create(*(definition(group, "v1", kind) for kind, group in kinds.items()))
    resources = ",".join(f"{kind.lower()}s.{group}" for kind, group in kinds.items())
    role = ("create", "role", "more", "--verb=get,delete", f"--resource={resources}")
    eventually(lambda: cluster.kubectl(*role, check=False).returncode, 0)
    cluster.kubectl("create", "rolebinding", "more", "--role=more", f"--user={RESEARCHER}")

    def made(kind, name, owner=None, **status):
        metadata = {"name": name, "namespace": cluster.namespace}
        body = {"apiVersion": f"{kinds[kind]}/v1", "kind": kind, "metadata": metadata, "status": status}
        return cluster.create(owned(body, owner) if owner else body)

    tops = made("JobSet", "set"), made("RayJob", "tune", endTime="2026-01-01T00:00:00Z"), made("PyTorchJob", "torch")
    in_set = job("set-workers-0", owner=tops[0])
    in_set["spec"]["template"]["metadata"]["labels"]["jobset.sigs.k8s.io/jobset-name"] = "set"
    worker = pod("worker", project="capped", labels={"ray.io/cluster": "tune-x"})
    master = pod("master", project="capped", labels={"training.kubeflow.org/job-name": "torch"})
    cluster.create(in_set, owned(worker, made("RayCluster", "tune-x", tops[1])), owned(master, tops[2]))
    pod_of(cluster, "set")
    for run, top in zip(("set", "tune-x", "torch"), tops, strict=True):
        how = f"delete {top['kind']} {top['metadata']['name']}\n"
        eventually(lambda run=run, how=how: how in ask("cancel", run, "--dry-run").out, timeout=10)
        assert ask("cancel", run, "--yes").code == 0 and not cluster.api.find(object_path(top))


def test_only_the_pods_of_what_was_ended_keep_the_record(cluster, ask, monkeypatch):
    cluster.create(*(pod(name, project="capped", labels={names.RUN: "sweep"}) for name in ("a", "b")))

    class Slow:
        def readline(self):
            cluster.kubectl("create", "role", "a", "--verb=delete", "--resource=pods", "--resource-name=a")
            cluster.kubectl("create", "role", "pods", "--verb=get,list,patch", "--resource=pods")
            for role in ("a", "pods"):
                cluster.kubectl("create", "rolebinding", role, f"--role={role}", f"--user={RESEARCHER}")
            cluster.kubectl("delete", "rolebinding", "edit")
            can_i = ("auth", "can-i", "delete", f"--as={RESEARCHER}")
            eventually(lambda: [cluster.kubectl(*can_i, f"pod/{n}", check=False).returncode for n in "ab"], [0, 1])
            return "y"

    monkeypatch.setattr("sys.stdin", Slow())
    assert ask("cancel", "sweep").code == 1
    assert set(cluster.pods()) == {"b"}
    assert names.CANCELLED_BY not in cluster.pod("b")["metadata"].get("annotations", {})


def test_a_waiting_copy_of_a_flyte_pod_does_not_speak_for_an_execution_that_runs_elsewhere():
    labels = {"execution-id": "f1", "node-id": "n0", "project": "vision", "domain": "production"}
    copy, original = (pod("f1-n0-0", namespace=namespace, labels=labels) for namespace in ("scratch", "vision"))
    found = [Found(PodReader().read(body), body) for body in (copy, original | {"status": {"phase": "Running"}})]
    assert (len(waiting_runs(found[:1], 0)), len(waiting_runs(found, 0))) == (1, 0)


def test_a_volcano_job_is_over_by_its_state():
    states = ({"phase": "Running"}, {"phase": "Completed"}, "ready")
    assert [is_over({"status": {"state": state}}) for state in states] == [False, True, False]
