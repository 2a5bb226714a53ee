"""Gets a report its figures: from a closed month's statement, and otherwise from summaries and rows."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from gpuledger.answers.cost.idle import Spent, spent
from gpuledger.answers.cost.keys import IdleRule, label_of
from gpuledger.answers.cost.months import Books, Month, billed_days, corrections, kept_with
from gpuledger.answers.cost.sums import Idle, Part, Question, sums_of
from gpuledger.answers.cost.teams import Standings, standings_of
from gpuledger.answers.cost.terms import Budget, budgets, terms_of
from gpuledger.answers.days import Piece, pieces_of, summaries
from gpuledger.answers.history.gaps import Gap, gaps_in
from gpuledger.errors import UserError
from gpuledger.formats.periods import Period


class Material(NamedTuple):
    parts: list[Part]
    """Everyone's, with no share of idle cost."""
    idle: list[Idle]
    standings: Standings
    spent: Spent
    budgets: Sequence[Budget] = ()
    gaps: Sequence[Gap] = ()


class Reader:
    def __init__(self, connection: Connection, books: Books, question: Question, rule: IdleRule) -> None:
        self._connection, self._books, self._question, self._rule = connection, books, question, rule
        self._terms, self._cluster = terms_of(connection), question.scope.cluster
        self._labels = set(filter(None, map(label_of, question.by)))

    def read(self, time: Month | Period, *, only_spent: bool = False) -> Material:
        """With `only_spent`, it has no steps, and standings only if those decide who pays."""
        question = self._question._replace(edges=()) if only_spent else self._question
        period = time.period if isinstance(time, Month) else time
        if isinstance(time, Month) and time.closed_at:
            days, (gaps, allowed, people) = billed_days(self._connection, time), kept_with(self._connection, time)
            if lacking := self._lacking(days):
                raise UserError(
                    f"The statement of {time.name} does not keep the label {min(lacking)}, which had too many values "
                    "in a day. Ask for that time by its dates, to get it from the rows as they are now."
                )
            question = question._replace(people=people)
        else:
            days = pieces_of(self._connection, period, self._summaries(period), question.edges[1:-1])
            gaps = gaps_in(self._connection, period, self._cluster)
            allowed = budgets(self._terms.within(period, None), period)
        return self._material(period, days, question, only_spent=only_spent)._replace(
            budgets=[each for each in allowed if self._cluster in (None, each.cluster)],
            gaps=[each for each in gaps if self._cluster in (None, each.cluster)],
        )

    def corrections(self, month: Month) -> dict[str, tuple[Spent, Spent]]:
        """Each corrected month as it was, and as it is. All of it is read, since one day's change moves idle shares."""
        people = kept_with(self._connection, month).people if month.closed_at else self._question.people
        question, found = self._question._replace(people=people, edges=()), {}
        for each in corrections(self._connection, self._books, month):
            period, days = each.month.period, each.unchanged
            kept = self._summaries(period)
            for day in each.changed:
                days += [day] if day.id else pieces_of(self._connection, day.period, kept)
            unknown = self._lacking([*each.was, *days])
            was, now = (
                self._material(period, pieces, question, unknown, only_spent=True) for pieces in (each.was, days)
            )
            found[each.month.name] = (was.spent, now.spent)
        return found

    def _material(
        self,
        period: Period,
        pieces: Sequence[Piece],
        question: Question,
        unknown_labels: Collection[str] = (),
        *,
        only_spent: bool,
    ) -> Material:
        parts, idle = sums_of(self._connection, period, pieces, question, self._terms, unknown_labels)
        has_standings = self._rule == "guarantee" or not (only_spent or question.personal)
        standings = standings_of(self._connection, pieces, self._terms, self._cluster) if has_standings else {}
        return Material(parts, idle, standings, spent(self._rule, parts, idle, standings, question))

    def _summaries(self, period: Period) -> list[Piece]:
        return summaries(self._connection, period, self._labels)

    def _lacking(self, days: Sequence[Piece]) -> set[str]:
        return self._labels.intersection(label for day in days for label in day.lacks_labels)
