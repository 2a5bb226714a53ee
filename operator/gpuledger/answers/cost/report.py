"""Who spent what in a period."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from gpuledger.answers.cost.idle import Spent
from gpuledger.answers.cost.keys import IdleRule, Keys, can_name_a_team, keys_of
from gpuledger.answers.cost.lines import Line, as_printed, costs_of, lines_of
from gpuledger.answers.cost.months import Month, books_of, name_of
from gpuledger.answers.cost.reading import Material, Reader
from gpuledger.answers.cost.sums import Part, Question
from gpuledger.answers.cost.teams import Guarantee, Team, guarantees, teams
from gpuledger.answers.demand.beginning import beginning
from gpuledger.answers.demand.steps import edges_of
from gpuledger.answers.grouping import grouped
from gpuledger.answers.history.gaps import Gap, gaps_in
from gpuledger.answers.people import people
from gpuledger.answers.sql import EVERYONE, Scope
from gpuledger.formats.periods import DAY, Period, period_before
from gpuledger.ledger.currency import read_currency
from gpuledger.ledger.split import read_split

CHART_STEPS = 62
"""Two months still have a step for each day."""


class Step(NamedTuple):
    """Of a chart."""

    tasks: dict[Hashable, float]
    """Cost by the `identity` of the report's lines, with no share of idle cost."""
    idle: float


class Report(NamedTuple):
    period: Period
    month: Month | None
    """If it is a month of the books, and not just that stretch of time."""
    by: Keys
    scope: Scope
    split: str
    currency: str
    idle_rule: IdleRule
    made_at: datetime
    gaps: list[Gap]
    edges: Sequence[datetime]
    """Those of `steps`."""
    previous: Period | None = None
    """The period that it is compared with."""
    previous_gaps: Sequence[Gap] = ()
    ledger_began: datetime | None = None
    """If that is too late for the period before to be known."""
    every_line: Sequence[Line] = ()
    other_teams: Sequence[Team] = ()
    """Those with a budget or in a pool whose use is not one of the lines."""
    guarantees: Sequence[Guarantee] = ()
    steps: Sequence[Step] = ()

    @property
    def lines(self) -> list[Line]:
        """Dearest first."""
        return [line for line in self.every_line if line.kind == "tasks"]

    @property
    def idle(self) -> Line | None:
        """Only in a report on everyone, or on a whole cluster."""
        return next((line for line in self.every_line if line.kind == "idle"), None)

    @property
    def adjustments(self) -> list[Line]:
        return [line for line in self.every_line if line.kind == "adjustment"]

    @property
    def adjusted(self) -> dict[str, float]:
        """The sum of the adjustments for each closed month."""
        sums: dict[str, float] = defaultdict(float)
        for line in self.adjustments:
            sums[line.adjusts or ""] += line.cost or 0
        return sums

    @property
    def total(self) -> Line:
        return self.every_line[-1]

    @property
    def printed(self) -> list[Line]:
        return as_printed(self.every_line)

    @property
    def shares_idle(self) -> bool:
        return self.idle_rule != "separate"

    @property
    def closed_at(self) -> datetime | None:
        return self.month.closed_at if self.month else None

    @property
    def title(self) -> str:
        if self.month and (self.closed_at or self.month.timezone != "UTC"):
            return f"{self.month.name} in {self.month.timezone} ({self.period})"
        return str(self.period)

    @property
    def filter(self) -> str | None:
        return ", ".join(f"{name}={value}" for name, value in self.scope._asdict().items() if value is not None) or None

    @property
    def has_begun(self) -> bool:
        return self.period.since < self.made_at


def report(
    connection: Connection,
    period: Period,
    by: str = "user",
    scope: Scope = EVERYONE,
    *,
    idle: IdleRule = "separate",
    compare: bool = False,
    as_month: bool = False,
    charted: bool = False,
) -> Report:
    """`by` is one key or several, with commas between. A task counts with the part of it that lies in the period.

    With `as_month`, the period names a month of the books, which may be closed and in another time zone.
    With `charted`, it also has the cost step by step.
    """
    question = Question(keys_of(by), scope, people(connection))
    found, now, before, corrected = _gathered(connection, period, question, idle, compare, as_month, charted)
    known, promised = teams(now.parts, now.standings, now.budgets), guarantees(now.standings)
    if not question.is_on_everyone:
        own = {name for part in now.spent.parts for name in (part.owner.team, *part.owner.quotas)}
        own |= {member.name for member in now.standings if scope == Scope(None, member.project, None, scope.cluster)}
        known, promised = [team for team in known if team.name in own], [each for each in promised if each.team in own]
    named = {team.name: team for team in known} if can_name_a_team(found.by) else {}
    lines = lines_of(found.by, now.spent, before, named, corrected)
    shown = {line.team for line in lines}
    others = [team for team in known if team not in shown]
    return found._replace(every_line=lines, other_teams=others, guarantees=promised, steps=_steps(now, question, found))


