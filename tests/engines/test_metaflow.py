"""The example flow, deployed to Argo's real controller. Its `foreach` has four GPU tasks."""

import os
import re
import shlex
import sys
from itertools import pairwise
from pathlib import Path

import pytest

from examples.demo import BUCKET, EXAMPLES, NO_SIDECARS, s3_server
from tests.engines.trial import QUOTA, SECONDS, secrets_of
from tests.support.workloads import definition

ROOT = EXAMPLES.parent
CONTROLLER = os.environ.get("ARGO_CONTROLLER")
KINDS = (
    *("Workflow", "WorkflowTemplate", "ClusterWorkflowTemplate", "CronWorkflow"),
    *("WorkflowTaskResult", "WorkflowTaskSet", "WorkflowArtifactGCTask"),
)

pytestmark = pytest.mark.skipif(not CONTROLLER, reason="ARGO_CONTROLLER is not set to Argo's workflow-controller.")


@pytest.fixture
def argo(trial):
    plane = trial.cluster.plane
    scopes = {kind: "Cluster" if kind.startswith("Cluster") else "Namespaced" for kind in KINDS}
    trial.cluster.create(*(definition("argoproj.io", "v1alpha1", kind, scope) for kind, scope in scopes.items()))
    trial.cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
    trial.cluster.kubectl("create", "configmap", "workflow-controller-configmap")
    python = ["env", f"PYTHONPATH={ROOT}{os.pathsep}{ROOT / 'operator'}", sys.executable]
    executor = [*python, "-m", "tests.engines.argo_executor", plane.server, str(plane.ca_file), plane.admin_token]
    trial.home.write("bin/argoexec", f"#!/bin/sh\nexec unshare --mount {shlex.join(executor)}\n").chmod(0o700)
    trial.environment |= {"LEADER_ELECTION_DISABLE": "true", "DEFAULT_REQUEUE_TIME": "1s"}
    command = [Path(CONTROLLER).resolve(), "--namespaced", f"--namespace={trial.namespace}"]
    return trial.start("argo", *command, kubeconfig=trial.service)


@pytest.fixture
def s3(trial):
    with s3_server() as settings:
        trial.environment |= settings | NO_SIDECARS | {"METAFLOW_SKIP_INSTALL_DEPENDENCIES": "1"}
        yield


def test_a_deployed_foreach_shows_why_it_waits_and_runs_task_by_task(trial, s3, argo):
    trial.start_kubelet()
    trial.fill_quota()
    trial.environment |= {
        "METAFLOW_USER": "user-a",
        "METAFLOW_DEFAULT_DATASTORE": "s3",
        "METAFLOW_DATASTORE_SYSROOT_S3": f"s3://{BUCKET}/flows",
        "METAFLOW_DEFAULT_METADATA": "local",
        "METAFLOW_KUBERNETES_NAMESPACE": trial.namespace,
    }
    flow = ("python", EXAMPLES / "train_flow.py", "--no-pylint", "argo-workflows")
    trial.run("create", *flow, "create", "--workflow-timeout=3600", kubeconfig=trial.person)
    run = re.search(r"run-id (argo-[\w.-]+)", trial.run("trigger", *flow, "trigger", kubeconfig=trial.person))[1]

    def status():
        path = f"/apis/argoproj.io/v1alpha1/namespaces/{trial.namespace}/workflows/{run.removeprefix('argo-')}"
        return trial.cluster.api.get(path)["status"]

    def shown():
        waiting = [each for each in status()["nodes"].values() if each["phase"] == "Pending"]
        return [each for each in waiting if re.match(f"Unschedulable: .*{QUOTA}", each.get("message", ""))]

    held = trial.wait_held(argo, 4)
    argo.wait_until(lambda: len(shown()) == 4)
    [timeout] = trial.why(held[0])["timeouts"]
    assert "activeDeadlineSeconds" in timeout["setting"] and timeout["basis"] == "set"

    trial.free_quota()
    argo.wait_until(lambda: status()["phase"] != "Running", 3 * SECONDS)
    assert status()["phase"] == "Succeeded"
    task = {"engine": "metaflow", "workflow": "TrainFlow", "run_id": run, "step": "train", "attempt": 0}
    whose = {"project": "vision", "domain": "user.user-a", "username": "user-a", "created_by": None}
    assert secrets_of(held[0])
    rows = [trial.wait_row(each, state="succeeded", **task, **whose) for each in held]
    assert sorted(row["map_index"] for row in rows) == [0, 1, 2, 3]
    rows.sort(key=lambda row: row["released_at"])
    assert all(earlier["finished_at"] <= later["released_at"] for earlier, later in pairwise(rows))
    trial.keep_as_case(held[0], "metaflow-on-argo", variables=["METAFLOW_RUN_ID", "METAFLOW_STEP_NAME"])
