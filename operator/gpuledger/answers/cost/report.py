"""Who spent what in a period."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, func, select

from gpuledger.answers.cost.keys import Keys, can_name_a_team, column_of, keys_of, label_of
from gpuledger.answers.cost.lines import Line, Spent, as_printed, lines_of, spent
from gpuledger.answers.cost.sums import Part, sums_of
from gpuledger.answers.cost.teams import Team, teams, terms_of
from gpuledger.answers.cost.terms import Terms
from gpuledger.answers.history.gaps import Gap, gap_notes, gaps_in
from gpuledger.answers.sql import EVERYONE, Scope
from gpuledger.formats.periods import Period, minute, period_before
from gpuledger.ledger.split import read_split

SPLIT_MEANS = {
    "gpu": "The split is `gpu`: a GPU machine's price goes to those who hold its cards.",
    "weights": "The split is `weights`: a machine's price is divided by the GPUs, CPU and memory that tasks request.",
}
IDLE_MEANS = (
    "Idle is the part of the machines that no recorded task had requested: empty capacity, and pods that are not "
    "recorded, such as DaemonSets and services with no GPU."
)
_SHARED = "Each cluster's idle cost is shared among its tasks in proportion to their cost."
_OF_TEAMS = (
    "A budget is in GPU-hours, and is cut to the period's part of its month or week. "
    "Borrowed GPU-hours are those above a team's guarantee."
)
_FIGURES = Line._fields[Line._fields.index("tasks") : Line._fields.index("idle_share")]
_OF_TEAM = ("budget_gpu_hours", "budget_used_percent", "borrowed_gpu_hours")
_COMPARED = ("previous_gpu_hours", "previous_cost", "previous_unpriced_hours", "cost_change", "cost_change_percent")


class Report(NamedTuple):
    period: Period
    by: Keys
    scope: Scope
    split: str
    shares_idle: bool
    previous: Period | None
    """The period that it is compared with."""
    made_at: datetime
    gaps: list[Gap]
    previous_gaps: list[Gap]
    every_line: Sequence[Line] = ()
    other_teams: Sequence[Team] = ()
    """Those with a budget or in a pool whose use is not one of the lines."""

    @property
    def lines(self) -> list[Line]:
        """Dearest first."""
        return [line for line in self.every_line if line.kind == "tasks"]

    @property
    def idle(self) -> Line | None:
        """Only in a report on everyone, or on a whole cluster."""
        return next((line for line in self.every_line[-2:] if line.kind == "idle"), None)

    @property
    def total(self) -> Line:
        return self.every_line[-1]

    @property
    def printed(self) -> list[Line]:
        return as_printed(self.every_line)

    @property
    def is_on_everyone(self) -> bool:
        """In all clusters, or in one."""
        return self.scope._replace(cluster=None) == EVERYONE

    @property
    def filter(self) -> str | None:
        return ", ".join(f"{name}={value}" for name, value in self.scope._asdict().items() if value is not None) or None

    @property
    def has_begun(self) -> bool:
        return self.period.since < self.made_at

    @property
    def notes(self) -> list[str]:
        """What a reader must know to trust the totals."""
        notes = [SPLIT_MEANS[self.split], *self._idle_notes()]
        if hours := self.total.unpriced_hours:
            machines = " and empty machines" if self.idle or self.shares_idle else ""
            amount = f"{max(hours, 0.01):,.2f} hours of tasks{machines}"
            notes.append(f"{amount} are unpriced, and left out of the cost. See `gpuledger prices missing`.")
        if self.period.since < self.made_at < self.period.until:
            notes.append(f"The period is not over. These figures are up to {minute(self.made_at)} UTC.")
        for place, key in enumerate(self.by):
            if label_of(key) and self.lines and not any(line.keys[place] for line in self.lines):
                notes.append(f"None of these tasks has the pod label {label_of(key)}.")
        if self.other_teams or any(line.team for line in self.every_line):
            notes.append(_OF_TEAMS)
        return [*notes, *self._comparison_notes(), *gap_notes(self.gaps)]

    def _idle_notes(self) -> Iterator[str]:
        if self.shares_idle:
            yield _SHARED
            if self.idle:
                yield "The idle line is that of clusters in which no task had a cost, so nobody shares it."
        else:
            yield IDLE_MEANS if self.idle else "Idle machine time is left out."

    def _comparison_notes(self) -> Iterator[str]:
        if self.previous:
            yield f"The period before is {self.previous}."
            if hours := self.total.previous_unpriced_hours:
                yield f"{max(hours, 0.01):,.2f} hours of the period before are unpriced."
            if self.previous_gaps:
                yield "The period before has a coverage gap, so its figures may be wrong."


def report(
    connection: Connection,
    period: Period,
    by: str = "user",
    scope: Scope = EVERYONE,
    *,
    share_idle: bool = False,
    compare: bool = False,
) -> Report:
    """`by` is one key or several, with commas between. A task counts with the part of it that lies in the period."""
    found, terms = _begun(connection, period, by, scope, share_idle, compare), terms_of(connection)
    now, before = _spent(connection, found, terms, personal=False)
    known = teams(connection, terms, period, scope.cluster)
    if not found.is_on_everyone:
        now, before = Spent(now.parts), Spent(before.parts)
        own = {name for part in now.parts for name in (part.team, *part.team_key.quotas)}
        known = [team for team in known if team.name in own]
    lines = lines_of(found.by, now, before, {team.name: team for team in known} if can_name_a_team(found.by) else {})
    shown = {line.team for line in lines}
    return found._replace(every_line=lines, other_teams=[team for team in known if team not in shown])


def personal_reports(
    connection: Connection,
    period: Period,
    by: str = "workflow",
    scope: Scope = EVERYONE,
    *,
    share_idle: bool = False,
    compare: bool = False,
) -> dict[str | None, Report]:
    """A report for each e-mail address that had tasks, from one pass. Under None: the users who have no address."""
    found = _begun(connection, period, by, scope, share_idle, compare)
    now, before = map(_by_reader, _spent(connection, found, terms_of(connection), personal=True))
    return {
        reader: found._replace(every_line=lines_of(found.by, Spent(parts), Spent(before[reader]), {}))
        for reader, parts in now.items()
    }


def rows_of(found: Report) -> list[dict[str, Any]]:
    """For JSON and CSV. Newer fields come last, for readers that count columns."""
    columns, people = list(map(column_of, found.by)), ("person", "email") if "user" in found.by else ()
    period = {"since": found.period.since, "until": found.period.until, "coverage_gaps": len(found.gaps)}
    basis = {"split": found.split, "idle": "share" if found.shares_idle else "separate", "filter": found.filter}
    asked = [*(["idle_share"] if found.shares_idle else []), *(_COMPARED if found.previous else ())]
    previous = {f"previous_{name}": at for name, at in found.previous._asdict().items()} if found.previous else {}
    return [
        {"kind": line.kind}
        | dict(zip(columns, line.keys or [None] * len(columns), strict=True))
        | {name: getattr(line, name) for name in (*people, *_FIGURES)}
        | period
        | {"rounded_cost": printed.cost and round(printed.cost, 2)}
        | basis
        | {name: getattr(line.team, name, None) for name in _OF_TEAM}
        | {name: getattr(line, name) for name in asked}
        | previous
        for line, printed in zip(found.every_line, found.printed, strict=True)
    ]


def _begun(connection: Connection, period: Period, by: str, scope: Scope, share_idle: bool, compare: bool) -> Report:
    """All but its lines."""
    now = connection.execute(select(func.now())).scalar_one()
    has_begun = period.since < now
    previous = period_before(period) if compare and has_begun else None
    gaps = gaps_in(connection, period, scope.cluster) if has_begun else []
    previous_gaps = gaps_in(connection, previous, scope.cluster) if previous else []
    return Report(period, keys_of(by), scope, read_split(connection), share_idle, previous, now, gaps, previous_gaps)


def _spent(connection: Connection, found: Report, terms: Terms, *, personal: bool) -> tuple[Spent, Spent]:
    """In its period, and in the one before."""

    def within(period: Period) -> Spent:
        sums = sums_of(connection, period, found.by, found.scope, terms, personal=personal)
        return spent(sums, share_idle=found.shares_idle)

    return within(found.period), within(found.previous) if found.previous else Spent()


def _by_reader(found: Spent) -> dict[str | None, list[Part]]:
    parts = defaultdict(list)
    for part in found.parts:
        parts[part.reader].append(part)
    return parts
