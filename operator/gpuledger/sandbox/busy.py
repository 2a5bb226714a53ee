"""The sandbox with a team at work, a week of sample history, a Prometheus and the web site."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

from gpuledger.ledger.database import Database
from gpuledger.sandbox.exporter import Cadvisor, Dcgm, exporting
from gpuledger.sandbox.launch import Sandbox, running
from gpuledger.sandbox.processes import LOOPBACK, Workspace, environment_without
from gpuledger.sandbox.prometheus import scrape_job, start_prometheus
from gpuledger.sandbox.sample_history import SOURCE, write_sample_history
from gpuledger.sandbox.team import working

BANNER = f"Sandbox: the people, GPUs and prices are simulated, and cluster {SOURCE.cluster} is a made-up week."


@contextmanager
def busy() -> Iterator[tuple[Sandbox, str]]:
    """Yields once the site answers, with its URL."""
    with ExitStack() as stack:
        workspace = stack.enter_context(Workspace())
        prometheus_port, site_port = workspace.port(), workspace.port()
        prometheus_url = f"http://{LOOPBACK}:{prometheus_port}"
        box = stack.enter_context(running(operator_flags=[f"--prometheus-url={prometheus_url}"]))
        stack.enter_context(working(box.plane))
        cadvisor, dcgm = (stack.enter_context(exporting(kind(box.plane.api))) for kind in (Cadvisor, Dcgm))
        stack.callback(workspace.close)  # Its programs stop before what they read.
        jobs = [
            scrape_job("gpuledger", f"{box.operator.metrics_url}/metrics")
            | {"authorization": {"credentials": box.plane.admin_token}},
            scrape_job("cadvisor", cadvisor),
            # As dcgm-exporter's chart has it by default: the task's pod becomes `exported_pod`.
            scrape_job("dcgm", dcgm, honour_labels=False, namespace="gpu-operator", pod="dcgm-exporter"),
        ]
        prometheus = start_prometheus(workspace, prometheus_port, jobs, "2s")
        box = replace(box, prometheus_url=prometheus_url)
        environment = environment_without("GPULEDGER_", "KUBE", "PG") | box.client_environment
        flags = [f"--port={site_port}", f"--banner={BANNER}"]
        site = workspace.spawn("site", [sys.executable, "-m", "gpuledger", "ui", *flags], environment)
        with closing(Database(box.database_url)) as database:
            write_sample_history(database, time.time())
        site.wait_until(lambda: "Serving" in site.log())
        yield replace(box, more_processes=(prometheus, site)), f"http://{LOOPBACK}:{site_port}/"
