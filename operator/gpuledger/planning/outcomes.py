"""The outcome of a workload under some quotas, or as it really was, and two of those side by side."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from gpuledger.errors import UserError
from gpuledger.formats.wording import counted, span
from gpuledger.model.quotas.quota import Match
from gpuledger.planning.caveats import notes_on
from gpuledger.planning.figures import Figures, Grouping, Line, Use, figures_of, use_of, worse_off
from gpuledger.planning.replay import Policy, Progress, Run, replay
from gpuledger.planning.workload import Attempt, Workload

FIELDS = Line._fields[1:]


class Outcome(NamedTuple):
    title: str
    """As in "under quotas.yaml"."""
    workload: Workload
    attempts: list[Attempt]
    figures: Figures
    use: Use
    notes: list[str]

    @property
    def busy(self) -> str:
        mean, peak, present, percent = self.use
        if percent is None:
            return f"tasks hold {mean:,.1f} GPUs on average, and {peak:,} at most"
        return f"the GPUs are {percent:.0f}% busy: tasks hold {mean:,.1f} of {round(present, 1):,.10g} on average"


def simulated(
    title: str, workload: Workload, policy: Policy, by: Grouping = "project", progress: Progress | None = None
) -> Outcome:
    workload = _with_a_size(workload, policy)
    return outcome_of(title, workload, policy, replay(workload, policy, progress), by)


def outcome_of(title: str, workload: Workload, policy: Policy, run: Run, by: Grouping = "project") -> Outcome:
    sized = workload.on(workload.gpus) if workload.gpus else workload
    figures, use = figures_of(run.attempts, by), use_of(run.attempts, sized)
    return Outcome(title, sized, run.attempts, figures, use, notes_on(workload, policy, run))


def actual(workload: Workload, by: Grouping = "project") -> Outcome | None:
    if not (attempts := workload.actual):
        return None
    return Outcome("as it really was", workload, attempts, figures_of(attempts, by), use_of(attempts, workload), [])


def _with_a_size(workload: Workload, policy: Policy) -> Workload:
    """Where nothing else tells, the cluster is as large as a quota on every pod ever lets it be."""
    if workload.gpus:
        return workload
    if policy.has_percentages:
        raise UserError("A quota has a percentage, and the cluster's size is not known. Pass --gpus N.")
    limits = [
        max(limit.amount for limit in (quota.limit, *(each.limit for each in quota.overrides)) if limit)
        for quota in policy.quotas
        if quota.enforced and quota.match == Match()
    ]
    gpus = min(limits, default=0)
    return workload.on(gpus) if gpus else workload


class Comparison(NamedTuple):
    after: Outcome
    before: Outcome | None
    by: Grouping = "project"

    def pairs(self) -> list[tuple[Line, Line | None]]:
        """Each line with the same one before. The total comes last."""
        new, old = self.after.figures, self.before.figures if self.before else None
        return [*((line, old and old.lines[name]) for name, line in new.lines.items()), (new.total, old and old.total)]

    def rows(self) -> list[dict[str, Any]]:
        """For JSON and CSV."""
        return [
            {"kind": "total" if new is self.after.figures.total else self.by, self.by: new.name}
            | dict(zip(FIELDS, new[1:], strict=True))
            | ({f"before_{name}": getattr(old, name) for name in FIELDS[1:]} if old else {})
            for new, old in self.pairs()
        ]

    def name_of(self, line: Line) -> str:
        return "TOTAL" if line is self.after.figures.total else line.name or "(unknown)"

    def verdicts(self) -> Iterator[str]:
        """Who would be worse off."""
        if not self.before:
            return
        worse = list(worse_off(self.before.figures, self.after.figures))
        if not worse:
            yield f"No {self.by} would be worse off."
        for old, new in worse:
            yield f"{self.name_of(new)} would be worse off: {_loss(old, new)}."


def _loss(old: Line, new: Line) -> str:
    losses = [
        f"its {name} wait goes from {span(before)} to {span(after)}"
        for name, before, after in (
            ("mean", old.mean_wait_seconds, new.mean_wait_seconds),
            ("p95", old.p95_wait_seconds, new.p95_wait_seconds),
        )
        if before is not None and after is not None and after >= before + 1
    ]
    if (more := new.never_started - old.never_started) > 0:
        losses.append(f"{counted(more, 'more task')} would never start")
    return ", and ".join(losses)
