from dataclasses import dataclass, field
from typing import Literal

from gpuledger.model.pods.attribution import Conventions
from gpuledger.model.values import Json
from gpuledger.prometheus.access import Access


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The flags of `gpuledger run`, checked. Durations are seconds."""

    database_url: str | None = field(repr=False)
    cluster_name: str | None
    record_only: bool
    admission: Literal["webhook", "policy"]
    failure_policy: Literal["Fail", "Ignore"]
    claims_failure_policy: Literal["Fail", "Ignore"]
    gate_namespaces: tuple[str, ...]
    tolerations: tuple[Json, ...]
    gpu_resources: tuple[str, ...]
    keep_annotations: tuple[str, ...]
    conventions: Conventions
    reserve_after: float
    placement: Literal["pack", "off"]
    keep_gated_reason: bool
    webhook_url: str | None
    webhook_address: tuple[str, int] | None
    metrics_address: tuple[str, int] | None
    certificate_lifetime: float
    ledger_buffer: int
    retention: float | None
    prometheus: Access | None
    eviction: Literal["on", "dry-run"]
    evictions_per_minute: int

    @property
    def wants_policy(self) -> bool:
        """A policy holds pods through an outage, which is just what failing open is chosen to avoid."""
        return self.admission == "policy" and self.failure_policy == "Fail" and not self.record_only
