"""A request's place in line."""

import math
from typing import NamedTuple

from gpuledger.model.requests import Request

_BUMPED = 2**31
"""Above every priority that Kubernetes allows."""


class Place(NamedTuple):
    """The smaller goes first: by priority, then under FairShare by its user's use, then by age."""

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
        return Place(self.minus_priority, gpus, *self[2:])

    def without_share(self) -> "Place":
        """Users' shares compare only within a line."""
        return self if self.user_share == math.inf else self.with_share(0)

    def after_its_priority(self) -> "Place":
        """Behind every request of its own priority, and ahead of all lower ones."""
        return self.with_share(math.inf)

    def before_all(self) -> "Place":
        return self._replace(minus_priority=-math.inf)

    def among_teams(self) -> "Place":
        """Users choose their own priority, so between teams only age counts."""
        return Place(0, 0, *self[2:])


def place_of(request: Request) -> Place:
    priority = _BUMPED + request.bumped_at if request.bumped_at else request.priority
    return Place(-priority, 0, request.created_at, request.name, request.namespace, request.id)
