"""`gpuledger run`: reads and checks the operator's settings."""

import ctypes
import gc
import logging
import platform
import re
import sys
import warnings
from typing import Annotated, Literal
from urllib.parse import urlsplit

from gpuledger.cli.common import prometheus
from gpuledger.cli.common.options import DatabaseUrl, GpuDeviceClasses, GpuResourceNames, listed, setting
from gpuledger.controller.admission.mutation import toleration_of
from gpuledger.controller.settings import Settings
from gpuledger.errors import UserError
from gpuledger.formats.periods import duration
from gpuledger.model.pods.attribution import Conventions, sources_in

MIN_CERTIFICATE_SECONDS = 20
_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8


def run(
    database_url: DatabaseUrl = None,
    cluster_name: Annotated[
        str | None, setting("CLUSTER_NAME", "The `cluster` of each row. Default: the UID of kube-system.")
    ] = None,
    record_only: Annotated[bool, setting("RECORD_ONLY", "Keep the ledger and quota status, and hold no pod.")] = False,
    gate_namespaces: Annotated[
        list[str] | None, setting("GATE_NAMESPACES", "Gate only in these namespaces.", metavar="NAMES")
    ] = None,
    admission: Annotated[
        Literal["webhook", "policy"],
        setting(
            "ADMISSION", "What adds the gate: an admission policy where the cluster has them, or only our webhook."
        ),
    ] = "policy",
    failure_policy: Annotated[
        Literal["Fail", "Ignore"], setting("FAILURE_POLICY", "For a new GPU pod while no replica answers.")
    ] = "Fail",
    claims_failure_policy: Annotated[
        Literal["Fail", "Ignore"] | None,
        setting("CLAIMS_FAILURE_POLICY", "For one that has only resource claims. Default: as --failure-policy."),
    ] = None,
    reserve_after: Annotated[
        str,
        setting(
            "RESERVE_AFTER",
            "How long smaller pods may pass a large one before freed GPUs are kept for it.",
            metavar="DURATION",
        ),
    ] = "5m",
    keep_gated_reason: Annotated[
        bool, setting("KEEP_GATED_REASON", "Show held pods as SchedulingGated, which proactive scale-up skips.")
    ] = False,
    tolerations: Annotated[
        list[str] | None, setting("TOLERATIONS", "More taints for GPU pods to tolerate, as sku=gpu.", metavar="TAINTS")
    ] = None,
    gpu_resources: GpuResourceNames = None,
    gpu_device_classes: GpuDeviceClasses = None,
    keep_annotations: Annotated[
        list[str] | None, setting("KEEP_ANNOTATIONS", "More pod annotations to record.", metavar="KEYS")
    ] = None,
    user_from: Annotated[
        list[str] | None, setting("USER_FROM", "Your own label:KEY or annotation:KEY for users.", metavar="SOURCES")
    ] = None,
    project_from: Annotated[
        list[str] | None, setting("PROJECT_FROM", "The same for projects.", metavar="SOURCES")
    ] = None,
    retention: Annotated[
        str | None, setting("RETENTION", "Delete rows this long after they end, as 400d.", metavar="DURATION")
    ] = None,
    ledger_buffer: Annotated[
        int, setting("LEDGER_BUFFER", "Rows kept in memory while Postgres is down.", min=1)
    ] = 200_000,
    prometheus_url: prometheus.Url = None,
    prometheus_matchers: prometheus.Matchers = None,
    prometheus_token_file: prometheus.TokenFile = None,
    prometheus_headers: prometheus.Headers = None,
    prometheus_ca_file: prometheus.CaFile = None,
    placement: Annotated[
        Literal["pack", "off"],
        setting("PLACEMENT", "With off, name no node to the scheduler, which then spreads pods."),
    ] = "pack",
    eviction: Annotated[
        Literal["on", "dry-run"], setting("EVICTION", "With dry-run, report what would be evicted and evict nothing.")
    ] = "on",
    evictions_per_minute: Annotated[
        int, setting("EVICTIONS_PER_MINUTE", "The most pods to evict in a minute, in the whole cluster.", min=1)
    ] = 60,
    webhook_url: Annotated[
        str | None, setting("WEBHOOK_URL", "Out of cluster: listen here, and send admission here.", metavar="URL")
    ] = None,
    webhook_port: Annotated[
        int | None, setting("WEBHOOK_PORT", "The webhook's port in a cluster. Default: 9443.", min=1, max=65535)
    ] = None,
    metrics_port: Annotated[
        int | None, setting("METRICS_PORT", "Serve /metrics, /healthz and /readyz here.", min=1, max=65535)
    ] = None,
    listen_address: Annotated[str, setting("LISTEN_ADDRESS", "The address of both ports.")] = "127.0.0.1",
    certificate_lifetime: Annotated[
        str, setting("CERTIFICATE_LIFETIME", "Of each webhook certificate.", metavar="DURATION")
    ] = "365d",
    log_format: Annotated[Literal["plain", "json"], setting("LOG_FORMAT", "How log lines are written.")] = "plain",
) -> None:
    """Run the operator. It uses the in-cluster account, else KUBECONFIG. Lists are separated by commas."""
    if not record_only:  # With a policy too: the webhook gates whatever the policy has not.
        webhook_port = webhook_port or 9443
    in_cluster_address = (listen_address, webhook_port) if webhook_port else None
    settings = Settings(
        database_url=database_url,
        cluster_name=cluster_name,
        record_only=record_only,
        admission=admission,
        failure_policy=failure_policy,
        claims_failure_policy=claims_failure_policy or failure_policy,
        gate_namespaces=_names(gate_namespaces, "--gate-namespaces", r"[a-z0-9-]{1,63}", "team-a"),
        tolerations=tuple(map(toleration_of, listed(tolerations))),
        gpu_resources=_names(gpu_resources, "--gpu-resources", r"[a-z0-9.-]+/[\w.-]+", "gpu.intel.com/i915"),
        keep_annotations=_names(keep_annotations, "--keep-annotations", r"[\w./-]+", "example.com/cost-center"),
        conventions=Conventions(
            sources_in(listed(user_from), "--user-from"),
            sources_in(listed(project_from), "--project-from"),
            _names(gpu_device_classes, "--gpu-device-classes", r"[a-z0-9.-]{1,253}", "gpu.intel.com"),
        ),
        reserve_after=duration(reserve_after, "--reserve-after"),
        keep_gated_reason=keep_gated_reason,
        webhook_url=webhook_url and webhook_url.rstrip("/"),
        webhook_address=_address_in(webhook_url) if webhook_url else in_cluster_address,
        metrics_address=(listen_address, metrics_port) if metrics_port else None,
        certificate_lifetime=duration(certificate_lifetime, "--certificate-lifetime"),
        ledger_buffer=ledger_buffer,
        retention=duration(retention, "--retention") if retention else None,
        prometheus=prometheus.access_of(
            prometheus_url, prometheus_matchers, prometheus_token_file, prometheus_headers, prometheus_ca_file
        ),
        placement=placement,
        eviction=eviction,
        evictions_per_minute=evictions_per_minute,
    )
    if not MIN_CERTIFICATE_SECONDS <= settings.certificate_lifetime <= duration("3650d", ""):
        raise UserError(f"--certificate-lifetime must be from {MIN_CERTIFICATE_SECONDS}s to 3650d.")

    _leave_out_unused_libraries()
    import uvloop

    from gpuledger.controller.operator import run_operator

    _configure_logs(log_format)
    _configure_memory()
    # The loop and the webhooks' thread wait this long for a busy thread, at each of a request's many reads and writes.
    sys.setswitchinterval(0.001)
    uvloop.run(run_operator(settings))


