"""Spans of time. Days and months are in UTC, and weeks run from Monday to Monday."""

import re
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple

from dateutil.relativedelta import relativedelta

from gpuledger.errors import UserError

DAY, WEEK = timedelta(days=1), timedelta(weeks=1)
LONGEST = "36500d"
LONGEST_SECONDS = 36500 * 86400.0
"""Of any duration, so that a time plus or minus a few of them is still a date. The CRD has the same limit."""
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_DURATION_PART = r"([0-9]{1,9}(?:\.[0-9]+)?)([smhdw])"


class Period(NamedTuple):
    """Includes `since` and excludes `until`."""

    since: datetime
    until: datetime

    def __str__(self) -> str:
        return f"{minute(self.since)} to {minute(self.until)} UTC"

    @property
    def last_day(self) -> date:
        return (self.until - timedelta.resolution).astimezone(UTC).date()

    @property
    def months(self) -> int | None:
        """How many calendar months it is, if it is whole ones."""
        length = relativedelta(_month_start(self.until), _month_start(self.since))
        return length.years * 12 + length.months if self == tuple(map(_month_start, self)) else None


def month_around(moment: datetime, later: int = 0) -> Period:
    """With `later`, the month that comes so many after it."""
    since = _month_start(moment) + relativedelta(months=later)
    return Period(since, since + relativedelta(months=1))


def month_of(text: str, flag: str) -> Period:
    if not (found := re.fullmatch(r"([1-8][0-9]{3})-(0?[1-9]|1[0-2])", text.strip())):
        raise UserError(f"{flag} is {text!r}. Write a year and a month, as 2026-11.")
    return month_around(datetime(int(found[1]), int(found[2]), 1, tzinfo=UTC))


def whole_days(first: str | None, last: str | None, today: date, names: tuple[str, str]) -> Period:
    """Both days count. By default it ends with today, and lasts a week."""
    end = _day_of(last, names[1]) if last else today
    since = datetime.combine(_day_of(first, names[0]) if first else end - WEEK + DAY, time(), UTC)
    if since.date() > end:
        raise UserError(f"There is no day from {since.date()} to {end}. {names[0]} must not come after {names[1]}.")
    return Period(since, datetime.combine(end + DAY, time(), UTC))


def period_before(period: Period) -> Period:
    """As many calendar months if it is whole ones, and otherwise as long a time."""
    try:
        if period.months:
            return Period(month_around(period.since, -period.months).since, period.since)
        return Period(period.since - (period.until - period.since), period.since)
    except (ValueError, OverflowError):
        raise UserError(f"The calendar has no period before {period} to compare it with.") from None


def last_week(now: datetime) -> Period:
    today = now.astimezone(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    monday = today - timedelta(days=today.weekday())
    return Period(monday - WEEK, monday)


def minute(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%d %H:%M")


def duration(text: str, flag: str) -> float:
    """Seconds, from text such as `90s`, `5m`, `1h30m` or `400d`."""
    if (seconds := _any_duration(text, flag)) > LONGEST_SECONDS:
        raise UserError(f"{flag} is {text!r}, and may be at most {LONGEST}.")
    return seconds


def _any_duration(text: str, flag: str) -> float:
    spelling = text.strip().lower()
    if spelling != "0" and not re.fullmatch(f"(?:{_DURATION_PART})+", spelling):
        raise UserError(f"{flag} is {text!r}. Write a number and a unit, such as 90s, 5m, 12h or 400d.")
    return sum(float(number) * _UNIT_SECONDS[unit] for number, unit in re.findall(_DURATION_PART, spelling))


def stored_duration(text: str) -> float:
    """Of a quota, which may have been stored before the CRD had a limit."""
    return min(_any_duration(text, "A duration"), LONGEST_SECONDS)


def time_of(text: str, flag: str, now: datetime) -> datetime:
    try:
        if text.strip().lower() == "now":
            return now
        if text.strip()[-1:].lower() in tuple("smhdw"):
            return now - timedelta(seconds=_any_duration(text, flag))
        moment = datetime.fromisoformat(text.strip().upper())
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise UserError(f"{flag} is {text!r}. Write how long ago, as 12h, or a time, as 2026-03-01T08:00Z.") from None


def span_of(text: str, flag: str, now: datetime) -> Period:
    """A time as exact as it is written: 15:42 is that whole minute, and a date alone the whole day."""
    since, written = time_of(text, flag, now), re.match(r"\s*\d{4}-\d\d-\d\d(.\d\d)?(:\d\d)?(:\d\d)?", text)
    lengths = (DAY, timedelta(hours=1), timedelta(minutes=1), timedelta(seconds=1))
    length = lengths[written.lastindex or 0] if written else timedelta.resolution
    return Period(since, since + min(length, datetime.max.replace(tzinfo=UTC) - since))


def period_between(since: str | None, until: str | None, now: datetime, *, default: str, spelling: str) -> Period:
    """`default` is its length when only the end is known. `spelling` writes a parameter's name, as in `--{}`."""
    since_name, until_name = map(spelling.format, Period._fields)
    end = time_of(until, until_name, now) if until else now
    period = Period(time_of(since, since_name, now) if since else time_of(default, since_name, end), end)
    if period.since >= period.until:
        raise UserError(f"The period from {period} is empty. {since_name} must come before {until_name}.")
    return period


def _day_of(text: str, flag: str) -> date:
    try:
        day = date.fromisoformat(text.strip())
    except ValueError:
        day = date.min
    if not date.min + WEEK < day < date.max:
        raise UserError(f"{flag} is {text!r}. Write a day, as 2026-11-30.")
    return day


def _month_start(moment: datetime) -> datetime:
    return datetime.combine(moment.astimezone(UTC).date().replace(day=1), time(), UTC)
