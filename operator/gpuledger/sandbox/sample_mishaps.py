"""What goes wrong in the sample history."""

from typing import Literal, NamedTuple

from gpuledger.ledger.rows import Placement
from gpuledger.model.pods.actions import OPERATOR, Action


class Mishap(NamedTuple):
    """Keeps a task from starting."""

    stage: Literal["queued", "pending", "starting"]
    wait_reason: str
    message: str
    reason: str | None = None


class Ending(NamedTuple):
    state: str
    reason: str
    exit_code: int


FULL = Mishap("queued", "full", 'Waiting for room within the limit in GpuQuota "{project}".')
NEVER_STARTS = (
    FULL,
    Mishap("starting", "ImagePullBackOff", 'Container "main" cannot get the image "{project}/trian:2": not found.'),
    Mishap("queued", "too-large", 'Needs more than the limit in GpuQuota "{project}". It waits until that is raised.'),
    Mishap("pending", "Unschedulable", "0/5 nodes are available: 5 Insufficient memory."),
    FULL._replace(reason="DeadlineExceeded"),
    Mishap("starting", "CreateContainerConfigError", 'Container "main" cannot be started: secret "hub" not found.'),
)
CRASH, _OUT_OF_MEMORY = Ending("failed", "Error", 1), Ending("failed", "OOMKilled", 137)
_RECLAIMED = Ending("deleted", "Reclaimed", 143)
BAD_ENDINGS = (_OUT_OF_MEMORY, _OUT_OF_MEMORY, _OUT_OF_MEMORY, Ending("failed", "Evicted", 137), _RECLAIMED)


def waited_in_vain(task: Placement, mishap: Mishap, until: float) -> Placement:
    return task._replace(
        state="deleted",
        reason=mishap.reason,
        wait_reason=mishap.wait_reason,
        wait_message=mishap.message.format(project=task.project),
        wait_version=task.version,
        finished_at=until,
    )


def ended_badly(task: Placement, ending: Ending) -> Placement:
    eviction = Action(task.finished_at or 0, "evict", OPERATOR, "Reclaimed: Its GPUs were lent, and were needed back.")
    return task._replace(**ending._asdict(), actions=(eviction,) if ending == _RECLAIMED else ())
