"""A real Metaflow run in real containers, with metaflow-gpuledger installed only where the flow is launched."""

import json
import shutil
import sys

from examples.demo import BUCKET, NO_SIDECARS, s3_server
from gpuledger.kube.api import NODES
from gpuledger.model.gpus.resources import GpuResources
from gpuledger.model.nodes.node import read_node
from tests.e2e.harness import images
from tests.e2e.harness.files import ROOT, run
from tests.e2e.harness.namespaces import NODE_ADDRESS, NODE_NAME
from tests.e2e.harness.node import INSTANCE_TYPE
from tests.support.builders import quota


def test_each_task_has_its_machine_in_its_metadata(cluster, installed, tmp_path):
    flow = [sys.executable, shutil.copy(ROOT / "tests/support/plain_flow.py", tmp_path)]
    cluster.create(quota("cap", 1))
    with s3_server(NODE_ADDRESS) as s3:
        cluster.create(
            {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s3"}, "stringData": s3 | NO_SIDECARS}
        )
        settings = {
            "PYTHONPATH": str(images.METAFLOW_PACKAGE),
            "METAFLOW_USER": "user-a",
            "METAFLOW_DEFAULT_DATASTORE": "s3",
            "METAFLOW_DATASTORE_SYSROOT_S3": f"s3://{BUCKET}/flows",
            "METAFLOW_DEFAULT_METADATA": "local",
            "METAFLOW_KUBERNETES_NAMESPACE": cluster.namespace,
            "METAFLOW_KUBERNETES_SECRETS": "s3",
            # The node has no DNS and no kube-proxy, so the Service cannot be reached.
            "METAFLOW_GPULEDGER_URL": f"http://{installed.leader()['status']['podIP']}:8080",
        }
        options = {"cwd": tmp_path, "env": installed.environment | s3 | settings, "timeout": 300}
        run(*flow, "--no-pylint", "run", f"--with=kubernetes:image={images.METAFLOW},cpu=0.1,disk=100", **options)
        metadata = json.loads(run(*flow, **options))

    machine = read_node(cluster.api.get(f"{NODES}/{NODE_NAME}"), GpuResources()).machine
    expected = {
        "gpuledger-instance-type": INSTANCE_TYPE,
        "gpuledger-gpu-model": "A100",
        "gpuledger-zone": "us-east-1a",
        "gpuledger-capacity-type": "on-demand",
        "gpuledger-instance-id": machine.instance_id,
    }
    assert {step: {key: found.get(key) for key in expected} for step, found in metadata.items()} == {
        "start": expected,
        "end": expected,
    }
