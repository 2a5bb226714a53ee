"""Evictions that have really happened. The watch tells which, since the answer to a request can be lost."""

import logging
from collections.abc import Callable

import prometheus_client

from gpuledger.controller.publish.events import Events
from gpuledger.model.pods.pod import Pod

log = logging.getLogger(__name__)

_EVICTIONS = prometheus_client.Counter("gpuledger_evictions", "Pods evicted by this replica.", ["quota", "reason"])


class Evicted:
    def __init__(self, events: Events, now: Callable[[], float], per_minute: int) -> None:
        self._events = events
        self._now = now
        self._per_minute = per_minute
        self._recent: dict[str, float] = {}
        """When each pod was evicted, by any replica, so that a change of leader does not reset the rate limit."""
        self._unannounced: set[str] = set()

    def rate_allows(self, pods: int) -> bool:
        """More than a minute's worth that must go together, such as a large group, get a minute to themselves."""
        self._forget_earlier_minutes()
        return not self._recent or len(self._recent) + pods <= self._per_minute

    def expect(self, uid: str) -> None:
        """Before the request is sent, as the watch can be quicker than the answer."""
        self._unannounced.add(uid)

    def count(self, uid: str) -> None:
        self._recent[uid] = self._now()

    def see(self, pod: Pod, gone: bool) -> None:
        if eviction := pod.eviction:
            self._recent.setdefault(pod.uid, eviction.at)
            self._forget_earlier_minutes()
            if pod.uid in self._unannounced:
                _EVICTIONS.labels(eviction.quota, eviction.reason).inc()
                self._events.note(pod, eviction.reason, f"Evicted by gpuledger. {eviction.message}")
                log.info("Evicted %s/%s (%s). %s", pod.namespace, pod.name, eviction.reason, eviction.message)
        if eviction or gone:
            self._unannounced.discard(pod.uid)

    def _forget_earlier_minutes(self) -> None:
        since = self._now() - 60
        self._recent = {uid: at for uid, at in self._recent.items() if at > since}
