"""Starts `gpuledger` as a fork of a server that has imported it, since importing takes two seconds of CPU.

A fork is a process of its own, with its own environment, signals and exit code. What shapes an interpreter's start,
such as the locale or a limit on memory, needs `subprocess` and `PROGRAM`.
"""

import gc
import multiprocessing
import os
import subprocess
import sys
import tempfile
import threading
from multiprocessing.connection import wait

from gpuledger.cli.main import main
from gpuledger.sandbox.processes import START_SECONDS, Process

PROGRAM = (sys.executable, "-m", "gpuledger")

_SERVER = multiprocessing.get_context("forkserver")
_SERVER.set_forkserver_preload([__name__, "gpuledger.controller.operator", "gpuledger.web.server", "alembic.command"])
_READING_EXIT_CODES = threading.Lock()
"""The server tells each code once, and a second thread that asks meanwhile would get 255."""


class Forked(Process):
    """Another program than `PROGRAM`, or one from another `PYTHONPATH`, starts as usual."""

    def _launch(self, command, env, cwd, user):
        if tuple(command[:3]) != PROGRAM or env.get("PYTHONPATH") != os.environ.get("PYTHONPATH"):
            return super()._launch(command, env, cwd, user)
        return _Fork(command[3:], env, cwd, self.log_path, self.log_path)


def run_program(*arguments, env):
    """Like `subprocess.run` with its output captured as text."""
    with tempfile.NamedTemporaryFile("r") as out, tempfile.NamedTemporaryFile("r") as err:
        fork = _Fork(arguments, env, os.curdir, out.name, err.name)
        try:
            return subprocess.CompletedProcess(arguments, fork.wait(START_SECONDS), out.read(), err.read())
        finally:
            if fork.poll() is None:
                fork.child.kill()


class _Fork:
    """What `Process` uses of a `Popen`."""

    def __init__(self, arguments, env, cwd, out_path, err_path):
        self._arguments = list(map(str, arguments))
        self.child = _SERVER.Process(target=_run, args=(self._arguments, dict(env), cwd, out_path, err_path))
        with _READING_EXIT_CODES:
            self.child.start()
        self.pid, self.returncode = self.child.pid, None

    def poll(self):
        with _READING_EXIT_CODES:
            self.returncode = self.child.exitcode
        return self.returncode

    def wait(self, timeout):
        if self.poll() is None and not wait([self.child.sentinel], timeout):
            raise subprocess.TimeoutExpired(self._arguments, timeout)
        return self.poll()


def _run(arguments, env, cwd, out_path, err_path):
    gc.freeze()  # A collection would copy every page that it shares with the server.
    os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    for number, path in ((1, out_path), (2, err_path)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), number)
    sys.stdout, sys.stderr = (os.fdopen(number, "w", buffering=1) for number in (1, 2))
    sys.argv = ["gpuledger", *arguments]
    main()
