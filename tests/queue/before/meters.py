"""Use over time: a mean that forgets, and a sum that begins anew each period."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from gpuledger.model.quotas import Budget

_DAY = 86_400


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
        began_at, _ = period_around(now, self.budget)
        earlier = self.gpu_hours if self.at >= began_at else 0
        return earlier + self.level * max(now - max(self.at, began_at), 0) / 3600

    def move(self, level: int, now: float) -> None:
        self.gpu_hours, self.at, self.level = self.value(now), now, level

    def is_spent(self, now: float) -> bool:
        return round(self.value(now), 9) >= self.budget.gpu_hours

    def next_change(self, now: float) -> float:
        """When `is_spent` may next differ, if the level stays."""
        _, ends_at = period_around(now, self.budget)
        if self.is_spent(now) or not self.level:
            return ends_at
        return min(ends_at, now + (self.budget.gpu_hours - self.value(now)) * 3600 / self.level)


def period_around(now: float, budget: Budget) -> tuple[float, float]:
    """In UTC. A week begins on Monday."""
    return _period_of_day(int(now // _DAY), budget.per)


@lru_cache(maxsize=8)
def _period_of_day(day: int, per: str) -> tuple[float, float]:
    today = datetime.fromtimestamp(day * _DAY, UTC)
    if per == "week":
        began = today - timedelta(days=today.weekday())
        return began.timestamp(), (began + timedelta(weeks=1)).timestamp()
    began = today.replace(day=1)
    return began.timestamp(), (began + timedelta(days=32)).replace(day=1).timestamp()
