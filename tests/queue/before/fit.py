"""Whether a request fits an account."""

from functools import lru_cache
from typing import NamedTuple

from tests.queue.before.accounts import Room


class Demand(NamedTuple):
    """What releasing a request would take."""

    gpus: int
    unbooked: int
    """GPUs that no booking covers yet. For the request that opens a group's booking, those of its fellows too."""
    whole: int
    """The least limit under which it could ever start."""
    completes_group: bool = False
    at_most: int = 0
    """All that its group could come to hold, if it starts a group that cannot book all that it will need."""

    @property
    def yields(self) -> bool:
        """To GPUs that are kept for others. A started group does not: they may wait for the very GPUs that it holds."""
        return bool(self.unbooked) and not self.completes_group


@lru_cache(maxsize=256)
def alone(gpus: int) -> Demand:
    """Of a request that is in no group."""
    return Demand(gpus, gpus, gpus)


def fits(demand: Demand, room: Room) -> bool:
    """Even a booked member never takes real use past a limit."""
    free = room.limit - room.used
    if room.closed and not demand.completes_group:
        return False
    if demand.at_most and risks_deadlock(demand, room):
        return False
    return demand.gpus <= free and (not demand.unbooked or demand.unbooked <= free - room.booked)


def risks_deadlock(demand: Demand, room: Room) -> bool:
    """One group of unknown needs gets them met in the end. Two might each wait for the GPUs that the other holds."""
    return bool(demand.at_most and room.unsettled) and demand.at_most + room.unsettled > room.limit


def could_fit(demand: Demand, room: Room) -> bool:
    """If not, no amount of waiting helps, only a higher limit or a new budget."""
    return (demand.whole <= room.limit and not room.closed) or fits(demand, room)


def after(demand: Demand, room: Room) -> Room:
    booked = room.booked + demand.unbooked - demand.gpus
    return Room(room.limit, room.used + demand.gpus, booked, room.closed, room.unsettled + demand.at_most)
