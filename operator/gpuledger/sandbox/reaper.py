"""A small process that outlives its parent just long enough to clean up after it.

The parent writes a JSON line whenever it gains or loses a process or a directory. However the parent ends, even by
`kill -9`, the pipe closes, and what is still listed is removed.
"""

import atexit
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

import psutil

_lock = threading.Lock()
_reaper: subprocess.Popen[bytes] | None = None


def remember(thing: int | str, halt_signal: int = signal.SIGKILL) -> None:
    """`thing` is the id of a process that leads its group, or a directory's path."""
    _tell(thing, halt_signal)


def forget(thing: int | str) -> None:
    _tell(thing, None)


def _tell(thing: int | str, halt_signal: int | None) -> None:
    global _reaper
    with _lock:
        if _reaper is None:
            # In a session of its own, so that a signal to the parent's group spares it.
            _reaper = subprocess.Popen(
                [sys.executable, "-P", __file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                start_new_session=True,
            )
        assert _reaper.stdin
        _reaper.stdin.write(json.dumps([thing, halt_signal]).encode() + b"\n")


@atexit.register
def _dismiss() -> None:
    global _reaper
    with _lock, suppress(subprocess.TimeoutExpired):
        if leaving := _reaper:
            _reaper = None
            leaving.communicate(timeout=30)


def family(pid: int) -> list[psutil.Process]:
    """A process and its descendants. Its group is not enough: each Postgres backend starts one of its own."""
    try:
        process = psutil.Process(pid)
        return [process, *process.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def send(processes: list[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def halt(pid: int, first_signal: int, grace_seconds: float = 5) -> None:
    """Sends `first_signal` to a process, frozen or not, then kills what remains of its family and group."""
    processes = family(pid)
    send(processes[:1], first_signal)
    if first_signal != signal.SIGKILL:
        send(processes, signal.SIGCONT)
        _wait_until_dead(processes[:1], grace_seconds)
    send(processes, signal.SIGKILL)
    kill_group(pid)
    _wait_until_dead(processes[1:], 5)


def kill_group(pid: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


def is_alive(process: psutil.Process) -> bool:
    try:
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


def _wait_until_dead(processes: list[psutil.Process], seconds: float) -> None:
    # psutil.wait_procs would take the exit code that Popen is owed.
    deadline = time.monotonic() + seconds
    while any(map(is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.01)


def _reap() -> None:
    things: dict[int | str, int] = {}
    for line in sys.stdin:
        thing, halt_signal = json.loads(line)
        if halt_signal is None:
            things.pop(thing, None)
        else:
            things[thing] = halt_signal
    for thing, halt_signal in reversed(things.items()):  # A directory is listed before the processes that use it.
        if isinstance(thing, int):
            halt(thing, halt_signal)
        else:
            shutil.rmtree(thing, ignore_errors=True)


if __name__ == "__main__":
    _reap()
