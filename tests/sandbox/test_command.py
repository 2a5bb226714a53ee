"""`gpuledger sandbox`, as a person runs it."""

import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import urllib3

from gpuledger.sandbox.processes import LOOPBACK, Workspace
from gpuledger.sandbox.reaper import family, is_alive
from tests.support.waiting import eventually

pytestmark = pytest.mark.filterwarnings("ignore::urllib3.exceptions.InsecureRequestWarning")


@pytest.fixture(scope="module")
def sandbox():
    with Workspace() as workspace:
        process = workspace.spawn("sandbox", [sys.executable, "-m", "gpuledger", "sandbox"])
        process.wait_until(lambda: "Ctrl-C" in process.log(), timeout=600)
        yield process


def printed(sandbox, program):
    """The commands that it suggests."""
    return re.findall(rf"^  ({program} .*)$", sandbox.log(), re.MULTILINE)


def shell(sandbox, command):
    (source,) = printed(sandbox, "source")
    return subprocess.run(["bash", "-c", f"{source}; {command}"], capture_output=True, text=True, timeout=120)


def listening(sandbox):
    """For each program, the addresses on which it accepts connections."""
    found = {}
    for process in family(sandbox.pid):
        try:
            addresses = [each.laddr for each in process.net_connections("tcp") if each.status == psutil.CONN_LISTEN]
            if addresses:
                name = "operator" if "run" in process.cmdline() else process.name()
                found.setdefault(name, set()).update(addresses)
        except psutil.NoSuchProcess:
            continue
    return found


def test_the_printed_commands_show_a_queue_and_its_rows(sandbox):
    apply, get_pods, get_quota = printed(sandbox, "kubectl")
    (query,) = printed(sandbox, "psql")
    assert shell(sandbox, apply).returncode == 0
    eventually(lambda: "Queued" in shell(sandbox, get_pods).stdout, interval=0.5)
    eventually(lambda: re.search(r"vision +vision +2 +2 ", shell(sandbox, get_quota).stdout), interval=0.5)
    eventually(lambda: re.search(r"\| running +\| \w+-1 +\| [AHT]\d", shell(sandbox, query).stdout), interval=0.5)


def test_every_port_is_on_loopback_and_those_that_hold_data_want_credentials(sandbox):
    ports = listening(sandbox)
    counts = {name: len(addresses) for name, addresses in ports.items()}
    assert counts == {"etcd": 2, "kube-apiserver": 1, "postgres": 1, "operator": 2}
    assert {address.ip for addresses in ports.values() for address in addresses} == {LOOPBACK}

    anonymous = urllib3.PoolManager(cert_reqs="CERT_NONE", retries=False, timeout=30)
    (apiserver,) = ports["kube-apiserver"]
    for path in ("/api/v1/pods", "/version"):
        assert anonymous.request("GET", f"https://{LOOPBACK}:{apiserver.port}{path}").status == 401
    for etcd in ports["etcd"]:
        socket.create_connection(etcd).close()
        for scheme in ("http", "https"):
            with pytest.raises((urllib3.exceptions.SSLError, urllib3.exceptions.ProtocolError)):
                anonymous.request("GET", f"{scheme}://{LOOPBACK}:{etcd.port}/version")
    assert "no password supplied" in shell(sandbox, "unset PGPASSWORD; psql -w -c 'SELECT 1'").stderr


def test_ctrl_c_leaves_no_process_and_no_file(sandbox):
    """Last, as it ends the module's sandbox."""
    processes = family(sandbox.pid)
    directories = {Path(process.cwd()) for process in processes[0].children()} - {sandbox.log_path.parent}
    assert len(directories) == 3  # The control plane's, Postgres's and the operator's.

    os.killpg(sandbox.pid, signal.SIGINT)

    assert sandbox.wait() == 0
    assert [directory for directory in directories if directory.exists()] == []
    eventually(lambda: [process for process in processes if is_alive(process)], [])
    assert "Traceback" not in sandbox.log()


def test_without_the_extra_one_line_says_what_to_install():
    script = "import sys; sys.modules['rattler'] = None; from gpuledger.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-c", script, "sandbox"], capture_output=True, text=True, timeout=120)
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    assert "[sandbox]" in line
