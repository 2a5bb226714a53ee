"""How far a pod has got, and when. Every time comes from the pod, so that a replay gives the same answer."""

from typing import NamedTuple

from gpuledger.model import names
from gpuledger.model.gpus.resources import GpuResources
from gpuledger.model.pods.holding import Holding
from gpuledger.model.pods.status import (
    ENDED_PHASES,
    ORDINARY_WAITS,
    conditions_of,
    deletion_asked_at,
    has_ended,
    main_status,
    termination,
)
from gpuledger.model.values import Json, seconds


class Lifecycle(NamedTuple):
    state: str
    created_at: float | None = None
    released_at: float | None = None
    scheduled_at: float | None = None
    started_at: float | None = None
    finished_at: float | None = None
    reason: str | None = None
    exit_code: int | None = None


def read_lifecycle(
    body: Json, resources: GpuResources, holding: Holding, released_at: float | None, *, is_gated: bool, gone: bool
) -> Lifecycle:
    metadata, status = body["metadata"], body.get("status") or {}
    conditions = conditions_of(body)
    created_at = seconds(metadata.get("creationTimestamp"))
    main = main_status(body, resources)
    started_at = _first_start(main)
    ended = has_ended(body)
    finished_at = _finish(main, status, conditions) if ended else None
    asked_at = deletion_asked_at(metadata)
    if ended and not _deleted_before_end(metadata, asked_at, holding.until or finished_at):
        state = ENDED_PHASES[status["phase"]]
    elif gone or asked_at:
        state = "deleted"
        if gone and not finished_at:
            finished_at = seconds(termination(main).get("finishedAt")) or asked_at
    else:
        state = _live_state(body, is_gated=is_gated, started=started_at is not None)
    reason, exit_code = _outcome(main, status, conditions) if ended or state == "deleted" else (None, None)
    return Lifecycle(
        state=state,
        created_at=created_at,
        released_at=released_at,
        scheduled_at=holding.since,
        started_at=started_at,
        finished_at=finished_at,
        reason=reason,
        exit_code=exit_code,
    )


def _live_state(body: Json, *, is_gated: bool, started: bool) -> str:
    if started or (body.get("status") or {}).get("phase") == "Running":
        return "running"
    if body["spec"].get("nodeName"):
        return "starting"
    return "queued" if is_gated else "pending"


def _first_start(container: Json) -> float | None:
    states = (container.get("lastState") or {}, container.get("state") or {})
    starts = (seconds(detail.get("startedAt")) for state in states for detail in state.values())
    return min(filter(None, starts), default=None)


def _finish(main: Json, status: Json, conditions: dict[str, Json]) -> float | None:
    if finished_at := seconds(termination(main).get("finishedAt")):
        return finished_at
    others = (*(status.get("initContainerStatuses") or ()), *(status.get("containerStatuses") or ()))
    stamps = [termination(each).get("finishedAt") for each in others]
    stamps.append(conditions.get("DisruptionTarget", {}).get("lastTransitionTime"))
    if (ready := conditions.get("Ready", {})).get("status") == "False":
        stamps.append(ready.get("lastTransitionTime"))
    return max(filter(None, map(seconds, stamps)), default=None)


def _deleted_before_end(metadata: Json, asked_at: float | None, ended_at: float | None) -> bool:
    # The API server gives a pod that has ended no grace period, which settles what whole seconds cannot.
    return asked_at is not None and bool(metadata.get("deletionGracePeriodSeconds") or asked_at < (ended_at or 0))


def _outcome(main: Json, status: Json, conditions: dict[str, Json]) -> tuple[str | None, int | None]:
    init_ends = map(termination, status.get("initContainerStatuses") or ())
    end = termination(main) or next((each for each in init_ends if each.get("exitCode")), {})
    disruption = conditions.get("DisruptionTarget", {})
    waiting = ((main.get("state") or {}).get("waiting") or {}).get("reason")
    reasons = (
        status.get("reason") if status.get("reason") != names.QUEUED else None,
        disruption.get("reason") if disruption.get("status") == "True" else None,
        end.get("reason"),
        waiting if waiting not in ORDINARY_WAITS else None,
    )
    return next(filter(None, reasons), None), end.get("exitCode")