def _names(values: list[str] | None, flag: str, pattern: str, example: str) -> tuple[str, ...]:
    names = listed(values)
    if odd := [name for name in names if not re.fullmatch(pattern, name, re.ASCII)]:
        raise UserError(f"{flag} has {odd[0]!r}. It takes whole names, such as {example}.")
    return names


def _address_in(url: str) -> tuple[str, int]:
    try:
        parts = urlsplit(url)
        if parts.scheme == "https" and parts.hostname and not parts.path.strip("/"):
            return parts.hostname, parts.port or 443
    except ValueError:
        pass
    raise UserError(f"--webhook-url is {url!r}. Write it as https://127.0.0.1:9443, with no path.")


def _leave_out_unused_libraries() -> None:
    """They take 7 MiB, for Alembic to colour tracebacks and for `requests` to guess an OIDC answer's encoding."""
    for optional in ("mako.ext.pygmentplugin", "charset_normalizer"):
        sys.modules.setdefault(optional, None)  # type: ignore[arg-type]
    warnings.filterwarnings("ignore", "Unable to find acceptable character detection")


def _configure_memory() -> None:
    gc.freeze()  # A full collection holds up the loop, and most of what it would walk is the libraries' own.
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        # Each TLS connection has a buffer of 256 KiB. Mapped apart, its unused pages take no memory.
        mallopt(_M_MMAP_THRESHOLD, 128 * 1024)
        mallopt(_M_ARENA_MAX, 1)  # Or each thread keeps what it has freed to itself.


def _configure_logs(log_format: str) -> None:
    import kopf

    kopf.configure(log_format=kopf.LogFormat.JSON if log_format == "json" else kopf.LogFormat.FULL)
    # kopf prints a traceback for each retry during an outage, of which the operator already says one line.
    for library, level in (("kopf", logging.CRITICAL), ("kopf.objects", logging.WARNING), ("alembic", logging.WARNING)):
        logging.getLogger(library).setLevel(level)
