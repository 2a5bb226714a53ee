"""Lenient readers for single values. What does not parse is None, so that one odd pod stops nothing."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any, TypeVar

Json = dict[str, Any]
Record = TypeVar("Record")

LATEST = datetime(9000, 1, 1, tzinfo=UTC).timestamp()
"""Any later time is read as this one, so that it is still a date with a duration added."""
_MOST = Decimal("1e999")
_WHOLE = re.compile(r"-?\d{1,10}", re.ASCII)


@lru_cache(maxsize=4096)
def quantity(text: str | float | None) -> Decimal:
    """A Kubernetes quantity such as `500m` or `32Gi`; 0 if absent."""
    from kubernetes.utils import parse_quantity  # Its package takes half a second, which only some commands need.

    try:
        amount: Decimal = parse_quantity(text)  # type: ignore[no-untyped-call]
    except (ValueError, ArithmeticError):
        return Decimal(0)
    # It also takes NaN, and exponents that would take minutes to write out.
    return min(amount, _MOST) if amount.is_finite() and amount > 0 else Decimal(0)


def whole(text: str | None) -> int | None:
    """A whole number that fits a Postgres integer."""
    if text and _WHOLE.fullmatch(text) and abs(int(text)) < 2**31:
        return int(text)
    return None


@lru_cache(maxsize=4096)
def seconds(stamp: str | None) -> float | None:
    """Seconds since the epoch of an RFC 3339 time."""
    try:
        moment = datetime.fromisoformat(stamp or "")
    except ValueError:
        return None
    # Kubernetes spells "never" as the epoch or as year 1.
    return min(moment.timestamp(), LATEST) if moment.tzinfo and moment.year > 1970 else None


def rfc3339(moment: float) -> str:
    """Whole seconds, as in every other time on a pod, so that our stamps sort correctly among them."""
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def rfc3339_micro(moment: float) -> str:
    """With microseconds, as in Kubernetes' MicroTime."""
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def version_of(body: Json) -> int:
    return int(body["metadata"].get("resourceVersion") or 0)


@lru_cache(maxsize=4096)
def shared(text: str) -> str:
    """One copy of text that many objects have. Python 3.12 would never free what `sys.intern` is given."""
    return text


one_copy: Callable[[Record], Record] = lru_cache(maxsize=2048, typed=True)(lambda record: record)
"""The same for a record, such as what all the pods of a run ask for."""


def compact(labels: dict[str, str]) -> dict[str, str]:
    """A copy to read only, shared as far as it can be with other objects: the pods of one run differ in little."""
    return _compact(tuple(labels.items()))


@lru_cache(maxsize=256)
def _compact(labels: tuple[tuple[str, str], ...]) -> dict[str, str]:
    return {shared(key): shared(value) for key, value in labels}
