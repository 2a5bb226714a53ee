"""Pods that once passed the queue, and creates that once failed."""

import json
import ssl
import threading
import time
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from gpuledger.controller.admission.entries import urls_in
from gpuledger.kube.api import DRA, QUOTAS
from gpuledger.model.names import GATE
from tests.install.installing import WEBHOOK, admitted, refusal, start_as_deployed, start_with, wait_for_the_policy
from tests.support.builders import naming, node, pod, quota
from tests.support.claims import claim, claiming, exactly, template
from tests.support.cluster import WEBHOOKS
from tests.support.devices import device_class
from tests.support.ledger import wait_row
from tests.support.queue import wait_queued
from tests.support.waiting import eventually

EITHER = pytest.mark.parametrize("admission", ["webhook", "policy"])
ADDS_A_GPU = [{"op": "add", "path": "/spec/containers/0/resources", "value": {"limits": {"nvidia.com/gpu": "1"}}}]


@EITHER
def test_a_pod_that_names_its_node_waits_and_then_runs_there_whatever_the_taints(cluster, database_url, admission):
    named = node("named", taints=[{"key": "reserved", "effect": "NoSchedule"}])
    named["spec"]["unschedulable"] = True
    cluster.create(node("other"), named, quota("cap", 0))
    start_as_deployed(cluster, GPULEDGER_ADMISSION=admission, GPULEDGER_DATABASE_URL=database_url)
    if admission == "policy":
        wait_for_the_policy(cluster)
    created = cluster.create(naming("named", pod("a")))
    assert cluster.create(pod("mirror", nodeName="other"))["spec"]["nodeName"] == "other"
    assert "nodeName" not in wait_queued(cluster, "a")["spec"]

    born = wait_row(database_url, created, state="queued")["created_at"].timestamp()
    eventually(lambda: time.time() > born + 2)  # Stamps are whole seconds.
    cluster.api.patch(f"{QUOTAS}/cap", {"spec": {"limit": 2}})
    row = wait_row(database_url, created, node_name="named")
    assert row["scheduled_at"] > row["created_at"], "its time in the queue is not charged"


def test_a_released_pods_claim_cannot_be_replaced_by_a_larger_one(cluster):
    """No node has devices, so both pods stay between their release and the scheduler."""
    cluster.create(device_class(), quota("cap", 2), claim("named", exactly(1)), template("made", exactly(1)))
    operator = start_with(cluster, "webhook")
    cluster.create(claiming("by-name", "named"), claiming("by-template", template="made"))
    eventually(cluster.held, set())
    (made,) = eventually(lambda: cluster.pod("by-template")["status"].get("resourceClaimStatuses"))
    eventually(lambda: operator.metric("gpuledger_quota_unschedulable_gpus"), 2)

    cluster.kubectl("delete", "resourceclaim/named", "resourceclaimtemplate/made")
    assert "the pod by-name has left the GPU queue" in str(refusal(cluster.create, claim("named", exactly(8))))
    cluster.create(claim("named", exactly(1)), claim("unused", exactly(8)), template("made", exactly(8)))
    # As the claim controller would make it again, once its own cache has let the old one go.
    old = cluster.api.delete(f"{DRA}/namespaces/{cluster.namespace}/resourceclaims/{made['resourceClaimName']}")
    metadata = {key: old["metadata"][key] for key in ("generateName", "ownerReferences", "annotations")}
    larger = claim("", exactly(8)) | {"metadata": metadata}
    assert "the pod by-template has left the GPU queue" in str(refusal(cluster.create, larger))


@contextmanager
def a_webhook_that_adds_a_gpu(cluster, name):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            patch = {"patchType": "JSONPatch", "patch": b64encode(json.dumps(ADDS_A_GPU).encode()).decode()}
            answer = {"uid": review["request"]["uid"], "allowed": True, **patch}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(review | {"request": None, "response": answer}).encode())

    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(cluster.plane.serving.certificate, cluster.plane.serving.key)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        trusted = b64encode(cluster.plane.ca_file.read_bytes()).decode()
        webhook = {
            "name": "gpus.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"url": f"https://127.0.0.1:{server.server_port}/", "caBundle": trusted},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": cluster.namespace}},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
        }
        cluster.api.create(WEBHOOKS[0], {"metadata": {"name": name}, "webhooks": [webhook]})
        try:
            yield
        finally:
            server.shutdown()


@EITHER
def test_gpus_that_a_later_webhook_adds_are_held(cluster, admission):
    def with_its_gpu():
        spec = admitted(cluster.api, cluster.namespace, pod("p", 0))["spec"]
        return spec["containers"][0]["resources"] and spec

    start_with(cluster, admission)
    with a_webhook_that_adds_a_gpu(cluster, "zz-last-of-all"):
        assert eventually(with_its_gpu).get("schedulingGates") == [{"name": GATE}]


@pytest.mark.parametrize("position", [0, 1], ids=["the one that is tried first", "the other"])
def test_with_no_policy_killing_one_of_two_replicas_fails_no_create(cluster, position):
    def urls():
        return urls_in(cluster.api.get(WEBHOOK)["webhooks"])

    def keep_creating():
        while not stopping.is_set():
            gated.append(cluster.plane.gates_gpu_pods(cluster.namespace))

    replicas = {each.webhook_url: each for each in (start_with(cluster, "webhook") for _ in range(2))}
    eventually(lambda: set(urls()), replicas.keys())
    gated, stopping = [], threading.Event()
    with ThreadPoolExecutor() as pool:
        streams = [pool.submit(keep_creating) for _ in range(2)]
        try:
            eventually(lambda: len(gated) > 10)
            replicas.pop(urls()[position]).kill()
            eventually(urls, list(replicas))
            enough = len(gated) + 20
            eventually(lambda: len(gated) > enough)
        finally:
            stopping.set()
    assert [each.result() for each in streams] == [None, None]
    assert set(gated) == {True}
