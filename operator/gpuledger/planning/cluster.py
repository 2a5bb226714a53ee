"""Stands in for Kubernetes' scheduler in a replay. It knows only GPUs and their models."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from heapq import heappop, heappush

from gpuledger.model.requests import Request
from gpuledger.planning.fleet import Stay

_Ask = tuple[int, tuple[str, ...]]
"""GPUs, and the models that will do."""


def models_for(request: Request) -> tuple[str, ...]:
    """Its release may have pinned it to one."""
    return (request.charge.model,) if request.charge and request.charge.model else request.gpu_models


class Cluster:
    def __init__(self) -> None:
        self.nodes: dict[str, Stay] = {}
        self.called_up: list[Stay] = []
        """The times for which nodes on demand had pods."""
        self._busy_since: dict[str, float] = {}
        self._used: Counter[str] = Counter()
        self._alike: defaultdict[tuple[int, str | None], dict[str, None]] = defaultdict(dict)
        """The nodes by their free GPUs and their model."""
        self._pending: defaultdict[_Ask, list[tuple[int, float, str]]] = defaultdict(list)
        """Released pods that have found no node, in the scheduler's order."""

    def set_node(self, name: str, stay: Stay | None) -> None:
        """Pods on a node that goes may finish."""
        self._unfile(name)
        self.nodes.pop(name, None)
        if stay:
            self.nodes[name] = stay
        self._file(name)

    def use(self, node: str, gpus: int, now: float) -> None:
        self._unfile(node)
        self._used[node] += gpus
        self._file(node)
        if (stay := self.nodes.get(node)) and stay.on_demand:
            since = self._busy_since.setdefault(node, now)
            if not self._used[node]:
                self.called_up.append(stay._replace(since=since, until=now))
                del self._busy_since[node]

    def node_for(self, gpus: int, models: tuple[str, ...], nominee: str | None = None) -> str | None:
        """The nominated node if it has room, and else the emptiest, as the default scheduler spreads pods."""
        if nominee in self.nodes and self._key(nominee)[0] >= gpus:
            return nominee
        firsts = ((free, next(iter(names))) for (free, _), names in self._alike.items() if free >= gpus)
        return max((each for each in firsts if self.nodes[each[1]].serves(models)), default=(0, None))[1]

    def keep_pending(self, request: Request) -> None:
        heappush(self._pending[request.gpus, models_for(request)], (-request.priority, request.created_at, request.id))

    def take_pending(self, is_there: Callable[[str], bool]) -> Iterator[tuple[str, str]]:
        """Each pod that has a node now, with that node. The caller must `use` it before it asks for the next."""
        while ready := [(line[0], ask, node) for ask, line in self._pending.items() if (node := self.node_for(*ask))]:
            (*_, pod), ask, node = min(ready)
            heappop(self._pending[ask])
            if not self._pending[ask]:
                del self._pending[ask]
            if is_there(pod):
                yield pod, node

    def _key(self, name: str) -> tuple[int, str | None]:
        return self.nodes[name].gpus - self._used[name], self.nodes[name].model

    def _file(self, name: str) -> None:
        if name in self.nodes:
            self._alike[self._key(name)][name] = None

    def _unfile(self, name: str) -> None:
        if name in self.nodes:
            del self._alike[key := self._key(name)][name]
            if not self._alike[key]:
                del self._alike[key]
