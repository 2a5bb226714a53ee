"""The pods as the watch last showed them, with what the leader knows ahead of the watch laid over them."""

import math
import time
from collections.abc import Collection

from gpuledger.model.pods.charge import Charge, Eviction
from gpuledger.model.pods.pod import Pod
from gpuledger.model.requests import GroupKey, Request, request_of
from gpuledger.queue import Queue

_NO_ANNOTATIONS: dict[str, str] = {}


class Pods:
    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self.by_uid: dict[str, Pod] = {}
        """Those that the queue counts, or that show a mark."""
        self.held_since: dict[str, float] = {}
        """When this replica first saw each held pod, by the monotonic clock."""
        self.unmarked_at: dict[str, float] = {}
        """When someone else took the mark off a pod that is still held."""
        self._released_at = -math.inf
        self.refused: set[str] = set()
        self._releases: dict[str, Request] = {}
        self._releases_in_group: dict[GroupKey, set[str]] = {}
        self._charges: dict[str, Charge] = {}
        self._evictions: dict[str, Eviction | None] = {}
        """What this leader has decided or withdrawn. It outranks the intent that the pod shows."""
        self._refusals: dict[str, str | None] = {}
        """Why a release was refused, or None once a trial has succeeded. It outranks what the pod shows."""

    @property
    def is_releasing(self) -> bool:
        """In the last second. Writes that can wait then leave the API server to the releases."""
        return time.monotonic() - self._released_at < 1

    def put(self, pod: Pod) -> None:
        if pod.is_gated and not pod.ended:
            self.held_since.setdefault(pod.uid, time.monotonic())
        else:
            self._end_release(pod.uid)
            self.held_since.pop(pod.uid, None)
            self._refusals.pop(pod.uid, None)
        if (assumed := self._charges.get(pod.uid)) and pod.charge and assumed.booking == pod.charge.booking:
            del self._charges[pod.uid]
        known = self.by_uid.get(pod.uid, pod)
        self.unmarked_at.pop(pod.uid, None)
        if pod.is_gated and known.queued_message and pod.queued_message is None and pod.uid not in self._releases:
            self.unmarked_at[pod.uid] = time.monotonic()
        # Only the ledger needs annotations. Every index holds the first copy of the UID and name, so keep no second.
        self.by_uid[pod.uid] = pod._replace(uid=known.uid, name=known.name, annotations=_NO_ANNOTATIONS)
        self._count(pod.uid)
        if pod.uid not in self._queue.entries and pod.queued_message is None:
            self.remove(pod.uid)

    def remove(self, uid: str) -> None:
        self._end_release(uid)
        for known in (self.by_uid, self.held_since, self.unmarked_at, self._charges, self._evictions, self._refusals):
            known.pop(uid, None)
        self.refused.discard(uid)
        self._queue.remove(uid)

    def assume_release(self, request: Request) -> None:
        """Keeps it counted as released until the watch shows that, whatever older events come first."""
        self._releases[request.id], self._released_at = request, time.monotonic()
        if key := request.charged_group:
            self._releases_in_group.setdefault(key, set()).add(request.id)

    def assume_charge(self, uid: str, charge: Charge) -> None:
        self._charges[uid] = charge

    def assume_eviction(self, uid: str, eviction: Eviction | None) -> None:
        if uid in self.by_uid:
            self._evictions[uid] = eviction
            self._count(uid)

    def assumed_release(self, uid: str) -> Request | None:
        return self._releases.get(uid)

    def unconfirmed_releases(self) -> Collection[str]:
        return self._releases.keys()

    def charge_to_write(self, uid: str) -> Charge | None:
        """None while a release in its group may yet fail, since the booking would then not be spent after all."""
        entry = self._queue.entries.get(uid)
        if not entry or entry.request.charged_group in self._releases_in_group:
            return None
        return entry.request.charge if uid in self._charges or self._shows_withdrawn_intent(uid) else None

    def awaiting_charges(self) -> list[str]:
        return [*self._charges, *filter(self._shows_withdrawn_intent, self._evictions)]

    def take_back(self, request: Request) -> None:
        """For a release that is sure not to have landed. A later release of the same pod stands."""
        if self._releases.get(request.id) is not request:
            return
        self._end_release(request.id)
        if key := request.charged_group:
            entries = self._queue.entries
            for fellow in [each for each in self._charges if entries[each].request.charged_group == key]:
                del self._charges[fellow]
                self._count(fellow)
        self._count(request.id)

    def set_refusal(self, uid: str, refusal: str | None) -> None:
        """A refused pod is out of line: it holds no GPUs, and none are kept for it."""
        if uid in self.by_uid and self.by_uid[uid].is_gated:
            self._refusals[uid] = refusal
            self._count(uid)

    def forget_assumptions(self) -> None:
        """At the start of a term, when the watch has shown every write of the last."""
        assumed = {*self._releases, *self._charges, *self._evictions, *self._refusals}
        for known in (self._releases, self._releases_in_group, self._charges, self._evictions, self._refusals):
            known.clear()
        for uid in assumed:
            self._count(uid)

    def _shows_withdrawn_intent(self, uid: str) -> bool:
        pod = self.by_uid[uid]
        is_withdrawn = uid in self._evictions and not self._evictions[uid]
        return is_withdrawn and bool(pod.charge and pod.charge.eviction) and not pod.eviction

    def _end_release(self, uid: str) -> None:
        request = self._releases.pop(uid, None)
        if request and (key := request.charged_group):
            self._releases_in_group[key].remove(uid)
            if not self._releases_in_group[key]:
                del self._releases_in_group[key]

    def _count(self, uid: str) -> None:
        pod = self.by_uid[uid]
        request = self._releases.get(uid) or request_of(pod)
        if pod.gpus > request.gpus:  # A claim has passed to it while its release is on the way.
            request = request._replace(gpus=pod.gpus)
        if uid in self._charges:
            request = request._replace(charge=self._charges[uid]._replace(eviction=request.eviction))
        if uid in self._evictions and not request.is_gated and (request.charge or self._evictions[uid]):
            charge = request.charge or self._queue.charge_for(request)
            request = request._replace(charge=charge._replace(eviction=self._evictions[uid]))
        if uid in self._refusals and request.stage in ("waiting", "refused"):
            refusal = self._refusals[uid]
            request = request._replace(stage="waiting" if refusal is None else "refused", obstacle=refusal)
        (self.refused.add if request.stage == "refused" else self.refused.discard)(uid)
        self._queue.put(request)
