"""The webhook's certificates and its registration."""

import socket
import ssl
from base64 import b64decode

from gpuledger.controller.admission.webhook import SECRET
from gpuledger.kube.api import WEBHOOKS, ApiError
from gpuledger.sandbox.processes import Workspace
from tests.support.queue import replicas
from tests.support.skewed_clock import skewed_by
from tests.support.waiting import eventually


def test_certificates_are_renewed_with_no_failed_request(cluster):
    def bundle():
        return b64decode(cluster.api.get(WEBHOOKS)["webhooks"][0]["clientConfig"]["caBundle"])

    cluster.api.patch(SECRET, {"data": None})
    operators = replicas(cluster, 2, env={"GPULEDGER_CERTIFICATE_LIFETIME": "24s"})
    first = bundle().partition(b"-----END")[0]

    def renewed():
        # Fresh connections too: the API server keeps its own open.
        trusted = ssl.create_default_context(cadata=bundle().decode())
        for operator in operators:
            ssl_socket = trusted.wrap_socket(socket.socket(), server_hostname="127.0.0.1")
            with ssl_socket:
                ssl_socket.connect(("127.0.0.1", operator.webhook_port))
        if not cluster.plane.gates_gpu_pods(cluster.namespace):
            raise ApiError(500, "a GPU pod was not gated")
        return first not in bundle()

    eventually(renewed, interval=0.2)
    cluster.api.patch(SECRET, {"data": None})


def test_a_certificate_is_valid_at_once_though_the_operators_clock_is_a_day_fast(cluster):
    cluster.api.patch(SECRET, {"data": None})
    cluster.start_operator(program=skewed_by(86_400))
    assert cluster.plane.gates_gpu_pods(cluster.namespace)


def test_in_a_cluster_the_webhook_is_registered_by_its_service_once_the_replica_is_ready(cluster):
    def webhooks():
        return cluster.api.get(WEBHOOKS).get("webhooks")

    with Workspace() as workspace:
        port = workspace.port()
        # It gates no namespace of the tests, so the API server never tries to reach the Service.
        flags = ("--webhook-url=", f"--webhook-port={port}", "--gate-namespaces=none")
        operator = cluster.start_operator(*flags, wait=False)
        operator.wait_ready()
        assert not webhooks()
        addresses = {each["name"].partition(".")[0]: each["clientConfig"] for each in eventually(webhooks)}
        address = addresses["gate"]
        trusted = ssl.create_default_context(cadata=b64decode(address["caBundle"]).decode())
        services = [addresses[name]["service"]["name"] for name in ("try-1", "try-2", "gate")]
        for name in services:
            with trusted.wrap_socket(socket.socket(), server_hostname=f"{name}.gpuledger-system.svc") as link:
                link.connect(("127.0.0.1", port))
    assert services == ["gpuledger-a", "gpuledger-b", "gpuledger"]
    assert address["service"] == {"namespace": "gpuledger-system", "name": "gpuledger", "path": "/gate", "port": 443}
    assert addresses["tolerations"] == address | {"service": address["service"] | {"path": "/tolerations"}}
