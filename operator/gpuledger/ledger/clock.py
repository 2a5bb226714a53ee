"""The time that the ledger stamps. It stays right while any one clock is wrong."""

import time
from collections.abc import Callable
from statistics import median

TOLERANCE_SECONDS = 3
"""Clocks that are this close agree. The API server tells its time in whole seconds."""


class Clock:
    """The middle one of three clocks: this machine's, the API server's and Postgres'."""

    def __init__(self) -> None:
        self.api: Callable[[], float] | None = None
        self._postgres_ahead: float | None = None
        """Of our monotonic clock."""

    def note_postgres(self, reading: float, asked_at: float) -> None:
        """Takes its answer to a question that was sent at `asked_at`, by the monotonic clock."""
        answered_at = time.monotonic()
        if answered_at - asked_at < TOLERANCE_SECONDS:  # A slow answer may have been true at any time in between.
            self._postgres_ahead = reading - (asked_at + answered_at) / 2

    def now(self) -> float:
        postgres = None if self._postgres_ahead is None else time.monotonic() + self._postgres_ahead
        return agreed(time.time(), self.api() if self.api else None, postgres)

    def time_of(self, monotonic: float) -> float:
        """The time at which the monotonic clock had this reading."""
        return self.now() - (time.monotonic() - monotonic)


def agreed(own: float, api: float | None, postgres: float | None) -> float:
    """Until both servers have answered, the one that has is believed. Of those that agree, the finest serves."""
    readings = [each for each in (api, postgres) if each is not None]
    middle = readings[0] if len(readings) == 1 else median([own, *readings])
    finest_first = (own, postgres or middle, middle)
    return next(each for each in finest_first if abs(each - middle) < TOLERANCE_SECONDS)
