"""The outcome of a workload under some quotas, or as it really was, and two of those side by side."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from gpuledger.errors import UserError
from gpuledger.formats.wording import amount, counted, span
from gpuledger.model.quotas.quota import Match
from gpuledger.planning.caveats import notes_on
from gpuledger.planning.figures import Figures, Grouping, Line, Loss, Use, figures_of, losses, owner_in, use_of
from gpuledger.planning.fleet import ONE_LARGE_NODE, as_autoscaled
from gpuledger.planning.pools import pools_of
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
    def subject(self) -> str:
        """The title, to begin a sentence with."""
        return self.title[0].upper() + self.title[1:]

    @property
    def nodes(self) -> str:
        """As in "on 210 nodes"."""
        names = {stay.node for stay in self.workload.nodes} - {ONE_LARGE_NODE}
        return f"on {counted(len(names), 'node')}" if names else "on one large node"

    @property
    def busy(self) -> str:
        mean, peak, present, percent = self.use
        if percent is None:
            return f"tasks hold {mean:,.1f} GPUs on average, and {peak:,} at most"
        return f"the GPUs are {percent:.0f}% busy: tasks hold {mean:,.1f} of {_rounded(present)} on average"


def simulated(
    title: str, workload: Workload, policy: Policy, by: Grouping = "project", progress: Progress | None = None
) -> Outcome:
    workload = _with_a_size(workload, policy)
    return outcome_of(title, workload, policy, replay(workload, policy, progress), by)


def outcome_of(title: str, workload: Workload, policy: Policy, run: Run, by: Grouping = "project") -> Outcome:
    if by == "pool" and workload.pools is None:
        workload = workload._replace(pools=pools_of(run.attempts, policy.every_quota))
    notes, workload = notes_on(workload, policy, run), workload._replace(nodes=run.nodes)
    figures, use = figures_of(run.attempts, owner_in(workload, by)), use_of(run.attempts, workload)
    return Outcome(title, workload, run.attempts, figures, use, notes)


def actual(workload: Workload, by: Grouping = "project") -> Outcome | None:
    if not (attempts := workload.actual):
        return None
    workload = workload._replace(nodes=workload.recorded_nodes or workload.nodes)
    figures = figures_of(attempts, owner_in(workload, by))
    return Outcome("as it really was", workload, attempts, figures, use_of(attempts, workload), [])


def _with_a_size(workload: Workload, policy: Policy) -> Workload:
    """Where nothing else tells, the cluster is as large as a quota on every pod ever lets it be."""
    if workload.nodes:  # A percentage means little unless it follows the nodes that there were.
        return workload if policy.has_percentages else workload._replace(nodes=as_autoscaled(workload.nodes))
    if policy.has_percentages:
        raise UserError("A quota has a percentage, and the cluster's size is not known. Pass --gpus N, or --nodes.")
    limits = [
        max(limit.amount for limit in (quota.limit, *(each.limit for each in quota.overrides)) if limit)
        for quota in policy.quotas
        if quota.enforced and not quota.pool and quota.match == Match()
    ]
    gpus = min(limits, default=0)
    return workload.on(gpus) if gpus else workload


@dataclass
class Comparison:
    after: Outcome
    before: Outcome | None
    by: Grouping = "project"

    @property
    def other_capacity(self) -> str | None:
        """To be said before any figure."""
        after, before, sentences = self.after, self.before, []
        if any(stay.on_demand for stay in after.workload.nodes):
            sentences.append(
                "The cluster was autoscaled. In the replay such nodes come at once when needed, up to the most that "
                "there were, so its waits are a lower estimate."
            )
        old, new = before.use.mean_present if before else 0, after.use.mean_present
        if before and old and not math.isclose(old, new, rel_tol=0.02):
            sentences.append(
                f"The two sides differ in capacity: {_rounded(new)} GPUs on average {after.title}, "
                f"and {_rounded(old)} {before.title}."
            )
        return " ".join(sentences) or None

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
            | ({"person": self.after.workload.names.get(new.name or "")} if self.by == "user" else {})
            for new, old in self.pairs()
        ]

    def name_of(self, line: Line) -> str:
        if line is self.after.figures.total:
            return "TOTAL"
        if not line.name:
            return "(no pool)" if self.by == "pool" else "(unknown)"
        return self.after.workload.names.get(line.name, line.name) if self.by == "user" else line.name

    @cached_property
    def worse_off(self) -> dict[str | None, Loss]:
        owner = owner_in(self.after.workload, self.by)
        return losses(self.before.attempts, self.after.attempts, owner) if self.before else {}

    def verdicts(self) -> Iterator[str]:
        if self.before and not self.worse_off:
            yield f"No {self.by} would be worse off."
        for name, line in self.after.figures.lines.items():
            if loss := self.worse_off.get(name):
                yield f"{self.name_of(line)} would be worse off: {', and '.join(_in_words(loss))}."
        if (
            self.worse_off
            and self.before
            and any(each.figures.total.never_started for each in (self.before, self.after))
        ):
            yield "That compares the same tasks on both sides, so its figures can differ from the table's."


def _rounded(gpus: float) -> str:
    return f"{round(gpus, 1):,.10g}"


def _in_words(loss: Loss) -> Iterator[str]:
    if done := loss.gpu_hours_done:
        yield f"the work that it gets done falls from {amount(done[0])} to {amount(done[1])} GPU-hours"
    if loss.more_never_start:
        yield f"{counted(loss.more_never_start, 'more task')} would never start"
    for name, waits in (("mean", loss.mean_wait), ("p95", loss.p95_wait)):
        if waits:
            yield f"its {name} wait goes from {span(waits[0])} to {span(waits[1])}"
