"""`/machine/POD_UID`, and the Metaflow package that asks it. `make e2e` has a run in real containers."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import urllib3

from tests.support.builders import node, pod
from tests.support.waiting import eventually

pytestmark = pytest.mark.servers
ROOT = Path(__file__).parents[2]


def test_a_live_task_learns_its_machine_with_or_without_gpus(cluster):
    cluster.create(node("n1", "g5.xlarge", spot=True, zone="us-east-1b", provider_id="aws:///us-east-1b/i-0abc"))
    operator = cluster.start_operator()
    tasks = [cluster.create(pod(f"t{gpus}", gpus, user="user-a", labels={"gpuledger.io/run": "1"})) for gpus in (0, 1)]

    def machine(uid):
        response = urllib3.request("GET", f"{operator.metrics_url}/machine/{uid}")
        return response.json() if response.status == 200 else response.status

    facts = {"instance_type": "g5.xlarge", "instance_id": "i-0abc", "zone": "us-east-1b", "gpu_model": "A10G"}
    eventually(lambda: [machine(each["metadata"]["uid"]) for each in tasks], [facts | {"capacity_type": "spot"}] * 2)
    cluster.run_to_end("t0")
    cluster.remove(tasks[1])
    eventually(lambda: [machine(each["metadata"]["uid"]) for each in tasks], [404, 404])
    assert machine("no-such-uid") == 404


@pytest.fixture
def silent_server():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"http://127.0.0.1:{server.getsockname()[1]}"


def test_a_failed_lookup_fails_no_step(tmp_path, silent_server):
    flow = [sys.executable, shutil.copy(ROOT / "tests/support/plain_flow.py", tmp_path)]
    env = {
        "PATH": os.defpath,
        "HOME": str(tmp_path),
        "PYTHONPATH": str(ROOT / "metaflow-gpuledger"),
        "AWS_EC2_METADATA_DISABLED": "true",
        "METAFLOW_USER": "user-a",
        "METAFLOW_GPULEDGER_URL": silent_server,
        "METAFLOW_KUBERNETES_POD_ID": "a-uid",
    }
    ran = subprocess.run([*flow, "--no-pylint", "run"], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert (ran.stdout + ran.stderr).count("this task's machine is not saved") == 2
    metadata = json.loads(subprocess.check_output(flow, cwd=tmp_path, env=env))
    assert not [key for found in metadata.values() for key in found if key.startswith("gpuledger")]
