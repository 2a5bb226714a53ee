"""Bumps, manual releases, evictions and cancellations, as a pod's annotations tell them.

The protection policy holds the actor to the name of whoever wrote it. But a pod may be older than that policy, and
carry whatever its author liked. Every release of gpuledger has protected the charge, so the annotations count only
beside a charge that names the pod's UID. Whoever writes such a charge removes the ones that did not count.

A cancellation has no such proof, since its author needs no right of ours. It decides nothing in the queue.
"""

from typing import Literal, NamedTuple

from gpuledger.model import names
from gpuledger.model.pods.charge import Eviction
from gpuledger.model.values import Json, seconds

ActionKind = Literal["release", "bump", "evict", "cancel"]

MAX_REASON = 500
"""Characters. The protection policy has the same bound."""
OPERATOR = "gpuledger"

_KEYS: dict[ActionKind, tuple[str, ...]] = {
    "bump": (names.BUMPED_AT, names.BUMPED_BY, names.BUMP_REASON),
    "release": (names.RELEASED_BY, names.RELEASE_REASON),
}
SIGNED_KEYS = (*_KEYS["bump"], *_KEYS["release"])


class Signature(NamedTuple):
    actor: str
    reason: str | None


class Action(NamedTuple):
    at: float
    kind: ActionKind
    actor: str
    reason: str | None


def seal_of(uid: str) -> str:
    """The charge of a bumped pod until its release. It charges nobody."""
    return f'{{"uid":"{uid}"}}'


def read_actions(metadata: Json, released_at: float | None, eviction: Eviction | None) -> tuple[Action, ...]:
    """Oldest first. Pass an eviction only once it is carried out, as until then it can be withdrawn."""
    actions = _signed_actions(metadata, released_at)
    if eviction:
        actions.append(Action(eviction.at, "evict", OPERATOR, f"{eviction.reason}: {eviction.message}"))
    return tuple(actions)


def read_cancellation(annotations: dict[str, str]) -> Action | None:
    """It counts only once the pod has ended, as until then it can be withdrawn."""
    if (actor := annotations.get(names.CANCELLED_BY)) and (at := seconds(annotations.get(names.CANCELLED_AT))):
        return Action(at, "cancel", actor, annotations.get(names.CANCEL_REASON))
    return None


def unproven_keys(annotations: dict[str, str], actions: tuple[Action, ...]) -> tuple[str, ...]:
    """The annotations that claim an action which does not count."""
    proven = {key for action in actions for key in _KEYS.get(action.kind, ())}
    return tuple(key for key in SIGNED_KEYS if key in annotations and key not in proven)


def _signed_actions(metadata: Json, released_at: float | None) -> list[Action]:
    annotations = metadata.get("annotations") or {}
    bumper, releaser = annotations.get(names.BUMPED_BY), annotations.get(names.RELEASED_BY)
    # JSON escapes the quotes in a user's text, so no project or user in the charge can spell this.
    if not (bumper or releaser) or f'"uid":"{metadata.get("uid")}"' not in annotations.get(names.CHARGE, ""):
        return []
    actions = []
    if bumper and (bumped_at := seconds(annotations.get(names.BUMPED_AT))):
        actions.append(Action(bumped_at, "bump", bumper, annotations.get(names.BUMP_REASON)))
        if released_at == bumped_at // 1:  # A release is stamped in whole seconds, and has to sort after the bump.
            released_at = bumped_at + 0.001
    if releaser and released_at:
        actions.append(Action(released_at, "release", releaser, annotations.get(names.RELEASE_REASON)))
    return actions
