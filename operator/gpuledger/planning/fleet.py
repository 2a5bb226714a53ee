"""The nodes that a replay runs on: as recorded, as `--nodes` gives them, or of another size."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, repeat
from typing import NamedTuple

from gpuledger.errors import UserError
from gpuledger.model.gpus.models import model_of_product
from gpuledger.model.nodes.node import Machine, Node

MAX_GPUS = 1_000_000
"""As in the CRD."""
MAX_NODES = 20_000
_KIND = re.compile(r"([0-9]{1,9}) ?[xX\N{MULTIPLICATION SIGN}] ?([0-9]{1,9})(?: ?:(.+))?")


class Stay(NamedTuple):
    """A time for which a node was usable."""

    node: str
    gpus: int
    model: str | None = None
    """One with no model serves any task."""
    since: float = -math.inf
    until: float = math.inf
    on_demand: bool = False
    """It is there at once when a pod needs it, and counts as capacity only while it has one."""

    def serves(self, models: Sequence[str]) -> bool:
        return not models or not self.model or self.model in models

    def as_node(self) -> Node:
        machine = Machine(gpu_model=self.model, node_gpus=self.gpus)
        return Node(self.node, self.node, 0, None, machine, self.gpus, schedulable=True)


Fleet = Sequence[Stay]
ONE_LARGE_NODE = "cluster"


def read_fleet(text: str) -> Fleet:
    """From a text such as `4x8:H100,2x8:A100`."""
    kinds = []
    for part in text.split(","):
        if not (found := _KIND.fullmatch(part.strip())) or not (int(found[1]) and int(found[2])):
            raise UserError(f"--nodes has {part.strip()!r}. Write nodes x GPUs, as in 210x8 or 4x8:H100,2x8:A100.")
        kinds.append((int(found[1]), int(found[2]), found[3] and model_of_product(found[3].strip())))
    if sum(count * gpus for count, gpus, _ in kinds) > MAX_GPUS:
        raise UserError(f"--nodes has more than {MAX_GPUS:,} GPUs.")
    return _numbered(chain.from_iterable(repeat((gpus, model), count) for count, gpus, model in kinds))


def levels(spans: Iterable[tuple[float, float, int]]) -> Iterator[tuple[float, int]]:
    """The sum of GPUs that each count from one time until another, from each time on at which it changes."""
    steps: defaultdict[float, int] = defaultdict(int)
    for since, until, gpus in spans:
        steps[since] += gpus
        steps[until] -= gpus
    times = sorted(steps)
    return zip(times, accumulate(map(steps.__getitem__, times)), strict=True)


def peak(spans: Iterable[tuple[float, float, int]]) -> int:
    return max((gpus for _, gpus in levels(spans)), default=0)


def most_gpus(fleet: Fleet) -> int:
    return peak((stay.since, stay.until, stay.gpus) for stay in fleet)


def as_autoscaled(fleet: Fleet) -> Fleet:
    """An autoscaler would have followed the replay, and not the past. So what it managed comes on demand."""
    kinds = _by_kind(fleet).values()
    return [stay for stays in kinds for stay in (_at_its_most(stays, True) if _is_autoscaled(stays) else stays)]


def resized(fleet: Fleet, gpus: int) -> Fleet:
    """That many GPUs throughout. The largest nodes are kept or added to, and the last one has what is left."""
    steady = [stay for stays in _by_kind(fleet).values() for stay in _at_its_most(stays)]
    if sum(stay.gpus for stay in steady) == gpus:
        return steady
    if not steady or steady[0].node == ONE_LARGE_NODE:
        return [Stay(ONE_LARGE_NODE, gpus)]
    sizes = sorted((stay.gpus for stay in steady), reverse=True)
    # Nothing tells how much of each model there would be.
    model = steady[0].model if len({stay.model for stay in steady}) == 1 else None

    def nodes(left: int) -> Iterator[tuple[int, str | None]]:
        for size in chain(sizes, repeat(sizes[0])):
            yield min(size, left), model
            if (left := left - size) <= 0:
                return

    return _numbered(nodes(gpus))


def _numbered(nodes: Iterable[tuple[int, str | None]]) -> Fleet:
    fleet = []
    for number, (gpus, model) in enumerate(nodes, 1):
        if number > MAX_NODES:
            raise UserError(f"That takes more than {MAX_NODES:,} nodes, which is the most that a replay can have.")
        fleet.append(Stay(f"node-{number:05}", gpus, model))
    return fleet


def _by_kind(fleet: Fleet) -> dict[tuple[int, str | None], list[Stay]]:
    kinds = defaultdict(list)
    for stay in fleet:
        kinds[stay.gpus, stay.model].append(stay)
    return kinds


def _is_autoscaled(stays: Fleet) -> bool:
    """Most of its nodes both came and went within the period."""
    nodes = {stay.node for stay in stays}
    lasting = {stay.node for stay in stays if stay.since == -math.inf or stay.until == math.inf}
    return 2 * len(lasting) < len(nodes)


def _at_its_most(stays: Fleet, on_demand: bool = False) -> Fleet:
    """Those that were there first keep their names, since tasks are under way on them."""
    names = list(dict.fromkeys(stay.node for stay in sorted(stays, key=lambda stay: stay.since)))
    gpus, model = stays[0].gpus, stays[0].model
    return [Stay(name, gpus, model, on_demand=on_demand) for name in names[: most_gpus(stays) // gpus]]
