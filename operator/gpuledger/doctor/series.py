"""Whether Prometheus has the series that gpuledger reads, and those that it exports."""

from gpuledger.doctor.findings import Verdict
from gpuledger.prometheus.client import Prometheus
from gpuledger.prometheus.series import CONTAINER_METRICS, PERCENT_METRICS, SPELLINGS


def gpu_use(prometheus: Prometheus, now: float) -> Verdict:
    if not any(_has(prometheus, now, name) for name in PERCENT_METRICS):
        advice = "Have it scrape dcgm-exporter, and check --prometheus-matcher."
        return Verdict("problem", f"Prometheus at {prometheus} has no series of GPU use.", advice)
    if not any(_has(prometheus, now, name, f'{pod}!=""') for name in PERCENT_METRICS for _, pod in SPELLINGS):
        advice = "If a GPU pod runs, set DCGM_EXPORTER_KUBERNETES=true on dcgm-exporter."
        return Verdict("warning", "No series of GPU use names a pod.", advice)
    return Verdict("ok", f"Prometheus at {prometheus} has GPU use, by pod.")


def container_use(prometheus: Prometheus, now: float) -> Verdict:
    if lacking := [name for name in CONTAINER_METRICS if not _has(prometheus, now, name)]:
        advice = "Have it scrape the kubelets' /metrics/cadvisor, or `gpuledger waste` sees only GPUs."
        return Verdict("warning", f"Prometheus lacks {' and '.join(lacking)}.", advice)
    return Verdict("ok", "Prometheus has the containers' CPU and memory.")


def own_metrics(prometheus: Prometheus, now: float) -> Verdict:
    if not _has(prometheus, now, "gpuledger_leader"):
        advice = "Set the chart's serviceMonitor.enabled, or scrape each replica's port `metrics`."
        return Verdict(
            "warning", "Prometheus does not scrape the operator, so alerts and dashboards are blind.", advice
        )
    if prometheus.query(f"max({prometheus.selector('gpuledger_scraper_authorized')}) == 0", now):
        advice = "Have it send the token of an account that is bound to the ClusterRole gpuledger-metrics-reader."
        return Verdict("warning", "Prometheus is not given the tasks' series, so two dashboards are empty.", advice)
    return Verdict("ok", "Prometheus scrapes the operator.")


def _has(prometheus: Prometheus, now: float, metric: str, *matchers: str) -> bool:
    return bool(prometheus.query(f"count({prometheus.selector(metric, *matchers)})", now))
