"""Quantities, times and durations at their edges."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest

from gpuledger.errors import UserError
from gpuledger.formats.periods import LONGEST_SECONDS, duration, stored_duration, time_of
from gpuledger.model.engines.clock import Clock
from gpuledger.model.pods.charge import read_charge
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


def test_a_flag_has_a_longest_duration_and_a_time_ago_has_none():
    assert duration("36500d", "--retention") == LONGEST_SECONDS
    with pytest.raises(UserError, match="--retention is '36500d1s', and may be at most 36500d"):
        duration("36500d1s", "--retention")
    assert time_of("99999d", "--since", datetime(2027, 1, 1, tzinfo=UTC)).year == 1753


def test_a_time_out_in_a_stored_charge_is_cut_to_the_longest():
    assert read_charge('{"project":"p","timeouts":{"run":8.6e11}}').timeouts.run == LONGEST_SECONDS
