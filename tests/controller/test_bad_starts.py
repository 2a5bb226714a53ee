"""What is wrong at the start is said in one line."""

import socket

import pytest

from gpuledger.sandbox.processes import environment_without
from tests.support.forks import run_program

pytestmark = pytest.mark.servers
CRD = "customresourcedefinition/gpuquotas.gpuledger.io"


def failure(*arguments, **env):
    done = run_program(
        *arguments, env=environment_without("GPULEDGER_", "KUBE") | {"KUBECONFIG": "/no/such/file"} | env
    )
    assert done.returncode == 1
    (line,) = (done.stdout + done.stderr).splitlines()
    assert "hunter" not in line
    return line


@pytest.mark.parametrize(
    ("command", "url", "cause"),
    [
        ("run", "user:hunter2@db", "is not a URL"),
        ("migrate", "postgres://user:hunter2", "is not a URL"),
        ("migrate", "mysql://user:hunter2@127.0.0.1/db", "must name a Postgres database"),
        ("migrate", "postgres://user:x@hunter2@127.0.0.1/db", "%40"),
        ("migrate", "", "Set GPULEDGER_DATABASE_URL"),
    ],
)
def test_a_malformed_database_url(command, url, cause):
    assert cause in failure(command, GPULEDGER_DATABASE_URL=url)


def test_an_unreachable_database_and_a_wrong_password(postgres):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"postgres://user:hunter2@127.0.0.1:{closed.getsockname()[1]}/db"
        assert "Check that it is up" in failure("migrate", GPULEDGER_DATABASE_URL=url)
    url = postgres.url().replace(postgres.password, "hunter2")
    assert "password authentication failed" in failure("migrate", GPULEDGER_DATABASE_URL=url)


@pytest.mark.parametrize(
    "flag",
    ["--reserve-after=soon", "--tolerations=a=b:Never", "--gpu-resources=nvidia.com/*", "--webhook-url=http://x"],
)
def test_a_bad_flag(flag):
    assert flag.partition("=")[0] in failure("run", flag)


def test_no_cluster():
    assert "Set KUBECONFIG" in failure("run")


def test_a_missing_permission(plane):
    line = failure("run", KUBECONFIG=str(plane.kubeconfig_for(user="nobody")))
    assert "watch pods" in line
    assert "kubectl apply -k" in line


def test_a_missing_crd(plane):
    plane.kubectl("delete", CRD)
    try:
        assert "CRD (gpuquotas.gpuledger.io) is not installed" in failure("run", KUBECONFIG=str(plane.kubeconfig))
    finally:
        plane.install_manifests()


def test_a_port_that_is_taken(plane):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        line = failure("run", f"--metrics-port={taken.getsockname()[1]}", KUBECONFIG=str(plane.kubeconfig))
    assert "Set another with --metrics-port" in line
