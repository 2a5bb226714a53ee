"""The order in which waiting requests are released: within a line, and among the teams of a pool."""

from typing import NamedTuple

from gpuledger.model.requests import Request

_BUMPED = 2**31
"""Above every priority that Kubernetes allows."""
_DIGITS = 8
"""Two histories that differ only by rounding, as across a restart, must come to one order."""


class Place(NamedTuple):
    """The smaller goes first."""

    minus_priority: float
    user_share: float
    created_at: float
    name: str
    namespace: str
    id: str

    @property
    def is_bumped(self) -> bool:
        return -self.minus_priority >= _BUMPED

    def with_share(self, gpus: float) -> "Place":
        """Under FairShare, given what its user holds now plus their recent mean."""
        return self._replace(user_share=round(gpus, _DIGITS))

    def after_its_priority(self) -> "Place":
        """Behind every request of its own priority, and ahead of all lower ones."""
        return self._replace(user_share=float("inf"))

    def before_all(self) -> "Place":
        return self._replace(minus_priority=float("-inf"))

    def among_teams(self) -> "Place":
        """Users choose their own priority, so between teams only age counts."""
        return self._replace(minus_priority=0, user_share=0)


def place_of(request: Request) -> Place:
    priority = _BUMPED + request.bumped_at if request.bumped_at else request.priority
    return Place(-priority, 0, request.created_at, request.name, request.namespace, request.id)


def team_share(gpus: float, weight: float) -> float:
    """The team with the least borrows next, given what it borrows now plus its recent mean."""
    return round(gpus / weight, _DIGITS)
