"""A real Prometheus on loopback."""

import json
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import urllib3

from gpuledger.model.values import Json
from gpuledger.sandbox import programs
from gpuledger.sandbox.processes import LOOPBACK, Process, Workspace

PACKAGES = ("prometheus=2.34.0",)


def program() -> Path:
    """The one on the PATH, else conda-forge's."""
    found = shutil.which("prometheus")
    return Path(found) if found else programs.install(PACKAGES) / "prometheus"


def scrape_job(name: str, url: str, *, honour_labels: bool = True, **target_labels: str) -> Json:
    target = urllib3.util.parse_url(url)
    return {
        "job_name": name,
        "metrics_path": target.path,
        "honor_labels": honour_labels,
        "static_configs": [{"targets": [target.netloc], "labels": target_labels}],
    }


def start_prometheus(workspace: Workspace, port: int, jobs: Sequence[Json], interval: str) -> Process:
    """Returns once it answers queries. Its first scrape comes some seconds later."""
    config = workspace.write(
        "prometheus.yml", json.dumps({"global": {"scrape_interval": interval}, "scrape_configs": jobs})
    )
    flags = [
        f"--config.file={config}",
        f"--web.listen-address={LOOPBACK}:{port}",
        f"--storage.tsdb.path={workspace.directory / 'series'}",
        "--storage.tsdb.retention.time=6h",  # The directory may be in memory.
    ]

    def is_ready() -> bool:
        with suppress(urllib3.exceptions.HTTPError):
            return urllib3.request("GET", f"http://{LOOPBACK}:{port}/-/ready", retries=False, timeout=5).status == 200
        return False

    process = workspace.spawn("prometheus", [program(), *flags])
    process.wait_until(is_ready)
    return process
