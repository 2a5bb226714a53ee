"""`gpuledger run` as a child process, out of cluster and under the installed ServiceAccount."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import urllib3

from gpuledger.sandbox.control_plane import ControlPlane
from gpuledger.sandbox.processes import LOOPBACK, START_SECONDS, Process, Workspace, environment_without


class Operator(Process):
    """`with Operator(plane, "--reserve-after=2s", database_url=url) as operator: operator.wait_ready()`.

    It starts at once, and several can run side by side. It is a `Process`: see there for `pid`, `log()`, `exit_code`,
    `terminate()`, `kill()`, `freeze()` and `thaw()`. `flags` come last, so they override ours.
    `program` is what stands before `run`.
    """

    def __init__(
        self,
        plane: ControlPlane,
        *flags: str,
        database_url: str | None = None,
        env: Mapping[str, str] | None = None,
        kubeconfig: Path | None = None,
        program: Sequence[str | Path] = (sys.executable, "-m", "gpuledger"),
    ) -> None:
        environment = {
            **environment_without("GPULEDGER_", "KUBE", "PG"),
            "KUBECONFIG": str(kubeconfig or plane.operator_kubeconfig()),
            "PYTHONUNBUFFERED": "1",
            **({"GPULEDGER_DATABASE_URL": database_url} if database_url else {}),
            **(env or {}),
        }
        self._workspace = Workspace()
        self._scraper = {"Authorization": f"Bearer {plane.admin_token}"}
        self.webhook_port = self._workspace.port()
        self.metrics_port = self._workspace.port()
        self.webhook_url = f"https://{LOOPBACK}:{self.webhook_port}"
        self.metrics_url = f"http://{LOOPBACK}:{self.metrics_port}"
        command = [*program, "run", f"--webhook-url={self.webhook_url}", f"--metrics-port={self.metrics_port}", *flags]
        environment.setdefault("TMPDIR", str(self._workspace.directory))  # A killed operator cannot tidy its own.
        super().__init__(command, self._workspace.directory / "operator.log", env=environment)
        self._workspace.adopt(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._workspace.close()

    def status(self, path: str) -> int | None:
        """The HTTP status of `/readyz` or `/healthz`; None if nothing answers."""
        with suppress(urllib3.exceptions.HTTPError):
            return self._get(path).status
        return None

    def wait_ready(self, timeout: float = START_SECONDS) -> None:
        self.wait_until(lambda: self.status("/readyz") == 200, timeout)

    def _get(self, path: str) -> urllib3.BaseHTTPResponse:
        return urllib3.request("GET", self.metrics_url + path, headers=self._scraper, retries=False, timeout=10)
