"""The answer: a line for each quota, project or GPU model, with what it cannot know."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from sqlalchemy import Connection

from gpuledger.answers.demand.beginning import beginning
from gpuledger.answers.demand.limits import Limits, model_quotas, specs_in, specs_of
from gpuledger.answers.demand.spans import MODEL_SEPARATOR, NO_NAME
from gpuledger.answers.demand.steps import seconds_within
from gpuledger.answers.demand.sweep import Sums, sums_by_step
from gpuledger.answers.demand.waits import Wait, waits_of
from gpuledger.answers.history.gaps import Gap, gap_notes, gaps_in
from gpuledger.formats.periods import Period, minute

GROUPINGS = {"gpu-model": "gpu_model", "quota": "quota", "project": "project"}
Kind = Literal["named", "any-model", "no-quota", "unknown", "total"]

_MEANINGS = {
    "gpu-model": "A pod that accepts several models, or any, waits in a line of its own, and so counts once.",
    "quota": "A pod counts in each of its quotas, and once in the total.",
    "project": "Projects share the GPUs that are present, so only the total has those.",
}
_UNKNOWN = {
    "gpu-model": "no known model: older rows and AWS Batch do not say what they waited for, and some nodes name none",
    "quota": "no known quota: older rows and AWS Batch do not name theirs",
    "project": "no known project",
}


class Level(NamedTuple):
    """GPUs in one step, or in the whole period. All but the peaks are means over time."""

    since: datetime
    until: datetime
    wanted_gpus: float
    """Held, and waited for."""
    peak_wanted_gpus: int
    held_gpus: float
    peak_held_gpus: int
    waiting_gpus: float
    peak_waiting_gpus: int
    present_gpus: float | None
    """Only for the total, and for a single model."""
    limit_gpus: float | None
    """Only for a quota, over the time for which it existed."""
    gap_percent: float
    """Of the time, in coverage gaps."""
    unknown_percent: float
    """Of what all lines together wanted, the part that is in the line `unknown`."""
    assumed_percent: float
    """Of the GPUs present, those that are not known to have been usable."""


class Line(NamedTuple):
    kind: Kind
    key: str | None
    whole: Level
    steps: list[Level]
    waits: list[Wait]

    @property
    def label(self) -> str:
        return self.key or f"({self.kind.replace('-', ' ')})"


class Demand(NamedTuple):
    by: str
    edges: Sequence[datetime]
    lines: list[Line]
    """Most wanted first."""
    total: Line
    gaps: list[Gap]
    ledger_began: datetime | None
    """If that was after the start of the period asked for. `edges` then leave out the time before."""

    @property
    def period(self) -> Period:
        return Period(self.edges[0], self.edges[-1])

    @property
    def step_seconds(self) -> float:
        return max(until - since for since, until in pairwise(self.edges)).total_seconds()

    @property
    def gap_periods(self) -> list[Period]:
        return [gap.within(self.period) for gap in self.gaps]

    @property
    def is_empty(self) -> bool:
        return not (self.lines or self.total.whole.present_gpus)

    @property
    def meaning(self) -> str:
        return f"Wanted is what pods held on a node, plus what they waited for. {_MEANINGS[self.by]}"

    @property
    def doubts(self) -> list[str]:
        """What a reader must know to trust the figures."""
        whole, notes = self.total.whole, []
        if self.ledger_began:
            notes.append(f"The ledger has nothing before {minute(self.ledger_began)} UTC, so that time is left out.")
        if whole.unknown_percent:
            notes.append(f"{_share(whole.unknown_percent)} of the GPU-hours wanted have {_UNKNOWN[self.by]}.")
        if whole.assumed_percent >= 1:  # Every new node is assumed for the moment before it is first seen.
            notes.append(
                f"{_share(whole.assumed_percent)} of the GPU-hours present are taken as usable: "
                "whether their machines were Ready and schedulable is not on record."
            )
        if self.gaps:
            notes.append(f"{_share(whole.gap_percent)} of the period lies in coverage gaps.")
        return notes + gap_notes(self.gaps)


def demand(connection: Connection, edges: Sequence[datetime], by: str, cluster: str | None = None) -> Demand:
    """`by` is a key of GROUPINGS, and `edges` are those of the steps."""
    period = Period(edges[0], edges[-1])
    gaps = gaps_in(connection, period, cluster)
    if (began := beginning(connection, period, cluster, gaps)) and began < period.until:
        edges, period = [began, *(at for at in edges if at > began)], Period(began, period.until)
        gaps = [gap for gap in gaps if gap.within(period).until > began]
    specs = specs_of(connection) if by == "quota" else []
    limits, models = Limits(connection, period, specs_in(specs, period, cluster)), model_quotas(specs)
    waits, all_waits = waits_of(connection, period, by, cluster, models)
    step_limits, whole_limits = limits.means(edges), limits.means(period)
    in_gaps = seconds_within(edges, (gap.within(period) for gap in gaps))

    sums: dict[str | None, list[Sums]] = defaultdict(lambda: [Sums()] * len(in_gaps))
    totals = [Sums()] * len(in_gaps)
    for is_total, key, step, found in sums_by_step(connection, edges, by, cluster, models):
        own = totals if is_total else sums[key]
        own[step] = Sums.of([own[step], found]) if any(own[step]) else found
    unknown = sums.get(None, [Sums()] * len(in_gaps))
    steps = list(map(_Step, edges, edges[1:], totals, unknown, in_gaps))
    whole = _Step(*period, Sums.of(totals), Sums.of(unknown), sum(in_gaps))

    def line(kind: Kind, key: str | None, own: list[Sums]) -> Line:
        is_one_model = by == "gpu-model" and kind != "any-model" and MODEL_SEPARATOR not in (key or "")
        has_gpus, limit = kind == "total" or is_one_model, step_limits.get(key or "", {})
        levels = [step.level(own[index], has_gpus, limit.get(index)) for index, step in enumerate(steps)]
        mean = whole.level(Sums.of(own), has_gpus, whole_limits.get(key or "", {}).get(0))
        why = all_waits if kind == "total" else waits.get(NO_NAME if kind in ("any-model", "no-quota") else key, [])
        return Line(kind, key, mean, levels, why if mean.waiting_gpus > 0 else [])

    lines = [line(_kind(key, by), key or None, sums[key]) for key in sums.keys() | step_limits.keys()]
    lines.sort(key=lambda each: (-each.whole.wanted_gpus, each.label))
    return Demand(by, edges, lines, line("total", None, totals), gaps, began)


def fields_of(by: str) -> list[str]:
    return ["kind", GROUPINGS[by], *Level._fields, "main_wait_reason"]


def rows_of(found: Demand) -> list[dict[str, Any]]:
    """For JSON and CSV: one for each line and step. The reason is that of the whole period."""
    return [
        {"kind": line.kind, GROUPINGS[found.by]: line.key, **level._asdict()}
        | {"main_wait_reason": line.waits[0].reason if line.waits else None}
        for line in (*found.lines, found.total)
        for level in line.steps
        if not found.is_empty
    ]


class _Step(NamedTuple):
    """What is the same for every line."""

    since: datetime
    until: datetime
    total: Sums
    unknown: Sums
    gap_seconds: float

    def level(self, own: Sums, has_gpus: bool, limit: float | None) -> Level:
        seconds = (self.until - self.since).total_seconds()
        return Level(
            since=self.since,
            until=self.until,
            wanted_gpus=own.wanted / seconds,
            peak_wanted_gpus=round(own.peak_wanted),
            held_gpus=own.held / seconds,
            peak_held_gpus=round(own.peak_held),
            waiting_gpus=(own.wanted - own.held) / seconds,
            peak_waiting_gpus=round(own.peak_waiting),
            present_gpus=own.present / seconds if has_gpus else None,
            limit_gpus=limit,
            gap_percent=100 * self.gap_seconds / seconds,
            unknown_percent=100 * self.unknown.wanted / (self.total.wanted or 1),
            assumed_percent=100 * own.assumed / (own.present or 1),
        )


def _kind(key: str | None, by: str) -> Kind:
    if key == NO_NAME:
        return "any-model" if by == "gpu-model" else "no-quota"
    return "named" if key else "unknown"


def _share(percent: float) -> str:
    return "Under 1%" if percent < 1 else f"{percent:.0f}%"
