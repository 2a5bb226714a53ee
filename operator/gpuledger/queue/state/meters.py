"""Use over time: a mean that forgets, and a sum that begins anew each period."""

import math
from dataclasses import dataclass

from gpuledger.model.quotas.quota import Budget


@dataclass(slots=True)
class RecentMean:
    half_life: float
    at: float
    mean: float = 0
    level: int = 0
    """GPUs since `at`."""

    def value(self, now: float) -> float:
        fading = math.exp2((self.at - now) / self.half_life) if now > self.at else 1.0
        return self.level + (self.mean - self.level) * fading

    def move(self, level: int, now: float) -> None:
        self.mean, self.at, self.level = self.value(now), now if now > self.at else self.at, level


@dataclass(slots=True)
class Spending:
    budget: Budget
    at: float
    gpu_hours: float = 0
    level: int = 0
    """GPUs since `at`."""

    def value(self, now: float) -> float:
        began_at, _ = self.budget.period_around(now)
        earlier = self.gpu_hours if self.at >= began_at else 0
        return earlier + self.level * max(now - max(self.at, began_at), 0) / 3600

    def move(self, level: int, now: float) -> None:
        self.gpu_hours, self.at, self.level = self.value(now), now, level

    def is_spent(self, now: float) -> bool:
        return self.budget.is_spent_by(self.value(now))

    def next_change(self, now: float) -> float:
        """When `is_spent` may next differ, if the level stays."""
        _, ends_at = self.budget.period_around(now)
        if self.is_spent(now) or not self.level:
            return ends_at
        return min(ends_at, now + (self.budget.gpu_hours - self.value(now)) * 3600 / self.level)
