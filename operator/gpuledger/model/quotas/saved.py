"""What the queue saves in a quota's status, so that a restart forgives nobody."""

from collections.abc import Mapping
from typing import NamedTuple

from gpuledger.model.values import Json, rfc3339_micro, seconds

MAX_NAMES = 500
MAX_NAME = 600


class Promise(NamedTuple):
    """GPUs that were freed for a pod, and are kept for it."""

    made_at: float
    until: float
    by_preemption: bool
    model: str | None


class Saved(NamedTuple):
    at: float | None
    budget_used: float | None
    users: Mapping[str, float]
    """The recent mean of the GPUs that each has held. Pods with no known user are under the empty name."""
    teams: Mapping[str, float]
    """The recent mean of the GPUs that each has borrowed."""
    backoffs: Mapping[str, float]
    guarantees: str | None
    guarantees_since: float | None
    refusals: Mapping[str, float]
    """The UIDs of the pods whose eviction was refused, and until when they are left alone."""
    promises: Mapping[str, Promise]
    """By the UID of that pod."""

    def to_status(self) -> Json:
        saved = {
            "at": _exact_time(self.at),
            "users": [{"name": name, "gpus": gpus} for name, gpus in self.users.items()] or None,
            "teams": [{"name": name, "gpus": gpus} for name, gpus in self.teams.items()] or None,
            "backoffs": [{"name": name, "until": _exact_time(until)} for name, until in self.backoffs.items()] or None,
            "refusals": [{"uid": uid, "until": _exact_time(at)} for uid, at in self.refusals.items()] or None,
            "promises": [{"uid": uid, **each._asdict()} for uid, each in self.promises.items()] or None,
            "guarantees": self.guarantees,
            "guaranteesSince": _exact_time(self.guarantees_since),
        }
        return {"budgetUsedGpuHours": self.budget_used and round(self.budget_used, 9), "saved": saved}


def read_saved(status: Json) -> Saved:
    saved = status.get("saved") or {}
    users, teams = ({e.get("name", ""): e.get("gpus", 0) for e in saved.get(key) or ()} for key in ("users", "teams"))
    return Saved(
        at=seconds(saved.get("at")),
        budget_used=status.get("budgetUsedGpuHours"),
        users=users,
        teams=teams,
        backoffs={each.get("name", ""): seconds(each.get("until")) or 0 for each in saved.get("backoffs") or ()},
        guarantees=saved.get("guarantees"),
        guarantees_since=seconds(saved.get("guaranteesSince")),
        refusals={each.get("uid", ""): seconds(each.get("until")) or 0 for each in saved.get("refusals") or ()},
        promises={each["uid"]: Promise._make(map(each.get, Promise._fields)) for each in saved.get("promises") or ()},
    )


def _exact_time(at: float | None) -> str | None:
    return rfc3339_micro(at) if at else None
