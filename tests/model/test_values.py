"""Quantities, times and durations at their edges."""

from decimal import Decimal

import pytest

from gpuledger.formats.periods import LONGEST_SECONDS, stored_duration
from gpuledger.model.timeouts import Clock
from gpuledger.model.values import quantity, rfc3339, seconds


@pytest.mark.parametrize(
    ("text", "amount"),
    [("500m", "0.5"), ("1.5Ki", "1536"), ("2e3", "2000"), ("1e999999999", "1e999"), ("1e999999999k", "0")]
    + [(odd, "0") for odd in (None, "", "many", "NaN", "sNaNk", "Infinity", "-1")],
)
def test_a_quantity_is_a_finite_amount(text, amount):
    assert quantity(text) == Decimal(amount)


def test_the_longest_duration_after_the_latest_time_is_still_a_date():
    assert stored_duration("999999999w") == LONGEST_SECONDS
    assert rfc3339(seconds("9999-12-31T23:59:59-12:00") + LONGEST_SECONDS).startswith("9099-")


def test_a_deadline_past_the_calendar_is_far_off():
    assert Clock("activeDeadlineSeconds", "", deadline=2**63).timeout(0).expires_at.year == 9000
