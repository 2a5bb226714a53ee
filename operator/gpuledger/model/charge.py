"""The note on a released pod of whom its GPUs count against. Usage reads this, so relabelling frees nothing."""

from functools import lru_cache
from typing import NamedTuple

import orjson


class Booking(NamedTuple):
    """GPUs kept for a group's members to come. Each member carries what was left when it was released."""

    id: str
    left: int


class Charge(NamedTuple):
    project: str
    domain: str | None = None
    user: str | None = None
    quotas: tuple[str, ...] = ()
    """The quotas whose selector matched the pod."""
    group: str | None = None
    booking: Booking | None = None

    def to_text(self) -> str:
        fields = self._asdict() | {"booking": self.booking and self.booking._asdict()}
        return orjson.dumps({key: value for key, value in fields.items() if value}).decode()


@lru_cache(maxsize=1024)
def read_charge(text: str) -> Charge | None:
    """None for text that the operator did not write. The pod then counts by its labels."""
    try:
        fields = orjson.loads(text)
        booking = fields.get("booking")
        domain, user, group = ((fields.get(key) and str(fields[key])) or None for key in ("domain", "user", "group"))
        return Charge(
            project=str(fields["project"]),
            domain=domain,
            user=user,
            quotas=tuple(map(str, fields.get("quotas") or ())),
            group=group,
            booking=Booking(str(booking["id"]), max(int(booking["left"]), 0)) if booking else None,
        )
    except (ValueError, TypeError, KeyError, AttributeError):
        return None
