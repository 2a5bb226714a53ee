"""The nodes that have GPUs, and all the pods on them."""

from collections import defaultdict
from itertools import chain
from typing import NamedTuple

from gpuledger.model.gpus.models import model_named_by
from gpuledger.model.nodes.node import Node, Quantities
from gpuledger.model.pods.constraints import Constraints
from gpuledger.model.requests import UNNAMED
from gpuledger.queue.counting import Breakdown, Sets, Tally
from gpuledger.queue.nodes.room import Free, Table
from gpuledger.queue.nodes.wants import Want

MAX_REMEMBERED = 5000
MAX_NODES_REMEMBERED = 300_000
ALL_MODELS = None


class Load(NamedTuple):
    """One pod on its node."""

    node: str
    takes: Quantities
    priority: int
    is_lasting: bool
    holds_quota: bool = False


class Hardware:
    """By model in lower case, and for `ALL_MODELS`."""

    def __init__(self) -> None:
        self.gpus: Tally[str | None] = Tally()
        self.usable_gpus: Tally[str | None] = Tally()
        self.karpenters_nodes: Tally[str | None] = Tally()

    def count(self, node: Node, sign: int) -> None:
        models = ALL_MODELS, _model_of(node).casefold()
        self.gpus.add(models, sign * (node.machine.node_gpus or node.usable_gpus))
        self.usable_gpus.add(models, sign * node.usable_gpus)
        self.karpenters_nodes.add(models, sign * node.is_karpenters)


class _Reach:
    """The nodes that some constraints allow."""

    def __init__(self, constraints: Constraints | None, models: tuple[str, ...]) -> None:
        self._constraints, self._models = constraints, models
        self.nodes: set[str] = set()
        self.models_for: dict[Quantities, Tally[str]] = {}
        """For a pod's needs, the models of those that are large enough."""

    def allows(self, node: Node) -> bool:
        has_the_model = not self._models or _model_of(node).casefold() in ("", *self._models)
        return has_the_model and (self._constraints.allow(node) if self._constraints else not node.taints)


class Fleet:
    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        """Also those without GPUs."""
        self.hardware = Hardware()
        self.model_labels: Breakdown[str, tuple[str, str]] = Breakdown()
        """The labels by which the nodes of each model can be told."""
        self.loads: dict[str, Load] = {}
        self.on_node: Sets[str, str] = Sets()
        self.by_priority: Breakdown[tuple[bool, int], str] = Breakdown()
        """The nodes of the loads that hold quota and of the others, by their priority."""
        self._tables = self.now, self.once_tasks_end, self.empty = Table(), Table(), Table()
        self._reaches: dict[tuple[Constraints | None, tuple[str, ...]], _Reach] = {}
        self._has_forgotten, self._nodes_remembered = False, 0

    def set_node(self, name: str, node: Node | None) -> bool:
        """Returns whether the models that some pod could have may have changed."""
        before = self._all_models()
        if old := self.nodes.pop(name, None):
            self._count(old, -1)
        if node:
            self.nodes[name] = node
            self._count(node, +1)
        has_changed, self._has_forgotten = self._has_forgotten or before != self._all_models(), False
        if not self.nodes:
            self.forget()
        return has_changed

    def put(self, pod: str, load: Load | None) -> None:
        if load == (old := self.loads.get(pod)):
            return
        if old:
            self._carry(pod, self.loads.pop(pod), -1)
        if load:
            self.loads[pod] = load
            self._carry(pod, load, +1)

    def forget(self) -> None:
        self._reaches.clear()
        for table in self._tables:
            table.missed_at.clear()
        self._has_forgotten, self._nodes_remembered = True, 0

    def allowed(self, want: Want) -> set[str]:
        return self._reach(want).nodes

    def models_for(self, want: Want) -> Tally[str]:
        """Those of the nodes that it could have if they were empty. An unknown model is the empty name."""
        reach = self._reach(want)
        if want.needs not in reach.models_for:
            if len(reach.models_for) >= MAX_REMEMBERED:
                reach.models_for, self._has_forgotten = {}, True
            models = reach.models_for[want.needs] = Tally()
            large_enough = (name for name in reach.nodes if self.empty.free[name].fits(want.needs))
            models.add((_model_of(self.nodes[name]) for name in large_enough), 1)
        return reach.models_for[want.needs]

    def without_gpu_tasks(self, node: str) -> Free:
        tasks = (load for load in map(self.loads.__getitem__, self.on_node[node]) if not load.is_lasting)
        return self.now.free[node].after(
            tuple(chain(*(load.takes for load in tasks if load.takes[0][0] == UNNAMED))), +1
        )

    def by_label(self, label: str, among: set[str]) -> dict[str, set[str]]:
        nodes = defaultdict(set)
        for name in among:
            if value := (self.nodes[name].machine.node_labels or {}).get(label):
                nodes[value].add(name)
        return nodes

    def _reach(self, want: Want) -> _Reach:
        if not (reach := self._reaches.get((want.constraints, want.models))):
            if len(self._reaches) >= MAX_REMEMBERED or self._nodes_remembered >= MAX_NODES_REMEMBERED:
                self.forget()
            reach = self._reaches[want.constraints, want.models] = _Reach(want.constraints, want.models)
            reach.nodes.update(name for name in self.empty.free if reach.allows(self.nodes[name]))
            self._nodes_remembered += len(reach.nodes)
        return reach

    def _all_models(self) -> list[set[str]]:
        return [set(models) for reach in self._reaches.values() for models in reach.models_for.values()]

    def _count(self, node: Node, sign: int) -> None:
        gpus = ((UNNAMED, node.usable_gpus or sum(count for _, count in node.offers_gpus)), *node.offers_gpus)
        if not (gpus[0][1] or node.machine.node_gpus):
            return
        name, model, offers = node.name, _model_of(node), Free((*gpus, *node.offers))
        self.hardware.count(node, sign)
        for label in (node.machine.node_labels or {}).items():
            if model_named_by(*label):
                self.model_labels.add([model], label, sign)
        for reach in self._reaches.values():
            if reach.allows(node):
                reach.nodes ^= {name}
                for needs, models in reach.models_for.items():
                    models.add([model], sign * offers.fits(needs))
        for table in self._tables:
            table.set_node(name, offers if sign > 0 else None, tuple(kind for kind, _ in gpus))
        for pod in self.on_node[name] if sign > 0 else ():
            self._take(self.loads[pod], +1)

    def _carry(self, pod: str, load: Load, sign: int) -> None:
        self.on_node.count(load.node, pod, sign)
        self.by_priority.add([(load.holds_quota, load.priority)], load.node, sign)
        self._take(load, sign)

    def _take(self, load: Load, sign: int) -> None:
        self.now.add(load.node, load.takes, -sign)
        if load.is_lasting:
            self.once_tasks_end.add(load.node, load.takes, -sign)


def _model_of(node: Node) -> str:
    return node.machine.gpu_model or ""
