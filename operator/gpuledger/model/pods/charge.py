"""The note on a released pod of whom its GPUs count against. Usage reads this, so relabelling frees nothing."""

from typing import Any, Literal, NamedTuple, get_args

import orjson

from gpuledger.formats.periods import LONGEST_SECONDS
from gpuledger.model import names
from gpuledger.model.quotas.quota import DEFAULT_MAX_GRACE, IdleRule, Timeouts
from gpuledger.model.quotas.saved import Promise
from gpuledger.model.values import Json, seconds, shared, whole


class Booking(NamedTuple):
    """GPUs kept for a group's members to come. Each member carries what was left when it was released."""

    id: str
    left: int
    number: int = 0
    """A group books again when it needs more. Times are in whole seconds, so this tells which booking is the later."""
    at_most: int = 0
    """All that the group could come to hold, if `left` may not be enough."""


EvictionReason = Literal["Reclaimed", "Preempted", "StartTimeout", "RunTimeout", "Idle"]


class Eviction(NamedTuple):
    """Written before the pod is evicted, so that a new leader can finish the job and the ledger can tell why."""

    reason: EvictionReason
    at: float
    quota: str
    """Whose rule it is."""
    message: str
    max_grace: float = DEFAULT_MAX_GRACE
    """As it was then."""
    for_pod: str | None = None
    """The UID of the pod that its GPUs are promised to."""
    for_model: str | None = None
    """The model that this pod is to have, where it has a choice."""

    def promise(self, until: float) -> Promise:
        return Promise(self.at, until, self.reason == "Preempted", self.for_model)


class ClaimedGpus(NamedTuple):
    """What a pod's ResourceClaims came to at its release. They are deleted as it ends."""

    gpus: int
    fixed: bool
    """The count could not change afterwards."""


class Charge(NamedTuple):
    project: str
    domain: str | None = None
    user: str | None = None
    quotas: tuple[str, ...] = ()
    """The quotas whose selector matched the pod."""
    group: str | None = None
    booking: Booking | None = None
    uid: str | None = None
    """Of the pod that it was written on."""
    team: str | None = None
    """The member of a pool that it was released in."""
    unevictable: bool = False
    timeouts: Timeouts | None = None
    eviction: Eviction | None = None
    group_size: int | None = None
    """Where the pod does not show it."""
    claimed: ClaimedGpus | None = None
    model: str | None = None
    """The GPU model that it was released under, where quotas on models exist."""
    node: str | None = None
    """On which room was found for it."""
    within: str | None = None
    """The value of its group's topology label."""

    def to_text(self) -> str:
        return orjson.dumps({key: value for key, value in self._asdict().items() if value}, default=_fields_of).decode()


def _fields_of(record: Any) -> Json:
    return {key: value for key, value in record._asdict().items() if value is not None}


def read_release(metadata: Json) -> tuple[Charge | None, float | None]:
    """A pod's charge and the time of its release. It has neither if they were copied from another pod."""
    annotations = metadata.get("annotations") or {}
    charge = read_charge(annotations[names.CHARGE]) if names.CHARGE in annotations else None
    is_copied = charge and charge.uid not in (None, metadata.get("uid"))
    return (None, None) if is_copied else (charge, seconds(annotations.get(names.RELEASED_AT)))


def read_charge(text: str) -> Charge | None:
    """None for text that the operator did not write. The pod then counts by its labels."""
    try:
        fields = orjson.loads(text)
        booking = fields.get("booking")
        return Charge(
            project=shared(str(fields["project"])),
            quotas=tuple(shared(str(name)) for name in fields.get("quotas") or ()),
            booking=_read_booking(booking) if booking else None,
            uid=str(fields["uid"]) if fields.get("uid") else None,
            unevictable=bool(fields.get("unevictable")),
            timeouts=_read_timeouts(fields["timeouts"]) if fields.get("timeouts") else None,
            eviction=_read_eviction(fields["eviction"]) if fields.get("eviction") else None,
            group_size=whole(str(fields["group_size"])) if "group_size" in fields else None,
            claimed=_read_claimed(fields["claimed"]) if fields.get("claimed") else None,
            **_texts(fields, "domain", "user", "group", "team", "model", "node", "within"),
        )
    except (ValueError, TypeError, KeyError, AttributeError):
        return None


def _texts(fields: Json, *keys: str) -> Json:
    return {key: shared(str(fields[key])) for key in keys if fields.get(key)}


def _read_booking(fields: Json) -> Booking:
    counts = (fields["left"], fields.get("number", 0), fields.get("at_most", 0))
    return Booking(str(fields["id"]), *(max(int(each), 0) for each in counts))


def _read_claimed(fields: Json) -> ClaimedGpus:
    return ClaimedGpus(max(int(fields["gpus"]), 0), bool(fields["fixed"]))


def _read_timeouts(fields: Json) -> Timeouts:
    start, run = (_duration(fields[key]) if key in fields else None for key in ("start", "run"))
    idle = fields.get("idle")
    rule = IdleRule(float(idle["below_percent"]), _duration(idle["seconds"]), bool(idle["evicts"])) if idle else None
    return Timeouts(start, run, rule)


def _duration(value: Any) -> float:
    return min(float(value), LONGEST_SECONDS)


def _read_eviction(fields: Json) -> Eviction:
    if fields["reason"] not in get_args(EvictionReason):
        raise ValueError(fields["reason"])
    max_grace = float(fields.get("max_grace", DEFAULT_MAX_GRACE))
    told = float(fields["at"]), str(fields["quota"]), str(fields["message"])
    return Eviction(fields["reason"], *told, max_grace, **_texts(fields, "for_pod", "for_model"))
