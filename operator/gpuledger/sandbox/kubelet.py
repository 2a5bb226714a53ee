"""One stand-in kubelet for all nodes, which takes every bound pod through `lifecycle` by itself."""

import logging
import sched
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from gpuledger.kube.api import PODS, ApiError
from gpuledger.model.values import Json
from gpuledger.sandbox import commands, lifecycle
from gpuledger.sandbox.client import Client
from gpuledger.sandbox.processes import Process, Workspace

# Annotations by which a pod scripts its own life.
PULL_SECONDS = "sandbox.gpuledger.io/pull-seconds"
RUN_SECONDS = "sandbox.gpuledger.io/run-seconds"
EXIT_CODE = "sandbox.gpuledger.io/exit-code"
REASON = "sandbox.gpuledger.io/reason"

_RETRY_SECONDS = 0.5
_POLL_SECONDS = 0.1

log = logging.getLogger(__name__)


@dataclass
class _Life:
    pod: Json
    """As first seen."""
    process: Process | None = None
    deleting: bool = False


_Step = Callable[[_Life], object]


class Kubelet:
    """`with Kubelet(plane.api):` starts bound pods, ends them, and confirms their deletion.

    A pod runs for its RUN_SECONDS annotation, else until it is deleted. No container is ever restarted.
    With `run_commands_with`, a pod that has a command runs it on this machine, as us, with that environment under
    its own, and ends when the command does.
    """

    def __init__(
        self, api: Client, *, pull_seconds: float = 0, run_commands_with: Mapping[str, str] | None = None
    ) -> None:
        self._api = api
        self._pull_seconds = pull_seconds
        self._environment = run_commands_with
        self._lives: dict[str, _Life] = {}
        self._steps = sched.scheduler()
        self._wake = threading.Event()
        self._stopping = threading.Event()
        self._worker = threading.Thread(target=self._work, name="kubelet", daemon=True)

    def __enter__(self) -> Self:
        self._workspace = Workspace()
        self._worker.start()
        threading.Thread(target=self._watch, name="kubelet-watch", daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stopping.set()
        self._wake.set()
        self._worker.join()
        self._workspace.close()

    def output(self, pod: Json) -> str:
        """What the pod's command has printed. `kubectl logs` needs a real kubelet."""
        life = self._lives.get(pod["metadata"]["uid"])
        return life.process.log() if life and life.process else ""

    def _watch(self) -> None:
        while not self._stopping.is_set():
            try:
                listing = self._api.get(PODS, fieldSelector="spec.nodeName!=")
                present = {pod["metadata"]["uid"]: pod for pod in listing["items"]}
                for uid in self._lives.keys() - present.keys():
                    self._forget(uid)
                for pod in present.values():
                    self._notice(pod)
                self._follow(listing["metadata"]["resourceVersion"])
            except ApiError:
                self._stopping.wait(_RETRY_SECONDS)

    def _follow(self, version: str) -> None:
        for event in self._api.watch(PODS, version, fieldSelector="spec.nodeName!="):
            if self._stopping.is_set():
                return
            if event["type"] == "DELETED":
                self._forget(event["object"]["metadata"]["uid"])
            else:
                self._notice(event["object"])

    def _notice(self, pod: Json) -> None:
        uid = pod["metadata"]["uid"]
        is_new, phase = uid not in self._lives, pod["status"]["phase"]
        life = self._lives.setdefault(uid, _Life(pod))
        if "deletionTimestamp" in pod["metadata"] and not life.deleting:
            life.deleting = True
            self._later(0, self._remove, life)
        elif is_new and phase == "Pending":
            self._later(0, self._pull, life)
        elif phase == "Pending" and life.pod["status"].get("reason") not in (None, pod["status"].get("reason")):
            self._later(0, lambda _: lifecycle.keep_reason(self._api, life.pod), life)

    def _forget(self, uid: str) -> None:
        if life := self._lives.pop(uid, None):
            life.deleting = True
            self._later(0, self._kill, life)

    def _later(self, seconds: float, step: _Step, life: _Life) -> None:
        self._steps.enter(seconds, 0, self._take, (step, life))
        self._wake.set()

    def _work(self) -> None:
        while not self._stopping.is_set():
            self._wake.wait(self._steps.run(blocking=False))
            self._wake.clear()

    def _take(self, step: _Step, life: _Life) -> None:
        if self._stopping.is_set() or (life.deleting and step not in (self._remove, self._kill)):
            return
        try:
            step(life)
        except ApiError as error:
            if not error.refused or error.status == 429:
                self._later(_RETRY_SECONDS, step, life)
            elif error.status not in (404, 409):
                log.warning("The sandbox's kubelet gave up on a pod: %s", error)

    def _pull(self, life: _Life) -> None:
        lifecycle.pull(self._api, life.pod)
        seconds = scripted_number(life.pod, PULL_SECONDS)
        self._later(self._pull_seconds if seconds is None else seconds, self._start, life)

    def _start(self, life: _Life) -> None:
        if self._environment is not None and "command" in life.pod["spec"]["containers"][0]:
            self._start_command(life, self._environment)
            return
        lifecycle.start(self._api, life.pod)
        if (seconds := scripted_number(life.pod, RUN_SECONDS)) is not None:
            self._later(seconds, self._finish_as_scripted, life)

    def _finish_as_scripted(self, life: _Life) -> None:
        reason = life.pod["metadata"]["annotations"].get(REASON)
        lifecycle.finish(self._api, life.pod, int(scripted_number(life.pod, EXIT_CODE) or 0), reason)

    def _start_command(self, life: _Life, environment: Mapping[str, str]) -> None:
        lifecycle.start(self._api, life.pod)
        try:
            life.process = self._workspace.adopt(commands.run(life.pod, self._workspace.directory, environment))
        except (OSError, ValueError):
            self._later(0, lambda _: lifecycle.finish(self._api, life.pod, 128, "StartError"), life)
        else:
            self._later(_POLL_SECONDS, self._poll_command, life)

    def _poll_command(self, life: _Life) -> None:
        assert life.process
        if (code := life.process.exit_code) is None:
            self._later(_POLL_SECONDS, self._poll_command, life)
        else:
            lifecycle.finish(self._api, life.pod, code if code >= 0 else 128 - code)

    def _remove(self, life: _Life) -> None:
        self._kill(life)
        lifecycle.confirm_deletion(self._api, life.pod)

    def _kill(self, life: _Life) -> None:
        if life.process:
            life.process.kill()


def scripted_number(pod: Json, annotation: str) -> float | None:
    text = pod["metadata"].get("annotations", {}).get(annotation)
    if text is None:
        return None
    with suppress(ValueError):
        if 0 <= float(text) < 2**31:
            return float(text)
    log.warning("Pod %s: %s is %r, not a number from 0 up. Ignoring it.", pod["metadata"]["name"], annotation, text)
    return None
