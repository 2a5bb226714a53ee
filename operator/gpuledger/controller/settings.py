from dataclasses import dataclass, field
from typing import Literal

from gpuledger.model.operator_settings import OperatorSettings
from gpuledger.prometheus.access import Access


@dataclass(frozen=True, kw_only=True)
class Settings(OperatorSettings):
    """The flags of `gpuledger run`, checked, with those that are not published. Durations are seconds."""

    database_url: str | None = field(repr=False)
    cluster_name: str | None
    admission: Literal["webhook", "policy"]
    failure_policy: Literal["Fail", "Ignore"]
    claims_failure_policy: Literal["Fail", "Ignore"]
    gate_namespaces: tuple[str, ...]
    keep_annotations: tuple[str, ...]
    placement: Literal["pack", "off"]
    keep_gated_reason: bool
    webhook_url: str | None
    webhook_address: tuple[str, int] | None
    metrics_address: tuple[str, int] | None
    certificate_lifetime: float
    ledger_buffer: int
    retention: float | None
    prometheus: Access | None
    evictions_per_minute: int

    @property
    def wants_policy(self) -> bool:
        """A policy holds pods through an outage, which is just what failing open is chosen to avoid."""
        return self.admission == "policy" and self.failure_policy == "Fail" and not self.record_only
