"""Engines' clocks that keep running while a pod is held. A pod's own `activeDeadlineSeconds` is not one of them."""

from datetime import UTC, datetime
from typing import Literal, NamedTuple

from gpuledger.model.values import LATEST


class Timeout(NamedTuple):
    setting: str
    effect: str
    basis: Literal["set", "default", "if-set"]
    """Read from the cluster; the engine's default, as the pod does not show the value; or off by default."""
    expires_at: datetime | None = None


class Clock(NamedTuple):
    """What an engine's file knows of one time-out."""

    setting: str
    effect: str
    default_seconds: float | None = None
    deadline: float | None = None
    """When it runs out, where the cluster shows that."""

    def timeout(self, created_at: float) -> Timeout:
        if self.deadline:
            return Timeout(self.setting, self.effect, "set", datetime.fromtimestamp(min(self.deadline, LATEST), UTC))
        if self.default_seconds is None:
            return Timeout(self.setting, self.effect, "if-set")
        expires_at = datetime.fromtimestamp(created_at + self.default_seconds, UTC)
        return Timeout(self.setting, self.effect, "default", expires_at)
