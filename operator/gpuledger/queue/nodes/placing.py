"""Where a pod or a group fits now, whether it ever could, and which nodes to keep for it until then."""

from collections.abc import Iterator, Set
from itertools import chain
from typing import NamedTuple

from gpuledger.model.requests import UNNAMED
from gpuledger.queue.nodes.fleet import Fleet
from gpuledger.queue.nodes.room import Room, Table
from gpuledger.queue.nodes.wants import Want, Wants


class Area(NamedTuple):
    """The nodes that share one value of a group's topology label, or all."""

    value: str | None = None
    nodes: Set[str] | None = None

    def for_pod(self, fleet: Fleet, want: Want) -> Set[str]:
        return fleet.allowed(want) if self.nodes is None else self.nodes & fleet.allowed(want)


class Placement(NamedTuple):
    pods: list[tuple[Want, str]]
    within: str | None = None

    @property
    def nodes(self) -> set[str]:
        return {node for _, node in self.pods}

    def node_of(self, want: Want) -> str:
        return next(node for each, node in self.pods if each == want)

    def take_from(self, room: Room) -> None:
        for want, node in self.pods:
            room.add(node, want.takes, -1)


def areas(fleet: Fleet, room: Room, wants: Wants) -> list[Area]:
    """The fullest first."""
    if not wants.topology:
        return [Area()]
    nodes = fleet.by_label(wants.topology, set().union(*(fleet.allowed(want) for want, _ in wants.pods)))
    if wants.within:
        return [Area(wants.within, nodes.get(wants.within, set()))]
    free = {value: sum(room.free(node)[UNNAMED] for node in each) for value, each in nodes.items()}
    return [Area(value, nodes[value]) for value in sorted(nodes, key=lambda value: (free[value], value))]


def hardest_first(fleet: Fleet, wants: Wants) -> list[tuple[Want, int]]:
    """Those that fewer nodes allow, and then the larger."""
    if len(wants.pods) < 2:
        return list(wants.pods)
    return sorted(
        wants.pods, key=lambda pods: (-len(fleet.allowed(pods[0])), pods[0].gpus, pods[0].takes), reverse=True
    )


def find(fleet: Fleet, room: Room | None, wants: Wants) -> Placement | None:
    """In `room`, which it leaves as it is, or else on the nodes as they are. A started group goes as far as it can."""
    found = find_whole(fleet, room, wants) if room else _find_in(fleet, fleet.now, wants)
    found = found or _find_by_preemption(fleet, room or Room(fleet.now), wants)
    if not found and wants.has_started and (alone := wants.first_alone()) != wants:
        return find(fleet, room, alone)
    return found


def could_ever_fit(fleet: Fleet, wants: Wants, *, services_stay: bool = True) -> bool:
    """Once all tasks have ended."""
    table = fleet.once_tasks_end if services_stay else fleet.empty
    return bool(_find_in(fleet, table, wants.first_alone() if wants.has_started else wants))


def needs_no_new_node(fleet: Fleet, wants: Wants) -> bool:
    """Though it cannot fit, there is cause to hold it that does not rest on a guess that no node will come."""
    if any(could_ever_fit(fleet, wants.on_model(model)) for model in wants.choices if model is not None):
        return True
    idle, first = Room(fleet.once_tasks_end), wants.first
    if first.footprint.may_preempt:  # The scheduler would kill these services for it.
        lower = (nodes for (holds, priority), nodes in fleet.by_priority.items() if holds and priority < first.priority)
        for load in (fleet.loads[pod] for node in set[str]().union(*lower) for pod in fleet.on_node[node]):
            if load.is_lasting and load.priority < first.priority:
                idle.add(load.node, load.takes, +1)
    if not find_whole(fleet, idle, wants.first_alone()):
        return False
    # Or a drain would leave half of a group running.
    return bool(
        find_whole(fleet, idle, wants._replace(pods=tuple((want.after_outages(), n) for want, n in wants.pods)))
    )


def keep(fleet: Fleet, soon: Room, idle: Room, wants: Wants) -> Placement | None:
    """Chooses the nodes that are nearest to taking it, and takes its room from both.

    `soon` is without the pods that are leaving, and `idle` is without all tasks.
    """
    if found := find_whole(fleet, soon, wants):
        found.take_from(soon)
        found.take_from(idle)
        return found
    for area in reversed(areas(fleet, soon, wants)):
        if _fill(fleet, idle.copy(), wants, area):
            pods = [
                (want, node)
                for want, count in hardest_first(fleet, wants)
                for node in _nearest(fleet, soon, idle, want, count, area)
            ]
            return Placement(pods, area.value)
    return None


def _nearest(fleet: Fleet, soon: Room, idle: Room, want: Want, count: int, area: Area) -> Iterator[str]:
    among = area.for_pod(fleet, want)
    for node in soon.pack(want, count, among):
        idle.add(node, want.takes, -1)
        count -= 1
        yield node
    # Pods without GPUs are not held, so a node on which they are in the way may never get emptier.
    draining = (node for node in soon.emptiest_first(want, among) if fleet.without_gpu_tasks(node).fits(want.needs))
    for node in chain(draining, soon.emptiest_first(want, among)):
        if not count:
            return
        for _ in idle.fill(node, want, count):
            soon.add(node, want.takes, -1)
            count -= 1
            yield node


def _find_in(fleet: Fleet, table: Table, wants: Wants) -> Placement | None:
    """A full cluster is asked the same again and again, so it looks at all nodes only if one has come to suit."""
    gained = table.gained_since_miss(wants)
    suits = (
        node in fleet.allowed(want) and table.free[node].fits(want.needs)
        for node in gained or ()
        for want, _ in wants.pods
    )
    if not (found := find_whole(fleet, Room(table), wants) if gained is None or any(suits) else None):
        table.note_miss(wants)
    return found


def find_whole(fleet: Fleet, room: Room, wants: Wants) -> Placement | None:
    """All its pods, in room that is free."""
    return next(filter(None, (_fill(fleet, room.copy(), wants, area) for area in areas(fleet, room, wants))), None)


def _fill(fleet: Fleet, room: Room, wants: Wants, area: Area) -> Placement | None:
    pods = []
    for want, count in hardest_first(fleet, wants):
        if len(nodes := room.pack(want, count, area.for_pod(fleet, want))) < count:
            return None
        pods += [(want, node) for node in nodes]
    return Placement(pods, area.value)


def _find_by_preemption(fleet: Fleet, room: Room, wants: Wants) -> Placement | None:
    """The scheduler kills the pods of the lowest priority that it can. None of those may hold quota."""
    want = wants.first
    lower = sorted((priority, not holds) for holds, priority in fleet.by_priority if priority < want.priority)
    if not (lower and want.footprint.may_preempt):
        return None
    room, allowed, has_changed = room.copy(), fleet.allowed(want), False
    for priority, is_spare in lower:
        if (nodes := allowed & fleet.by_priority[not is_spare, priority].keys()) and not is_spare:
            break
        for load in (fleet.loads[pod] for node in nodes for pod in fleet.on_node[node]):
            if load.priority == priority:
                room.add(load.node, load.takes, +1)
                has_changed = True
    return find_whole(fleet, room, wants) if has_changed else None
