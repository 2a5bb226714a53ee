"""`gpuledger ui`."""

import asyncio
import re
from typing import Annotated

import typer

from gpuledger.cli.common import prometheus
from gpuledger.cli.common.cluster import overrides_of
from gpuledger.cli.common.options import (
    DatabaseUrl,
    GpuDeviceClasses,
    GpuResourceNames,
    ReserveAfterOverride,
    listed,
)
from gpuledger.errors import UserError
from gpuledger.formats.periods import duration
from gpuledger.web.server import run_site


def ui(
    port: Annotated[int, typer.Option(envvar="GPULEDGER_UI_PORT", min=0, max=65535, help="0 takes a free one.")] = 8000,
    listen_address: Annotated[
        str, typer.Option(envvar="GPULEDGER_UI_LISTEN_ADDRESS", help="The site has no login. Think before opening it.")
    ] = "127.0.0.1",
    allowed_hosts: Annotated[
        list[str] | None,
        typer.Option(envvar="GPULEDGER_UI_ALLOWED_HOSTS", metavar="NAMES", help="Host names that a proxy passes on."),
    ] = None,
    refresh: Annotated[
        str, typer.Option(envvar="GPULEDGER_UI_REFRESH", metavar="DURATION", help="How often the live page is renewed.")
    ] = "5s",
    banner: Annotated[
        str | None, typer.Option(envvar="GPULEDGER_UI_BANNER", metavar="TEXT", help="A line to show on every page.")
    ] = None,
    database_url: DatabaseUrl = None,
    prometheus_url: prometheus.Url = None,
    prometheus_matchers: prometheus.Matchers = None,
    prometheus_token_file: prometheus.TokenFile = None,
    prometheus_headers: prometheus.Headers = None,
    prometheus_ca_file: prometheus.CaFile = None,
    reserve_after: ReserveAfterOverride = None,
    gpu_resources: GpuResourceNames = None,
    gpu_device_classes: GpuDeviceClasses = None,
) -> None:
    """Serve a read-only web site with the quotas, the queue, runs and usage. It needs a cluster, a database or both.

    Examples:
      gpuledger ui --port 8000
      gpuledger ui --prometheus-url http://localhost:9090
    """
    hosts = tuple(host.lower() for host in listed(allowed_hosts))
    if odd := [host for host in hosts if not re.fullmatch(r"[\w.-]+", host)]:
        raise UserError(f"--allowed-hosts has {odd[0]!r}. It takes names alone, such as gpus.example.com.")
    if not 1 <= (seconds := duration(refresh, "--refresh")) <= 3600:
        raise UserError("--refresh must be from 1s to 1h.")

    access = prometheus.access_of(
        prometheus_url, prometheus_matchers, prometheus_token_file, prometheus_headers, prometheus_ca_file
    )
    flags = overrides_of(reserve_after, gpu_resources, gpu_device_classes)
    asyncio.run(run_site((listen_address, port), frozenset(hosts), database_url, access, flags, seconds, banner))
