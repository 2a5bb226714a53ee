"""The operator's flags that change an answer. The leader writes them on its Lease, for the commands and the site."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import orjson

from gpuledger.model import names
from gpuledger.model.gpus.resources import GpuResources
from gpuledger.model.pods.attribution import NO_CONVENTIONS, Conventions, read_conventions
from gpuledger.model.pods.pod import PodReader
from gpuledger.model.values import Json

DEFAULT_RESERVE_AFTER = 300.0


class Overrides(NamedTuple):
    """A command's own flags."""

    gpu_resources: tuple[str, ...] = ()
    gpu_device_classes: tuple[str, ...] = ()
    reserve_after: float | None = None


NO_OVERRIDES = Overrides()


@dataclass(frozen=True, kw_only=True)
class OperatorSettings:
    """Every user of the cluster may read these, so none may be a secret."""

    gpu_resources: tuple[str, ...] = ()
    conventions: Conventions = NO_CONVENTIONS
    reserve_after: float = DEFAULT_RESERVE_AFTER
    record_only: bool = False
    tolerations: tuple[Json, ...] = ()
    eviction: str = "on"

    @property
    def resources(self) -> GpuResources:
        return GpuResources(self.gpu_resources)

    def reader(self) -> PodReader:
        return PodReader(self.resources, conventions=self.conventions)

    def overridden(self, flags: Overrides) -> "OperatorSettings":
        classes = (*self.conventions.gpu_device_classes, *flags.gpu_device_classes)
        return replace(
            self,
            gpu_resources=(*self.gpu_resources, *flags.gpu_resources),
            conventions=self.conventions._replace(gpu_device_classes=classes),
            reserve_after=self.reserve_after if flags.reserve_after is None else flags.reserve_after,
        )

    def to_annotations(self) -> dict[str, str]:
        fields = self.conventions.to_status() | {
            "gpuResources": self.gpu_resources,
            "reserveAfterSeconds": self.reserve_after,
            "recordOnly": self.record_only,
            "tolerations": self.tolerations,
            "eviction": self.eviction,
        }
        return {names.SETTINGS: orjson.dumps(fields).decode()}


def settings_on(lease: Json) -> OperatorSettings:
    """The defaults, until a leader has written its own."""
    try:
        fields = orjson.loads(lease["metadata"]["annotations"][names.SETTINGS])
        return OperatorSettings(
            gpu_resources=tuple(fields["gpuResources"]),
            conventions=read_conventions(fields),
            reserve_after=float(fields["reserveAfterSeconds"]),
            record_only=bool(fields["recordOnly"]),
            tolerations=tuple(fields["tolerations"]),
            eviction=str(fields["eviction"]),
        )
    except (KeyError, TypeError, ValueError, AttributeError):
        return OperatorSettings()
