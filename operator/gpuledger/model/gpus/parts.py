"""What a pod holds of its node's cards, where that is not simply so many plain GPUs."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Part:
    """Some equal parts of cards, as the pod tells of them. The SQL function `part_sizes` adds what the node knows."""

    count: int
    resource: str | None = None
    """If the node says what a unit of this resource is, its word stands for the rest."""
    share: float | None = None
    memory_mib: float | None = None
    """Each part is the larger of `share` and this part of its card's memory."""
    card: str | None = None
    """Parts with the same `card` are scaled down together while they come to more than one card."""
