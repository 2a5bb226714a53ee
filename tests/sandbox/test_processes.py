import os
import signal
import sys
from pathlib import Path

import pytest

from gpuledger.errors import UserError
from gpuledger.sandbox import processes, programs
from gpuledger.sandbox.processes import Workspace
from gpuledger.sandbox.reaper import family, is_alive
from tests.support.waiting import eventually

FROZEN_POSTGRES = """
import time
from gpuledger.sandbox.postgres import Postgres
with Postgres() as postgres:
    postgres.process.freeze()
    print("frozen in", postgres.process.log_path.parent, flush=True)
    time.sleep(600)
"""


@pytest.fixture
def workspace():
    with Workspace() as opened:
        yield opened


def test_kill_9_of_the_parent_leaves_nothing_even_if_frozen(workspace):
    parent = workspace.spawn("parent", [sys.executable, "-c", FROZEN_POSTGRES])
    parent.wait_until(lambda: "frozen in /" in parent.log())
    directory = Path(parent.log().split()[-1])
    started = family(parent.pid)
    assert directory.exists()
    assert sum(process.name() == "postgres" for process in started) > 1

    os.killpg(parent.pid, signal.SIGKILL)

    eventually(lambda: [process for process in started if is_alive(process)], [])
    assert not directory.exists()


def test_a_port_is_given_out_once_until_its_workspace_closes(workspace, monkeypatch):
    with Workspace() as other:
        taken = other.port()
        monkeypatch.setattr(processes, "_PORTS", range(taken, taken + 1))
        with pytest.raises(UserError, match="free"):
            workspace.port()
    assert workspace.port() == taken


def test_a_program_that_exits_early_is_reported_with_its_log(workspace):
    process = workspace.spawn("server", ["sh", "-c", "echo no such flag; exit 2"])
    with pytest.raises(UserError, match=r"(?s)server exited with code 2.*no such flag"):
        process.wait_until(lambda: False)


def test_an_unusable_cache_names_the_setting_that_moves_it(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv(programs.CACHE_VARIABLE, str(tmp_path / "file" / "cache"))
    with pytest.raises(UserError, match=programs.CACHE_VARIABLE):
        programs.install(programs.POSTGRES)
