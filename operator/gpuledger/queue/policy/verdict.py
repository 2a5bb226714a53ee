"""The answer of `check`."""

from typing import Literal, NamedTuple

from gpuledger.queue.lanes.places import Place
from gpuledger.queue.quotas.accounts import Account

Reason = Literal[
    "other-gate", "claim", "refused", "gathering",  # It is not in line.
    "too-large", "budget",  # No freed GPU would help.
    "full", "user-limit", "project-limit", "unevictable-limit",  # An account lacks room.
    "crowded-out", "eviction-refused", "not-lent",  # Its pool will not lend to it.
    "no-node",  # Its nodes are fixed, and none can take it.
    "reserved", "guarantee",  # The room is kept for another.
]  # fmt: skip

HOPELESS = ("too-large", "budget")
LACK_OF_ROOM: dict[str, Reason] = {
    "total": "full",
    "user": "user-limit",
    "project": "project-limit",
    "unevictable": "unevictable-limit",
}


class Wait(NamedTuple):
    """One thing that holds a request."""

    reason: Reason
    account: Account | None = None
    lacks: int = 0
    """GPUs, in that account."""
    kept_for: Place | None = None
    on_nodes: bool = False
    """What it lacks, or what is kept, is room on nodes."""

    @property
    def in_line(self) -> bool:
        """Whether time alone will bring its turn."""
        return self.reason == "gathering" or (self.account is not None and self.reason != "too-large")


class Verdict(NamedTuple):
    waits: tuple[Wait, ...] = ()
    """The most telling first."""

    @property
    def fits(self) -> bool:
        return not self.waits

    @property
    def lasting(self) -> list[Wait]:
        """Those that are worth a write to the pod or the ledger."""
        return [wait for wait in self.waits if wait.reason != "gathering"]
