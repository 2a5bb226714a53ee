"""Each cause of a wait or a bad end in plain words, with what the task's owner can do about it."""

from typing import NamedTuple


class Cause(NamedTuple):
    words: str
    remedy: str | None = None


_WAIT, _QUOTA, _LESS, _ADMIN = "wait", "wait, or ask for quota", "ask for fewer GPUs", "tell an admin"
_IMAGE = Cause("image cannot be pulled", "fix the image")
_CANNOT_START = Cause("container cannot be started", "fix the pod's settings")
_CAUSES = {
    "quota": Cause("held by a quota", _QUOTA),
    "full": Cause("quota full", _QUOTA),
    "user-limit": Cause("user's limit", "wait, or end other runs of yours"),
    "project-limit": Cause("project's limit", _QUOTA),
    "reserved": Cause("kept for a larger pod", _WAIT),
    "guarantee": Cause("kept for a guarantee", _WAIT),
    "too-large": Cause("too large", f"{_LESS}, or for quota"),
    "crowded-out": Cause("crowded out", f"{_LESS}, or for a guarantee"),
    "budget": Cause("budget spent", "wait for the next period, or ask for budget"),
    "unevictable-limit": Cause("may not borrow", "let it be evicted, or wait"),
    "not-lent": Cause("idle GPUs are not lent", _QUOTA),
    "eviction-refused": Cause("eviction refused", "loosen the team's disruption budget"),
    "other-gate": Cause("another gate", "ask who owns that gate"),
    "claim": Cause("its claim", "check its ResourceClaim"),
    "refused": Cause("release refused", _ADMIN),
    "gathering": Cause("group gathers", _WAIT),
    "has-room": Cause("has room"),
    "no-node": Cause("no node yet", _WAIT),
    "starting": Cause("container not started yet"),
    "Unschedulable": Cause("no node fits", "ask for less, or wait for a node"),
    "SchedulerError": Cause("scheduler failed", _ADMIN),
    **dict.fromkeys(("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"), _IMAGE),
    **dict.fromkeys(("CreateContainerConfigError", "CreateContainerError"), _CANNOT_START),
    **dict.fromkeys(("RunContainerError", "StartError", "ContainerCannotRun"), _CANNOT_START),
    "CrashLoopBackOff": Cause("keeps crashing", "read its log"),
    "UnexpectedAdmissionError": Cause("its node rejected it", "submit it again"),
    "Error": Cause("exited with an error", "read its log"),
    "OOMKilled": Cause("out of memory", "ask for more memory"),
    "DeadlineExceeded": Cause("deadline passed", "raise the deadline"),
    "Evicted": Cause("evicted by its node", "submit it again"),
    "EvictionByEvictionAPI": Cause("evicted, as by a drain", "submit it again"),
    "PreemptionByScheduler": Cause("preempted", "submit it again"),
    **dict.fromkeys(("DeletionByPodGC", "DeletionByTaintManager"), Cause("its node was lost", "submit it again")),
    **dict.fromkeys(("Terminated", "TerminationByKubelet"), Cause("stopped by its node", "submit it again")),
    "Preempted": Cause("evicted for a higher priority of its team", "submit it again"),
    "Reclaimed": Cause("evicted: its GPUs were lent", "submit it again"),
    "StartTimeout": Cause("evicted: too slow to start"),
    "RunTimeout": Cause("evicted: ran too long", "split the work, or ask for a longer time-out"),
    "Idle": Cause("evicted: its GPUs were idle"),
    "Cancelled": Cause("cancelled"),
    "failed": Cause("failed", "read its log"),
    "deleted": Cause("deleted while it ran"),
    "lost": Cause("ended while nothing recorded"),
}
_ENDED_WHILE_WAITING = {"no-node": Cause("had no node"), "starting": Cause("container had not started")}
_ENDINGS = ("DeadlineExceeded", "StartTimeout", "Reclaimed", "Preempted", "Cancelled")
"""Reasons that end a wait, and are not its cause."""


def cause_of(code: str) -> Cause:
    """A code that we do not know is shown as it is."""
    if code.startswith("OutOf"):
        return Cause(f"its node had no free {code.removeprefix('OutOf')}", "submit it again")
    return _CAUSES.get(code) or Cause(code)


def explained(code: str | None, reason: str | None, *, is_over: bool) -> Cause | None:
    """`code` and `reason` are the columns `cause` and `reason`."""
    if code is None:
        return None
    words, remedy = (is_over and _ENDED_WHILE_WAITING.get(code)) or cause_of(code)
    if reason in _ENDINGS and reason != code:
        words = f"{words}, then {cause_of(reason).words}"
    if is_over and remedy and remedy.startswith(_WAIT):
        remedy = "submit it again" + (remedy[remedy.index(",") :] if "," in remedy else "")
    return Cause(words, None if reason == "Cancelled" else remedy)