def personal_reports(
    connection: Connection,
    period: Period,
    by: str = "workflow",
    scope: Scope = EVERYONE,
    *,
    idle: IdleRule = "separate",
    compare: bool = False,
    as_month: bool = False,
) -> dict[str | None, Report]:
    """A report for each e-mail address that had tasks, from one pass. Under None: the users who have no address."""
    question = Question(keys_of(by), scope, people(connection), personal=True)
    found, now, before, corrected = _gathered(connection, period, question, idle, compare, as_month)

    def address_of(part: Part) -> str | None:
        known = question.people.by_id.get(part.person.username) if part.person else None  # Today's address.
        return known.email if known else None

    own, earlier = grouped(now.spent.parts, address_of), grouped(before.parts if before else (), address_of)
    pairs = {month: [grouped(each.parts, address_of) for each in pair] for month, pair in corrected.items()}
    reports = {}
    for reader in dict.fromkeys([*own, *(reader for pair in pairs.values() for each in pair for reader in each)]):
        changes = {month: (Spent(was[reader]), Spent(is_now[reader])) for month, (was, is_now) in pairs.items()}
        lines = lines_of(found.by, Spent(own[reader]), before and Spent(earlier[reader]), {}, changes)
        if own[reader] or any(line.adjusts for line in lines):
            reports[reader] = found._replace(every_line=lines)
    return reports


def _gathered(
    connection: Connection,
    period: Period,
    question: Question,
    idle: IdleRule,
    compare: bool,
    as_month: bool,
    charted: bool = False,
) -> tuple[Report, Material, Spent | None, dict[str, tuple[Spent, Spent]]]:
    """A report with no lines yet, and what those are made of: its period, the one before, and corrected months."""
    books, cluster = books_of(connection), question.scope.cluster
    made_at = connection.execute(select(func.now())).scalar_one()
    month = books.month(name_of(period)) if as_month else None
    period = month.period if month else period
    split = (month and month.split) or read_split(connection)
    currency = (month and month.currency) or read_currency(connection)
    edges = _edges(period, made_at) if charted else []
    found = Report(period, month, question.by, question.scope, split, currency, idle, made_at, [], edges)
    reader = Reader(connection, books, question._replace(edges=edges), idle)
    now, before = reader.read(month or period), Spent()
    if not found.has_begun:
        return found, now, before, {}
    found, corrected = found._replace(gaps=list(now.gaps)), reader.corrections(month) if month else {}
    if compare:
        earlier = books.month(month.name_after(-1)) if month else period_before(period)
        previous = earlier.period if isinstance(earlier, Month) else earlier
        began = beginning(connection, previous, cluster, gaps_in(connection, previous, cluster))
        if began and not (isinstance(earlier, Month) and earlier.closed_at):
            return found._replace(previous=previous, ledger_began=began), now, None, corrected
        material = reader.read(earlier, only_spent=True)
        found, before = found._replace(previous=previous, previous_gaps=material.gaps), material.spent
    return found, now, before, corrected


def _edges(period: Period, now: datetime) -> list[datetime]:
    """Beyond two days, a step is at least a day, which is what summaries and statements have."""
    passed = min(period.until, now) - period.since
    if passed.total_seconds() < 2:
        return []
    return edges_of(period, "1d" if 2 * DAY < passed < CHART_STEPS * DAY else None, "", about=CHART_STEPS)


def _steps(now: Material, question: Question, found: Report) -> list[Step]:
    parts = grouped((part for part in now.parts if part.is_chosen), lambda part: part.step)
    idle = grouped(now.idle if question.is_on_everyone else (), lambda each: each.step)
    return [
        Step(costs_of(question.by, parts[step]), sum(each.amounts.cost for each in idle[step]))
        for step in range(len(found.edges) - 1)
    ]
