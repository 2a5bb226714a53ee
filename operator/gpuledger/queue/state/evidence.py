"""What others have found out about holders. It expires by itself, so a source that stops leaves nothing behind."""

from collections.abc import Collection

from gpuledger.model.pods.constraints import Constraints
from gpuledger.model.quotas.saved import Promise
from gpuledger.model.requests import Request


class Evidence:
    def __init__(self) -> None:
        self.idle_since: dict[str, float] = {}
        self._idle_until = 0.0
        self.refused_until: dict[str, float] = {}
        """Requests whose eviction was refused, as by a disruption budget."""
        self._failing_until: dict[str, float] = {}
        self.promises: dict[str, Promise] = {}
        """The requests without a node whose victims have gone. Once the time has passed, that was in vain."""
        self.seen: set[str] = set()
        """The projects and models that quotas name, and that were in the cluster at some time."""
        self.awaits_volumes = False
        """Set by a caller that looks volumes up. Nothing is evicted for a pod with volumes until it has."""
        self.volumes: dict[str, list[Constraints]] = {}
        """Which nodes each volume of such a request allows."""

    def set_idle(self, ids: Collection[str], now: float, until: float) -> None:
        self.idle_since, self._idle_until = {each: self.idle_since.get(each, now) for each in ids}, until

    def note_refusal(self, request: Request, until: float, *, whole_namespace: bool = False) -> None:
        self.refused_until[request.id] = until
        if whole_namespace:
            self._failing_until[request.namespace] = until

    def forget(self, request_id: str) -> None:
        self.promises.pop(request_id, None)
        self.volumes.pop(request_id, None)

    def resists_eviction(self, request: Request) -> bool:
        return request.id in self.refused_until or request.namespace in self._failing_until

    def expire(self, now: float) -> None:
        if now >= self._idle_until:
            self.idle_since.clear()
        for known in filter(None, (self.refused_until, self._failing_until)):
            for key in [key for key, until in known.items() if until <= now]:
                del known[key]
