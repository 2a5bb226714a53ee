"""`make demo`: a real Metaflow run is queued, released and remembered, all on this machine."""

import logging
import os
import secrets
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import boto3
from moto.server import create_backend_app
from werkzeug.exceptions import Forbidden
from werkzeug.serving import make_server

from gpuledger.errors import UserError
from gpuledger.kube.api import QUOTAS, pod_path
from gpuledger.sandbox import programs
from gpuledger.sandbox.launch import interrupt_on_signals, running
from gpuledger.sandbox.nodes import GPU_TAINT, node
from gpuledger.sandbox.processes import LOOPBACK, Workspace

EXAMPLES = Path(__file__).resolve().parent
BUCKET = "metaflow"
TASKS = 4
LIMIT = 2
# One of Metaflow's sidecars asks for EC2's metadata from every task.
NO_SIDECARS = {"METAFLOW_ENABLED_SIDECAR": ""}

WHERE_EACH_TASK_RAN = """\
SELECT step, map_index AS i, state, node_name, instance_type, gpu_model, capacity_type,
       round(queued_seconds) AS queued, round(startup_seconds) AS startup, round(run_seconds) AS ran
FROM gpuledger.placements WHERE workflow = 'TrainFlow' ORDER BY released_at"""


def main():
    interrupt_on_signals()
    say("Starting Kubernetes, Postgres and gpuledger on loopback. Nodes and their kubelet are simulated.")
    nodes = [
        node("gpu-a", "g5.xlarge", taints=[GPU_TAINT]),
        node("gpu-b", "g4dn.xlarge", spot=True, zone="us-east-1b", taints=[GPU_TAINT]),
        node("gpu-c", "g6.xlarge", zone="us-east-1c", taints=[GPU_TAINT]),
    ]
    with Workspace() as home:
        keep_away_from_user_settings(home.directory)
        with s3_server() as s3_settings, running(nodes, run_commands_with=os.environ | s3_settings) as box:
            kubectl(box, "apply", "-f", "examples/quota.yaml")
            flow = start_flow(box, home, s3_settings)
            show_the_queue(box, flow)
            finish_flow(box, flow)
            show_the_ledger(box)


def keep_away_from_user_settings(home):
    """Leaves nothing in the environment by which boto3, Metaflow or kubectl could find a real account."""
    for specs in (programs.KUBERNETES, programs.POSTGRES):
        programs.install(specs)  # First, as the download may need the user's proxy and certificates.
    cache = programs.cache_directory()
    os.environ.clear()
    os.environ.update(
        HOME=str(home),
        TMPDIR=str(home),
        PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}",
        LC_ALL="C.UTF-8",
        GPULEDGER_SANDBOX_CACHE=str(cache),
        AWS_EC2_METADATA_DISABLED="true",
        METAFLOW_SKIP_INSTALL_DEPENDENCIES="1",
        **NO_SIDECARS,
    )


@contextmanager
def s3_server(address=LOOPBACK):
    """moto's S3 with an empty bucket. Yields the settings that reach it."""
    key_id = secrets.token_hex(16)
    s3 = create_backend_app("s3")

    def with_key_only(request, respond):
        # moto lets anyone in, and the pods run the code that they find here.
        known = f"Credential={key_id}/" in request.get("HTTP_AUTHORIZATION", "")
        return (s3 if known else Forbidden())(request, respond)

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server(address, 0, with_key_only, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://{address}:{server.port}"
    try:
        client = boto3.client("s3", "us-east-1", endpoint_url=url, aws_access_key_id=key_id, aws_secret_access_key="-")
        client.create_bucket(Bucket=BUCKET)
        yield {
            "AWS_ACCESS_KEY_ID": key_id,
            "AWS_SECRET_ACCESS_KEY": "-",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": url,
            "METAFLOW_S3_ENDPOINT_URL": url,
        }
    finally:
        server.shutdown()


def start_flow(box, home, s3_settings):
    say("$ python examples/train_flow.py run &    # a foreach of four @kubernetes(gpu=1) tasks")
    settings = {
        "KUBECONFIG": str(box.plane.kubeconfig),
        "METAFLOW_USER": "user-a",
        "METAFLOW_DEFAULT_DATASTORE": "s3",
        "METAFLOW_DATASTORE_SYSROOT_S3": f"s3://{BUCKET}/flows",
        "METAFLOW_DEFAULT_METADATA": "local",
    }
    command = [sys.executable, EXAMPLES / "train_flow.py", "--no-pylint", "run"]
    return home.spawn("flow", command, os.environ | s3_settings | settings)


def show_the_queue(box, flow):
    def queue_has_formed():
        statuses = [pod["status"] for pod in pods(box)]
        queued = sum(status.get("reason") == "Queued" for status in statuses)
        started = sum(status["phase"] == "Running" for status in statuses)
        reported = box.plane.api.get(f"{QUOTAS}/vision").get("status", {}).get("queuedPods")
        return started == LIMIT and queued > 0 and reported == queued

    flow.wait_until(queue_has_formed)
    kubectl(box, "get", "pods")
    kubectl(box, "get", "gpuquota")


def finish_flow(box, flow):
    if flow.wait(timeout=600) != 0:
        for pod in pods(box):
            print(box.kubelet.output(pod), file=sys.stderr)
        raise flow.failure("failed")
    result = next(line for line in flow.log().splitlines() if "The best" in line)
    say(f"The flow has finished. {result.partition('] ')[2]}.")


def show_the_ledger(box):
    flow_is_over = f"SELECT count(*) = {TASKS} FROM gpuledger.placements WHERE state = 'succeeded'"
    box.operator.wait_until(lambda: all(pod["status"]["phase"] == "Succeeded" for pod in pods(box)))
    used_node = pods(box)[0]["spec"]["nodeName"]
    kubectl(box, "delete", "jobs,pods", "--all", quiet=True)
    kubectl(box, "delete", "node", used_node)
    box.operator.wait_until(lambda: not pods(box))
    node_is_gone = "SELECT count(*) = 1 FROM gpuledger.machines WHERE deleted_at IS NOT NULL"
    for condition in (flow_is_over, node_is_gone):
        box.operator.wait_until(lambda condition=condition: psql(box, "-Atc", condition) == "t\n")
    kubectl(box, "get", "pods")
    say(f'$ psql -c "\n{WHERE_EACH_TASK_RAN}"')
    print(psql(box, "-c", WHERE_EACH_TASK_RAN).rstrip())


def pods(box):
    return box.plane.api.list(pod_path("default"))


def kubectl(box, *arguments, quiet=False):
    say(f"$ kubectl {' '.join(arguments)}")
    done = box.plane.kubectl(*arguments)
    if not quiet:
        print((done.stdout + done.stderr).rstrip(), flush=True)


def psql(box, *arguments):
    command = [box.postgres.bin / "psql", *arguments]
    return subprocess.check_output(command, env=os.environ | box.client_environment, text=True)


def say(text):
    print(f"\n{text}", flush=True)


if __name__ == "__main__":
    os.chdir(EXAMPLES.parent)
    try:
        main()
    except UserError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
