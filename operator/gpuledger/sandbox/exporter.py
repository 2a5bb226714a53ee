"""Stands in for dcgm-exporter and for cAdvisor. An annotation says how busy a pod is."""

import math
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Metric, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from gpuledger.kube.api import PODS
from gpuledger.model.pods.pod import Pod, PodReader
from gpuledger.sandbox.client import Client
from gpuledger.sandbox.kubelet import scripted_number
from gpuledger.sandbox.processes import LOOPBACK

GPU_PERCENT = "sandbox.gpuledger.io/gpu-percent"
DEFAULT_GPU_PERCENT = 80


class _Load(NamedTuple):
    pod: Pod
    busy: float
    """From 0 to 1."""

    @property
    def labels(self) -> list[str]:
        return [self.pod.namespace, self.pod.name, "main"]


class _PodCollector(Collector):
    def __init__(self, api: Client) -> None:
        self._api = api

    def loads(self) -> Iterator[_Load]:
        reader = PodReader()
        for body in self._api.list(PODS, fieldSelector="status.phase=Running"):
            if pod := reader.read(body):
                percent = scripted_number(body, GPU_PERCENT)
                yield _Load(pod, min(DEFAULT_GPU_PERCENT if percent is None else percent, 100) / 100)


class Dcgm(_PodCollector):
    def collect(self) -> list[Metric]:
        labels = ["namespace", "pod", "container", "gpu", "UUID", "Hostname"]
        busy = GaugeMetricFamily("DCGM_FI_DEV_GPU_UTIL", "Simulated busy time, in percent.", labels=labels)
        memory = GaugeMetricFamily("DCGM_FI_DEV_FB_USED", "Simulated memory in use, in MiB.", labels=labels)
        for load in self.loads():
            for card in range(load.pod.gpus):
                values = [*load.labels, str(card), f"GPU-{load.pod.uid}-{card}", load.pod.node_name or ""]
                wobble = 1 + 0.06 * math.sin(time.time() / 7 + zlib.crc32(values[4].encode()))
                busy.add_metric(values, min(round(100 * load.busy * wobble), 100))
                memory.add_metric(values, round(1000 + 14000 * load.busy))
        return [busy, memory]


class Cadvisor(_PodCollector):
    def collect(self) -> list[Metric]:
        labels = ["namespace", "pod", "container"]
        cpu = CounterMetricFamily("container_cpu_usage_seconds", "Simulated CPU time.", labels=labels)
        rss = GaugeMetricFamily("container_memory_rss", "Simulated resident memory, in bytes.", labels=labels)
        for load in self.loads():
            age = max(time.time() - (load.pod.life.started_at or math.inf), 0)
            # cAdvisor repeats a pod's total under an empty container name.
            for values in (load.labels, [*load.labels[:2], ""]):
                cpu.add_metric(values, age * (load.pod.cpu_cores or 1) * (0.15 + 0.7 * load.busy))
                rss.add_metric(values, round((load.pod.memory_bytes or 2**30) * (0.2 + 0.5 * load.busy)))
        return [cpu, rss]


@contextmanager
def exporting(collector: Collector) -> Iterator[str]:
    """Yields the URL of its metrics."""
    registry = CollectorRegistry()
    registry.register(collector)
    server, _ = start_http_server(0, LOOPBACK, registry)
    with server:
        try:
            yield f"http://{LOOPBACK}:{server.server_port}/metrics"
        finally:
            server.shutdown()
