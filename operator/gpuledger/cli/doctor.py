"""`gpuledger doctor`."""

import asyncio
from typing import Annotated

import typer

from gpuledger.cli.common import prometheus
from gpuledger.cli.common.options import DatabaseUrl, GpuResourceNames, listed
from gpuledger.cli.common.output import Output, print_data, say
from gpuledger.doctor import checks
from gpuledger.doctor.findings import Finding
from gpuledger.model.operator_settings import Overrides

_INDENT = 26


def doctor(
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", help="Where to try a GPU pod. Default: your context's.")
    ] = None,
    output: Output = "table",
    gpu_resources: GpuResourceNames = None,
    database_url: DatabaseUrl = None,
    prometheus_url: prometheus.Url = None,
    prometheus_matchers: prometheus.Matchers = None,
    prometheus_token_file: prometheus.TokenFile = None,
    prometheus_headers: prometheus.Headers = None,
    prometheus_ca_file: prometheus.CaFile = None,
) -> None:
    """Check an install, and say what to do about each finding. It changes nothing, and exits with 1 on a problem.

    Examples:
      gpuledger doctor -n team-a
      gpuledger doctor --prometheus-url http://localhost:9090 -o json
    """
    access = prometheus.access_of(
        prometheus_url, prometheus_matchers, prometheus_token_file, prometheus_headers, prometheus_ca_file
    )
    findings: list[Finding] = []

    def add(finding: Finding) -> None:
        findings.append(finding)
        if output == "table":
            _print(finding)

    async def check_cluster() -> None:
        async for finding in checks.of_cluster(namespace, Overrides(listed(gpu_resources))):
            add(finding)

    asyncio.run(check_cluster())
    for finding in (*checks.of_database(database_url), *checks.of_prometheus(access)):
        add(finding)
    print_data(output, Finding._fields, findings)
    if any(finding.level == "problem" for finding in findings):
        raise typer.Exit(1)


def _print(finding: Finding) -> None:
    say(f"{finding.level:<8} {finding.check}".ljust(_INDENT) + finding.message, indent=_INDENT)
    if finding.advice:
        say(" " * _INDENT + finding.advice, indent=_INDENT)
