"""Child processes, ports and scratch directories that are never left behind."""

import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from gpuledger.errors import UserError
from gpuledger.sandbox import reaper

LOOPBACK = "127.0.0.1"
START_SECONDS = 180

# Below the range that the kernel gives to outgoing connections, so that none takes a stopped server's port.
_PORTS = range(20000, 32000)
_MEMORY_DISK = Path("/dev/shm")


class Process:
    """A child in a session of its own, with its output in a file. Ctrl-C reaches only us, and we stop it."""

    def __init__(
        self,
        command: Sequence[str | Path],
        log_path: Path,
        *,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        user: pwd.struct_passwd | None = None,
        halt_signal: int = signal.SIGKILL,
    ) -> None:
        self.log_path = log_path
        self._halt_signal = halt_signal
        self._ended = False
        log_path.touch()
        self._popen = self._launch(command, env, cwd or log_path.parent, user)
        self.pid = self._popen.pid
        reaper.remember(self.pid, halt_signal)

    def _launch(
        self, command: Sequence[str | Path], env: Mapping[str, str] | None, cwd: Path, user: pwd.struct_passwd | None
    ) -> subprocess.Popen[bytes]:
        with self.log_path.open("ab") as log:
            return subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=env,
                cwd=cwd,
                start_new_session=True,
                user=user.pw_uid if user else None,
                group=user.pw_gid if user else None,
                extra_groups=[] if user else None,
            )

    @property
    def exit_code(self) -> int | None:
        """None while it runs; minus the signal's number if one ended it."""
        if self._popen.poll() is not None and not self._ended:
            # Now, while its id cannot yet belong to another process.
            self._ended = True
            reaper.kill_group(self.pid)
            reaper.forget(self.pid)
        return self._popen.returncode

    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def wait(self, timeout: float | None = START_SECONDS) -> int:
        self._popen.wait(timeout)
        assert self.exit_code is not None
        return self.exit_code

    def wait_until(self, ready: Callable[[], object], timeout: float = START_SECONDS) -> None:
        """Raises, quoting the end of the log, if the process exits or the time runs out first."""
        deadline = time.monotonic() + timeout
        while not ready():
            if self.exit_code is not None:
                raise self.failure(f"exited with code {self.exit_code}")
            if time.monotonic() > deadline:
                raise self.failure(f"was not ready after {timeout:.0f} s")
            time.sleep(0.05)

    def failure(self, what: str) -> UserError:
        ending = "\n".join(self.log().splitlines()[-15:])
        return UserError(f"The sandbox's {self.log_path.stem} {what}. Its log ends:\n{ending}")

    def freeze(self) -> None:
        """SIGSTOP for it and all its descendants: ports stay open and nothing answers."""
        os.kill(self.pid, signal.SIGSTOP)  # First, so that it forks no child that the listing would miss.
        reaper.send(reaper.family(self.pid), signal.SIGSTOP)

    def thaw(self) -> None:
        reaper.send(reaper.family(self.pid), signal.SIGCONT)

    def terminate(self, timeout: float = 60, number: int = signal.SIGTERM) -> int:
        """Asks it to stop, kills it after `timeout`, and returns its exit code."""
        if self.exit_code is None:
            reaper.halt(self.pid, number, timeout)
        return self.wait()

    def kill(self) -> None:
        """`kill -9` for it and all its descendants."""
        self.terminate(number=signal.SIGKILL)

    def close(self) -> None:
        self.terminate(5, self._halt_signal)


class Workspace(ExitStack[None]):
    """A private scratch directory, with the ports and processes that go when it is closed."""

    def __init__(self, *, in_memory: bool = True) -> None:
        super().__init__()
        roomy = in_memory and os.access(_MEMORY_DISK, os.W_OK) and shutil.disk_usage(_MEMORY_DISK).free > 2 << 30
        self.directory = Path(tempfile.mkdtemp(prefix="gpuledger-", dir=_MEMORY_DISK if roomy else None))
        reaper.remember(str(self.directory))
        self.callback(reaper.forget, str(self.directory))
        self.callback(shutil.rmtree, self.directory, ignore_errors=True)

    def port(self) -> int:
        """A free loopback TCP port. We hold the UDP port of that number, which tells other sandboxes to keep off."""
        for _ in _PORTS:
            port = secrets.choice(_PORTS)
            claim = socket.socket(type=socket.SOCK_DGRAM)
            try:
                claim.bind((LOOPBACK, port))
                with socket.socket() as probe:
                    probe.bind((LOOPBACK, port))
            except OSError:
                claim.close()
            else:
                self.enter_context(claim)
                return port
        raise UserError(f"No loopback port from {_PORTS[0]} to {_PORTS[-1]} is free.")

    def write(self, name: str, text: str) -> Path:
        path = self.directory / name
        path.touch(0o600)
        path.write_text(text)
        return path

    def spawn(self, name: str, command: Sequence[str | Path], env: Mapping[str, str] | None = None) -> Process:
        """Starts a process that logs to `NAME.log` here."""
        return self.adopt(Process(command, self.directory / f"{name}.log", env=env))

    def adopt(self, process: Process) -> Process:
        self.callback(process.close)
        return process


def environment_without(*prefixes: str) -> dict[str, str]:
    """Our environment, less the user's own settings for a program."""
    return {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}
