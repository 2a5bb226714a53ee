"""Judges each eviction in the lab by the pods as they were just before it. It shares no code with the queue."""

import json
import time
from collections import Counter, deque
from datetime import datetime
from typing import NamedTuple

from tests.faults.soak.lab import AFTER, GUARANTEED, LIMIT, RUN, START, TEAMS, gpus_of

REASONS = ("Reclaimed", "StartTimeout", "RunTimeout")
VIEW_SECONDS = 5
"""The oldest view on which docs/troubleshooting/operator.md lets an eviction begin."""
CLOCK_SECONDS = 1
"""A replica whose clock is wrong has only the API server's, in whole seconds."""


class _Pod(NamedTuple):
    name: str
    team: str
    gpus: int
    unit: str
    """Its group, or else its own name."""
    size: int
    created_at: float
    released_at: float | None
    started_at: float | None
    is_leaving: bool


class _Moment(NamedTuple):
    at: float
    pods: tuple[_Pod, ...]
    evicted_since: list[_Pod]


class Witness:
    def __init__(self):
        self._pods = {}
        self._moments = deque()
        self._judged = set()
        self._doomed = {}
        """The reason for each pod whose group has lost a member."""
        self.evictions = Counter()
        self.group_members = 0
        self.wrongs = []

    def see(self, bodies, gone):
        for body in bodies:
            if was_evicted(body) and body["metadata"]["uid"] not in self._judged:
                self._judged.add(body["metadata"]["uid"])
                self._judge(_read(body), intent_of(body))
        self._pods |= {body["metadata"]["uid"]: _read(body) for body in bodies}
        for uid in gone | {b["metadata"]["uid"] for b in bodies if b["status"]["phase"] in ("Succeeded", "Failed")}:
            self._pods.pop(uid, None)
        self._moments.append(_Moment(time.time(), tuple(self._pods.values()), []))
        while len(self._moments) > 1 and self._moments[1].at < time.time() - VIEW_SECONDS:
            self._moments.popleft()

    def _judge(self, victim, reason):
        self.evictions[reason] += 1
        self.group_members += victim.size > 1
        if victim.name in self._doomed:
            wrong = self._doomed[victim.name] != reason and "the rest of a group was left running"
        else:
            fellows = [pod for pod in _staying(self._pods.values()) if pod.unit == victim.unit] or [victim]
            wrong = self._wrong_with(victim, reason)
            self._doomed |= dict.fromkeys((pod.name for pod in fellows), reason)
            for moment in self._moments:
                moment.evicted_since.extend(fellows)
        if wrong:
            others = "\n".join(map(str, self._pods.values()))
            self.wrongs.append(f"{time.strftime('%X')}: {victim.name} was evicted ({reason}), but {wrong}.\n{others}")

    def _wrong_with(self, victim, reason):
        if reason == "Reclaimed":
            borrowing = [moment for moment in self._moments if _borrowed(moment, victim.team) > 0]
            if not borrowing:
                return "its team was within its guarantee"
            return not any(_shortage(moment) > 0 for moment in borrowing) and "no need explains it"
        seen = (pod for moment in self._moments for pod in _staying(moment.pods) if pod.unit == victim.unit)
        now = time.time() + CLOCK_SECONDS
        if reason == "StartTimeout":
            is_due = any(not pod.started_at and now - pod.released_at > START for pod in seen)
        else:
            is_due = reason == "RunTimeout" and any(pod.started_at and now - pod.started_at > RUN for pod in seen)
        return not is_due and "it was not overdue"


def was_evicted(body):
    """A pod that finished just before the eviction came has lost nothing, and is given no grace period."""
    is_marked = any(each.get("reason") == "EvictionByEvictionAPI" for each in body["status"].get("conditions", ()))
    metadata, has_succeeded = body["metadata"], body["status"]["phase"] == "Succeeded"
    was_over = has_succeeded and not metadata.get("deletionGracePeriodSeconds")
    return is_marked and "deletionTimestamp" in metadata and not was_over


def intent_of(body):
    charge = json.loads(body["metadata"]["annotations"].get("gpuledger.io/charge", "{}"))
    return charge.get("eviction", {}).get("reason", "no reason given")


def _staying(pods):
    return [pod for pod in pods if pod.released_at and not pod.is_leaving]


def _kept(moment):
    """Whatever has been evicted since counts as given back, so that no need explains two rounds."""
    evicted = {pod.name for pod in moment.evicted_since}
    return [pod for pod in _staying(moment.pods) if pod.name not in evicted]


def _borrowed(moment, team):
    return sum(pod.gpus for pod in _kept(moment) if pod.team == team) - GUARANTEED


def _shortage(moment):
    """GPUs that pods have waited for within their guarantees, less those that are free or on their way back."""
    kept = _kept(moment)
    members = Counter(pod.unit for pod in kept)
    taken = sum({pod.unit: pod.gpus * max(pod.size, members[pod.unit]) for pod in kept}.values())
    due = [p for p in moment.pods if not p.released_at and time.time() + CLOCK_SECONDS - p.created_at >= AFTER]
    needed = 0
    for team in TEAMS:
        room = GUARANTEED - sum(pod.gpus for pod in moment.pods if pod.released_at and pod.team == team)
        units = {pod.unit: pod.gpus * pod.size for pod in due if pod.team == team and pod.unit not in members}
        needed += max(min(room, sum(gpus for gpus in units.values() if gpus <= room)), 0)
    return needed and needed - (LIMIT - taken)


def _read(body):
    metadata, labels = body["metadata"], body["metadata"]["labels"]
    states = [each["state"] for each in body["status"].get("containerStatuses", ())]
    return _Pod(
        name=metadata["name"],
        team=labels["gpuledger.io/project"],
        gpus=gpus_of(body),
        unit=labels.get("gpuledger.io/group", metadata["name"]),
        size=int(labels.get("gpuledger.io/group-size", 1)),
        created_at=_seconds(metadata["creationTimestamp"]),
        released_at=_seconds(metadata["annotations"].get("gpuledger.io/released-at")),
        started_at=_seconds(states[0].get("running", {}).get("startedAt")) if states else None,
        is_leaving="deletionTimestamp" in metadata,
    )


def _seconds(stamp):
    return stamp and datetime.fromisoformat(stamp).timestamp()
