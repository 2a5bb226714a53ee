"""When a pod took its place on a node and when it gave it up, by the API server's clock.

A node's clock may be wrong, so its stamps count only within what the API server's own allow. Every time comes from
the pod, so that a replay, or a first sighting weeks later, gives the same answer.
"""

from collections.abc import Iterable
from typing import NamedTuple

from gpuledger.model.pods.pinning import is_pinned
from gpuledger.model.pods.status import conditions_of, deletion_asked_at, has_ended, termination, was_rejected
from gpuledger.model.values import Json, seconds

_REPORT_SECONDS = 60
"""A kubelet takes up a pod, and reports its end, well within this."""


class Holding(NamedTuple):
    since: float | None = None
    since_is_guess: bool = False
    """The pod no longer shows when it was bound."""
    until: float | None = None
    rejected_at: float | None = None
    """When a kubelet's rejection was reported. It erases every sign of whether the pod had run until then."""
    resized_at: float | None = None


_NOT_YET = Holding()
"""Shared by all the pods that wait."""


def read_holding(body: Json, released_at: float | None, *, gone: bool) -> Holding:
    metadata, status = body["metadata"], body.get("status") or {}
    writes = metadata.get("managedFields") or ()
    resized_at = _latest(write.get("time") for write in writes if write.get("subresource") == "resize")
    reported_at = _latest(write.get("time") for write in writes if _owns(write, "status", "phase"))
    since, is_guess = _binding(body, released_at, reported_at)
    rejected = was_rejected(status)
    if rejected:
        until = _within(seconds(status.get("startTime")) or reported_at, since, reported_at)
    elif has_ended(body):
        until = _end(body, since, reported_at)
    else:
        # Removed by force, with no word from its kubelet.
        until = _within(deletion_asked_at(metadata), reported_at, None) if gone else None
    holding = Holding(since, is_guess, until, reported_at if rejected else None, resized_at)
    return holding if any(holding) else _NOT_YET


def _binding(body: Json, released_at: float | None, reported_at: float | None) -> tuple[float | None, bool]:
    if not body["spec"].get("nodeName"):
        return None, False
    created_at = seconds(body["metadata"].get("creationTimestamp"))
    # Binding sets `nodeName` with no field manager, so a managed one was always there, unless admission took it out.
    is_managed = any(_owns(write, "spec", "nodeName") for write in body["metadata"].get("managedFields") or ())
    if is_managed and not is_pinned(body["spec"], body["spec"]["nodeName"]):
        return created_at, False
    condition = conditions_of(body).get("PodScheduled") or {}
    if condition.get("status") == "True" and (bound_at := seconds(condition.get("lastTransitionTime"))):
        return bound_at, False
    earliest = released_at or created_at
    return _within(seconds((body.get("status") or {}).get("startTime")) or earliest, earliest, reported_at), True


def _end(body: Json, since: float | None, reported_at: float | None) -> float | None:
    """`reported_at` is a bound rather than the answer, since a later change to the status moves it."""
    told, taken_at = _end_by_the_node(body), seconds(body["status"].get("startTime"))
    if told is None or (taken_at and told < taken_at):
        return reported_at
    if since and taken_at and taken_at < since:
        # The node's clock is slow, but it still measures how long the node had the pod.
        told += since - taken_at
        if reported_at and reported_at - told <= _REPORT_SECONDS:
            return reported_at
    if body["metadata"].get("deletionGracePeriodSeconds"):  # Only a pod that has not ended is given one.
        told = max(told, deletion_asked_at(body["metadata"]) or told)
    return _within(told, since, reported_at)


def _end_by_the_node(body: Json) -> float | None:
    status = body["status"]
    inits, apps = (status.get(key) or () for key in ("initContainerStatuses", "containerStatuses"))
    last_exit = _latest(termination(each).get("finishedAt") for each in (*inits, *apps))
    stopped = status.get("reason") or body["metadata"].get("deletionTimestamp")
    all_exited = apps and all(seconds(termination(each).get("finishedAt")) for each in apps)
    init_failed = not stopped and any(termination(each).get("exitCode") for each in inits)
    # A container that is stopped between two tries shows the exit of the last one, which may be minutes old.
    between_tries = stopped and any(each.get("restartCount") for each in (*inits, *apps))
    if (all_exited or init_failed) and not between_tries:
        return last_exit
    return _within(_stopped_at(body), last_exit, None)


def _stopped_at(body: Json) -> float | None:
    status, deadline = body["status"], body["spec"].get("activeDeadlineSeconds")
    if status.get("reason") == "DeadlineExceeded" and deadline and (taken_at := seconds(status.get("startTime"))):
        return taken_at + int(deadline)
    disruption = conditions_of(body).get("DisruptionTarget") or {}
    return seconds(disruption.get("lastTransitionTime")) if disruption.get("status") == "True" else None


def _owns(write: Json, part: str, field: str) -> bool:
    return f"f:{field}" in (write.get("fieldsV1") or {}).get(f"f:{part}", ())


def _latest(stamps: Iterable[str | None]) -> float | None:
    return max(filter(None, map(seconds, stamps)), default=None)


def _within(time: float | None, earliest: float | None, latest: float | None) -> float | None:
    return time and max(min(time, latest or time), earliest or 0)
