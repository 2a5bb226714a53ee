"""A request's query string. All of a view's state is in it, so that its address can be shared."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Generic, NamedTuple, TypedDict, TypeVar

from aiohttp import web

from gpuledger.answers.history.narrowing import Only
from gpuledger.answers.sql import Scope, Sort
from gpuledger.errors import UserError
from gpuledger.formats.periods import Period, last_week, month_around, month_of, period_between, span_of, whole_days

Row = TypeVar("Row")

PAGE_ROWS = 50
MAX_PAGE = 100_000
MAX_TEXT = 1000
STATES = ("queued", "pending", "starting", "running", "succeeded", "failed", "deleted", "lost")
_LABELS = {"id": "Name", "q": "Search", "at": "Time", "by": "Group by", "use": "GPU use", "progress": "Which runs"}
PERIOD = ("since", "until", "month", "from", "to")
RECENT_MONTHS = {"last-month": -1, "this-month": 0}


class BadParameter(UserError):
    """Answered with 400."""


class NotFound(UserError):
    """Answered with 404."""


class Cut(TypedDict):
    limit: int
    offset: int


class Page(NamedTuple, Generic[Row]):
    rows: Sequence[Row]
    parameter: str
    number: int
    more: bool
    total: int | None = None
    size: int = PAGE_ROWS

    @property
    def first(self) -> int:
        return (self.number - 1) * self.size + 1


class Paging(NamedTuple):
    parameter: str
    number: int
    rows: int = PAGE_ROWS

    @property
    def limit_and_offset(self) -> Cut:
        """One row more than a page, which tells whether another follows."""
        return {"limit": self.rows + 1, "offset": (self.number - 1) * self.rows}

    def of_fetched(self, rows: Sequence[Row], total: int | None = None) -> Page[Row]:
        return Page(rows[: self.rows], self.parameter, self.number, len(rows) > self.rows, total, self.rows)

    def of_all(self, rows: Sequence[Row]) -> Page[Row]:
        """Past the end it gives the last page: a live list shrinks under its reader."""
        paging = self._replace(number=min(self.number, max(len(rows) - 1, 0) // self.rows + 1))
        return paging.of_fetched(rows[paging.limit_and_offset["offset"] :][: self.rows + 1], len(rows))


class Parameters:
    """An empty value counts as absent, as a form sends its empty fields."""

    def __init__(self, request: web.Request) -> None:
        self._query = request.query

    def text(self, name: str) -> str | None:
        return (value := self.exact(name)) and value.strip()

    def exact(self, name: str) -> str | None:
        """For a recorded name, which may have spaces at its ends."""
        values = {value for value in self._query.getall(name, []) if value.strip()}
        if len(values) > 1:
            raise BadParameter(f"`{name}` is given twice, with different values.")
        if values and len(max(values)) > MAX_TEXT:
            raise BadParameter(f"`{name}` is longer than {MAX_TEXT:,} characters.")
        return max(values, default=None)

    def required(self, name: str) -> str:
        if (value := self.exact(name)) is None:
            raise BadParameter("The address names nothing to show. Use the search box to find what you are after.")
        return value

    def choice(self, name: str, choices: Collection[str]) -> str:
        """The first choice is the default."""
        value = self.text(name) or next(iter(choices))
        if (value := value.lower()) not in choices:
            raise BadParameter(f"`{name}` is {value!r}. It takes {', '.join(choices)}.")
        return value

    def paging(self, name: str = "page", rows: int = PAGE_ROWS) -> Paging:
        value = self.text(name) or "1"
        if not re.fullmatch("[0-9]+", value) or not 1 <= int(value) <= MAX_PAGE:
            raise BadParameter(f"`{name}` is {value!r}. It takes a whole number from 1 to {MAX_PAGE:,}.")
        return Paging(name, int(value), rows)

    def scope(self) -> Scope:
        return Scope(*map(self.text, Scope._fields))._replace(user=self.exact("user"))

    def flag(self, name: str) -> bool:
        return self.choice(name, ("false", "true")) == "true"

    def sort(self, keys: Collection[str], name: str = "sort") -> Sort | None:
        """A key, with a minus sign for the largest first."""
        if (value := self.text(name)) and value.removeprefix("-") not in keys:
            raise BadParameter(f"`{name}` is {value!r}. It takes {', '.join(keys)}, with a leading - to reverse.")
        return Sort(value.removeprefix("-"), value.startswith("-")) if value else None

    def only(self) -> Only:
        state = self.text("state") and self.choice("state", STATES)
        return Only(*map(self.text, Only._fields))._replace(state=state)

    def span(self, name: str) -> Period | None:
        value = self.text(name)
        with as_bad_parameter():
            return span_of(value, f"`{name}`", datetime.now(UTC)) if value else None

    def period(self) -> Period:
        """By default the seven days before its end. `from` and `to` are whole days, and `until` is a moment."""
        now = datetime.now(UTC).replace(microsecond=0)
        since, until, month, first, last = values = list(map(self.text, PERIOD))
        given = [name for name, value in zip(PERIOD, values, strict=True) if value]
        if since in ("last-week", *RECENT_MONTHS) and until:
            raise BadParameter(f"`since` is {since}, which is a period of its own. Leave out `until`.")
        if sum(map(bool, (since or until, month, first or last))) > 1:
            raise BadParameter(f"`{given[0]}` and `{given[-1]}` each set the period. Leave one out.")
        with as_bad_parameter():
            if month:
                return month_of(month, "`month`")
            if first or last:
                return whole_days(first, last, now.date(), ("`from`", "`to`"))
            if since == "last-week":
                return last_week(now)
            if since and since in RECENT_MONTHS:
                return month_around(now, RECENT_MONTHS[since])
            return period_between(since, until, now, default="7d", spelling="`{}`")


def label_of_field(name: str) -> str:
    return _LABELS.get(name) or name.replace("_", " ").capitalize()


def in_plain_words(error: BadParameter) -> str:
    """With each parameter called as its field in the form is."""
    return re.sub(r"`(\w+)`", lambda found: f"\u201c{label_of_field(found[1])}\u201d", str(error))


@contextmanager
def as_bad_parameter() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise BadParameter(str(error)) from None
