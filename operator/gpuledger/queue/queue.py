"""What the operator, the commands, the site and the simulator see of the queue."""

from collections.abc import Callable, Container, Mapping
from functools import partial

from gpuledger.model.operator_settings import DEFAULT_RESERVE_AFTER
from gpuledger.model.pods.constraints import Constraints
from gpuledger.model.pods.footprint import Occupant
from gpuledger.model.quotas.quota import Reclaim
from gpuledger.model.quotas.saved import Saved
from gpuledger.model.requests import GroupKey
from gpuledger.queue import scheduler, waking
from gpuledger.queue.eviction.evictions import Evict, must_finish, unfinished
from gpuledger.queue.explain.explainer import Explainer
from gpuledger.queue.lanes.lane import Entry
from gpuledger.queue.scheduler import Action
from gpuledger.queue.snapshot import Snapshot
from gpuledger.queue.state.state import State


class Queue:
    """Tell it what the cluster shows, and take its steps. It does no I/O and has no clock."""

    def __init__(
        self, *, reserve_after: float = DEFAULT_RESERVE_AFTER, enforce: bool = True, names_nodes: bool = True
    ) -> None:
        state = self._state = State(reserve_after=reserve_after, enforce=enforce, names_nodes=names_nodes)

        # What it is told.
        self.set_quota, self.set_namespace, self.set_node = state.set_quota, state.set_namespace, state.set_node
        self.put, self.remove, self.set_size = state.put, state.remove, state.set_size
        self.set_occupant, self.seen = state.set_occupant, state.evidence.seen
        self.advance, self.recount, self.restore, self.spend = state.advance, state.recount, state.restore, state.spend
        self.set_idle, self.note_refusal = state.evidence.set_idle, state.evidence.note_refusal

        # What it knows. These are for reading.
        self.quotas, self.declared_quotas, self.nodes = state.tree.quotas, state.tree.declared, state.nodes
        self.entries, self.to_recount, self.sizing = state.entries, state.to_recount, state.sizing
        self.balance, self.assignment_of, self.charge_for = state.balance, state.assignment_of, state.charge_for
        self.is_exempt, self.keeps_anything_of = state.assignments.is_exempt, state.memory.keeps_anything_of
        self.on_nodes = state.fleet.loads
        self.unfinished_evictions, self.must_finish = partial(unfinished, state), partial(must_finish, state)

    @property
    def now(self) -> float:
        return self._state.now

    @property
    def has_waiting(self) -> bool:
        return bool(self._state.waiting.lanes)

    @property
    def guarantees(self) -> Mapping[str, int]:
        """Of each member of a pool."""
        return self._state.tree.guarantees

    def step(self, now: float, *, evict: bool = True) -> Action | None:
        """Returns the next thing to do, and counts it as done. If it fails, put its requests back as they are."""
        self.advance(now)
        action = scheduler.next_action(Snapshot(self._state), evict=evict)
        for request in action.requests if isinstance(action, Evict) else [action.request] if action else ():
            self.put(request)
        return action

    def next_due(self) -> float:
        return waking.next_due(self._snapshot())

    def explain(self) -> Explainer:
        return Explainer(self._snapshot())

    @property
    def reclaiming(self) -> Mapping[str, Reclaim]:
        """The rule of each pool that takes loans back, also where it inherits that."""
        return self._state.tree.reclaiming

    def has_fixed_nodes(self, entry: Entry) -> bool:
        return bool(self._state.tree.fixing(entry.assignment.hardware))

    def pool_of(self, quota: str) -> str | None:
        return self._state.tree.parents.get(quota)

    def await_volumes(self) -> None:
        """From now on, nothing is evicted for a request with volumes before `set_volumes`."""
        self._state.evidence.awaits_volumes = True

    def set_volumes(self, request_id: str, volumes: list[Constraints]) -> None:
        if request_id in self.entries:
            self._state.evidence.volumes[request_id] = volumes

    def fork(self, without: Container[str] = ()) -> "Queue":
        """One that knows and remembers the same, to try changes on. It lacks the requests with those ids."""
        return self.fork_later(without)()

    def fork_later(self, without: Container[str] = ()) -> Callable[[], "Queue"]:
        """Takes what a fork needs, which is quick. What it returns builds the fork, in any thread."""
        state, now, entries, loads = self._state, self.now, dict(self.entries), dict(self.on_nodes)
        quotas, namespaces, nodes = dict(self.declared_quotas), dict(state.assignments.namespaces), dict(self.nodes)
        sizes, seen, enforce = dict(self.sizing.answers), self.seen.copy(), state.assignments.enforce
        memory = {name: saved for name in self.quotas if (saved := self.save(name))}

        def build() -> Queue:
            fork = Queue(reserve_after=state.reserve_after, enforce=enforce, names_nodes=state.names_nodes)
            fork.advance(now)
            for name, node in nodes.items():  # First, since each has all the quotas worked out again.
                fork.set_node(name, node)
            for name, quota in quotas.items():
                fork.set_quota(name, quota)
            for name, namespace in namespaces.items():
                fork.set_namespace(name, namespace)
            for pod, load in loads.items():
                if pod not in entries:
                    fork.set_occupant(pod, Occupant(load.node, load.takes, load.priority, load.is_lasting))
            for entry in entries.values():
                if entry.request.id not in without:
                    fork.put(entry.request)
            for lookup, size in sizes.items():
                fork.set_size(lookup, size)
            fork.seen.update(seen)
            fork.restore(memory, ())
            return fork

        return build

    def members_of(self, group: GroupKey) -> list[str]:
        """Its released ones, also those that have ended."""
        return list(self._state.holds[group].roster.members) if group in self._state.holds else []

    def budget_used(self, quota: str) -> float:
        """GPU-hours in this period."""
        return self._state.memory.spending[quota].value(self.now)

    def save(self, quota: str) -> Saved | None:
        return self._state.memory.save(quota, self.now) if self.keeps_anything_of(quota) else None

    def _snapshot(self) -> Snapshot:
        self.recount()  # Or a request might still name a quota that is gone.
        return Snapshot(self._state)
