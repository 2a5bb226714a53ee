"""How much of a quota's budget is spent."""

from datetime import datetime
from typing import NamedTuple

from gpuledger.formats.wording import span
from gpuledger.ledger.encoding import moment
from gpuledger.queue import Queue


class BudgetUse(NamedTuple):
    quota: str
    gpu_hours: float
    used_gpu_hours: float
    per: str
    holds: bool
    """Whether new pods wait once it is spent."""
    spent: bool
    renews_at: datetime
    message: str

    @property
    def figures(self) -> tuple[str, str]:
        """What is used and what is allowed."""
        return _figures(self.used_gpu_hours, self.gpu_hours)


def budget_of(state: Queue, quota: str) -> BudgetUse | None:
    if not (budget := state.quotas[quota].budget):
        return None
    used, (_, renews_at) = state.budget_used(quota), budget.period_around(state.now)
    spent = budget.is_spent_by(used)
    holds = budget.holds and state.quotas[quota].enforced
    then = "" if holds and spent else " Once it is spent, new pods wait." if holds else " It only warns."
    message = (
        f'GpuQuota "{quota}" has used {" of ".join(_figures(used, budget.gpu_hours))} GPU-hours this {budget.per}. '
        f"The budget renews in {span(renews_at - state.now)}.{then}"
    )
    return BudgetUse(quota, budget.gpu_hours, used, budget.per, holds, spent, moment(renews_at), message)


def _figures(used: float, allowed: float) -> tuple[str, str]:
    """Rounded down, so that a budget with something left never reads as spent."""
    return f"{round(used * 10, 6) // 1 / 10:,.10g}", f"{allowed:,.10g}"
