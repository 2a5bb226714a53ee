"""The sandbox with a team at work, a week of sample history, a Prometheus and the web site."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from gpuledger.ledger.database import Database
from gpuledger.sandbox.exporter import exporting
from gpuledger.sandbox.launch import Sandbox, running
from gpuledger.sandbox.processes import LOOPBACK, Process, Workspace, environment_without
from gpuledger.sandbox.prometheus import scrape_job, start_prometheus
from gpuledger.sandbox.sample_history import SOURCE, write_sample_history
from gpuledger.sandbox.team import working

BANNER = f"Sandbox: the people, GPUs and prices are simulated, and cluster {SOURCE.cluster} is a made-up week."


@dataclass(frozen=True)
class BusySandbox(Sandbox):
    prometheus: Process
    prometheus_url: str
    site: Process
    site_url: str

    @property
    def client_environment(self) -> dict[str, str]:
        return super().client_environment | {"GPULEDGER_PROMETHEUS_URL": self.prometheus_url}

    def check(self) -> None:
        super().check()
        for process in (self.prometheus, self.site):
            if process.exit_code is not None:
                raise process.failure(f"exited with code {process.exit_code}")


@contextmanager
def busy() -> Iterator[BusySandbox]:
    """Yields once the site answers."""
    with ExitStack() as stack:
        workspace = stack.enter_context(Workspace())
        prometheus_port, site_port = workspace.port(), workspace.port()
        prometheus_url = f"http://{LOOPBACK}:{prometheus_port}"
        box = stack.enter_context(running(operator_flags=[f"--prometheus-url={prometheus_url}"]))
        stack.enter_context(working(box.plane))
        exporter = stack.enter_context(exporting(box.plane.api))
        stack.callback(workspace.close)  # Its programs stop before what they read.
        jobs = [
            scrape_job("gpuledger", f"{box.operator.metrics_url}/metrics")
            | {"authorization": {"credentials": box.plane.admin_token}},
            scrape_job("cadvisor", f"{exporter}/cadvisor"),
            # As dcgm-exporter's chart has it by default: the task's pod becomes `exported_pod`.
            scrape_job("dcgm", f"{exporter}/dcgm", honour_labels=False, namespace="gpu-operator", pod="dcgm-exporter"),
        ]
        prometheus = start_prometheus(workspace, prometheus_port, jobs, "2s")
        environment = environment_without("GPULEDGER_", "KUBE", "PG") | box.client_environment
        flags = [f"--port={site_port}", f"--prometheus-url={prometheus_url}", f"--banner={BANNER}"]
        site = workspace.spawn("site", [sys.executable, "-m", "gpuledger", "ui", *flags], environment)
        with closing(Database(box.database_url)) as database:
            write_sample_history(database, time.time())
        site.wait_until(lambda: "Serving" in site.log())
        parts = (box.plane, box.postgres, box.kubelet, box.operator)
        yield BusySandbox(*parts, prometheus, prometheus_url, site, f"http://{LOOPBACK}:{site_port}/")
