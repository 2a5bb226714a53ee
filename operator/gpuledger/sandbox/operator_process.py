"""`gpuledger run` as a child process, out of cluster and under the installed ServiceAccount."""

import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import urllib3
from prometheus_client.parser import text_string_to_metric_families

from gpuledger.sandbox.control_plane import ControlPlane
from gpuledger.sandbox.processes import LOOPBACK, START_SECONDS, Process, Workspace, environment_without


class Operator(Process):
    """`with Operator(plane, "--reserve-after=2s", database_url=url) as operator: operator.wait_ready()`.

    It starts at once, and several can run side by side. It is a `Process`: see there for `pid`, `log()`, `exit_code`,
    `terminate()`, `kill()`, `freeze()` and `thaw()`. `flags` come last, so they override ours; to restart one at the
    same address, pass the old one's `webhook_port`. `program` is what stands before `run`.
    """

    def __init__(
        self,
        plane: ControlPlane,
        *flags: str,
        database_url: str | None = None,
        env: Mapping[str, str] | None = None,
        kubeconfig: Path | None = None,
        webhook_port: int | None = None,
        program: Sequence[str | Path] = (sys.executable, "-m", "gpuledger"),
    ) -> None:
        environment = {
            **environment_without("GPULEDGER_", "KUBE", "PG"),
            "KUBECONFIG": str(kubeconfig or plane.kubeconfig_for()),
            "PYTHONUNBUFFERED": "1",
            **({"GPULEDGER_DATABASE_URL": database_url} if database_url else {}),
            **(env or {}),
        }
        self._workspace = Workspace()
        self._scraper = {"Authorization": f"Bearer {plane.admin_token}"}
        self.webhook_port = webhook_port or self._workspace.port()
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

    def metrics(self) -> dict[str, list[tuple[dict[str, str], float]]]:
        """For each sample name, such as `gpuledger_releases_total`, the labels and value of every series."""
        series: dict[str, list[tuple[dict[str, str], float]]] = {}
        for family in text_string_to_metric_families(self._get("/metrics").data.decode()):
            for sample in family.samples:
                series.setdefault(sample.name, []).append((sample.labels, sample.value))
        return series

    def metric_names(self) -> set[str]:
        """Also of those that have no series yet."""
        return set(re.findall(r"^# TYPE (\w+)", self._get("/metrics").data.decode(), re.MULTILINE))

    def metric(self, name: str, /, **labels: str) -> float | None:
        """The sum of the series that have these labels; None if there is none."""
        values = [value for found, value in self.metrics().get(name, []) if labels.items() <= found.items()]
        return sum(values) if values else None

    def _get(self, path: str) -> urllib3.BaseHTTPResponse:
        return urllib3.request("GET", self.metrics_url + path, headers=self._scraper, retries=False, timeout=10)
