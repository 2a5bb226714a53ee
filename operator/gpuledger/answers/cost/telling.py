"""A report in words, and as rows for JSON and CSV."""

from collections.abc import Iterator
from typing import Any

from gpuledger.answers.cost.keys import column_of, label_of
from gpuledger.answers.cost.lines import Line
from gpuledger.answers.cost.report import Report
from gpuledger.answers.history.gaps import gap_notes
from gpuledger.formats.periods import minute

SPLIT_MEANS = {
    "gpu": "The split is `gpu`: a GPU machine's price goes to those who hold its cards.",
    "weights": "The split is `weights`: a machine's price is divided by the GPUs, CPU and memory that tasks request.",
}
GUARANTEES_MEAN = (
    "Figures are GPU-hours. Lent is the part of a guarantee that others were using, and borrowed is use above it. "
    "Owed is what a team was waiting for within its guarantee. A department's figures include its teams'."
)
_IDLE_MEANS = (
    "Idle is the part of the machines that no recorded task had requested: empty capacity, and pods that are not "
    "recorded, such as DaemonSets and services with no GPU."
)
_SHARED = {
    "share": (
        "The idle cost of each cluster's machines of one GPU model is shared among the tasks on those, by their cost.",
        "The idle line is that of machines of a kind on which no task had a cost, so nobody shares it.",
    ),
    "guarantee": (
        "A team pays for the idle GPUs of its guarantee: those that it did not ask for, and nobody borrowed.",
        "The idle line has all idle GPU-hours, and the cost of those that no guarantee accounts for.",
    ),
}
_OF_TEAMS = (
    "A budget is in GPU-hours, and is cut to the period's part of its month or week. "
    "Borrowed GPU-hours are those above a team's guarantee."
)
_FIGURES = Line._fields[Line._fields.index("tasks") : Line._fields.index("idle_share")]
_OF_TEAM = ("budget_gpu_hours", "budget_used_percent", "borrowed_gpu_hours")
_COMPARED = ("previous_gpu_hours", "previous_cost", "previous_unpriced_hours", "cost_change", "cost_change_percent")
_HOURS = {f"{name}_gpu_hours": name for name in ("guaranteed", "used", "lent", "borrowed", "owed")}
GUARANTEE_FIELDS = ("cluster", "pool", "team", *_HOURS, "since", "until", "coverage_gaps", "closed_at")


def notes_of(found: Report) -> list[str]:
    """What a reader must know to trust the totals."""
    notes = [f"Costs are in {found.currency}. {SPLIT_MEANS[found.split]}", *_idle_notes(found)]
    if hours := sum(line.unpriced_hours for line in found.every_line[:-1] if not line.adjusts):
        machines = " and empty machines" if found.idle or found.shares_idle else ""
        amount = f"{max(hours, 0.01):,.2f} hours of tasks{machines}"
        notes.append(f"{amount} are unpriced, and left out of the cost. See `gpuledger prices missing`.")
    if found.adjustments:
        months = " and ".join(found.adjusted)
        notes.append(
            f"An adjustment is what has changed in {months} since the last statement. The total includes them."
        )
    for place, key in enumerate(found.by):
        if label_of(key) and found.lines and not any(line.keys[place] for line in found.lines):
            notes.append(f"None of these tasks has the pod label {label_of(key)}.")
    if found.other_teams or any(line.team for line in found.every_line):
        notes.append(_OF_TEAMS)
    return [*notes, *_comparison_notes(found), *period_notes(found)]


def period_notes(found: Report) -> Iterator[str]:
    if found.closed_at:
        yield f"This month was closed on {minute(found.closed_at)} UTC, and its figures no longer change."
    elif found.period.since < found.made_at < found.period.until:
        yield f"The period is not over. These figures are up to {minute(found.made_at)} UTC."
    yield from gap_notes(found.gaps)


def rows_of(found: Report) -> list[dict[str, Any]]:
    """Newer fields come last, for readers that count columns."""
    columns, people = list(map(column_of, found.by)), ("person", "email") if "user" in found.by else ()
    basis = {"split": found.split, "idle": found.idle_rule, "filter": found.filter}
    asked = [*(["idle_share"] if found.shares_idle else []), *(_COMPARED if found.previous else ())]
    previous = {f"previous_{name}": at for name, at in found.previous._asdict().items()} if found.previous else {}
    return [
        {"kind": line.kind}
        | dict(zip(columns, line.keys or [None] * len(columns), strict=True))
        | {name: getattr(line, name) for name in (*people, *_FIGURES)}
        | _period_of(found)
        | {"rounded_cost": printed.cost and round(printed.cost, 2)}
        | basis
        | {name: getattr(line.team, name, None) for name in _OF_TEAM}
        | {name: getattr(line, name) for name in asked}
        | previous
        | {"currency": found.currency, "adjusts": line.adjusts, "closed_at": found.closed_at}
        for line, printed in zip(found.every_line, found.printed, strict=True)
    ]


def guarantee_rows(found: Report) -> list[dict[str, Any]]:
    return [
        {"cluster": each.cluster, "pool": each.pool, "team": each.team}
        | {field: getattr(each.hours, name) for field, name in _HOURS.items()}
        | _period_of(found)
        | {"closed_at": found.closed_at}
        for each in found.guarantees
    ]


def _period_of(found: Report) -> dict[str, Any]:
    return {"since": found.period.since, "until": found.period.until, "coverage_gaps": len(found.gaps)}


def _idle_notes(found: Report) -> tuple[str, ...]:
    if found.shares_idle:
        return _SHARED[found.idle_rule][: 2 if found.idle else 1]
    return (_IDLE_MEANS if found.idle else "Idle machine time is left out.",)


def _comparison_notes(found: Report) -> Iterator[str]:
    if found.ledger_began:
        began = minute(found.ledger_began)
        yield f"The period before, {found.previous}, is left out, since the ledger has nothing before {began} UTC."
    elif found.previous:
        yield f"The period before is {found.previous}."
        if hours := found.total.previous_unpriced_hours:
            yield f"{max(hours, 0.01):,.2f} hours of the period before are unpriced."
        if found.previous_gaps:
            yield "The period before has a coverage gap, so its figures may be wrong."
