"""A made-up week for the ledger. Its cluster is `sample-history`, and its runs' ids begin with `sample-`."""

import itertools
import random
from dataclasses import dataclass
from heapq import heappop, heappush
from typing import Any

from sqlalchemy import insert

from gpuledger.ledger.database import Database
from gpuledger.ledger.encoding import moment
from gpuledger.ledger.history import NodeRow, State, write_node_rows, write_quotas
from gpuledger.ledger.imports.price_keys import Key
from gpuledger.ledger.imports.price_store import store_prices
from gpuledger.ledger.placements import write_placements
from gpuledger.ledger.rows import NodeSighting, Placement, Source
from gpuledger.ledger.tables import usage_rows
from gpuledger.model.gpus.models import model_of_instance_type
from gpuledger.model.gpus.resources import GpuResources
from gpuledger.model.nodes.node import read_node
from gpuledger.model.values import Json
from gpuledger.prometheus.usage import Usage
from gpuledger.sandbox.nodes import node
from gpuledger.sandbox.sample_mishaps import BAD_ENDINGS, CRASH, FULL, NEVER_STARTS, Mishap, ended_badly, waited_in_vain
from gpuledger.sandbox.team import HABITS, SLOWNESS, Habit

SOURCE = Source("sample-history")
FOREACH_RUN = "sample-foreach"
HOUR = 3600
WEEK = 7 * 24 * HOUR
PRICES = {
    "m5.2xlarge": 0.4,
    "c6i.8xlarge": 1.4,
    "g4dn.xlarge": 0.5,
    "g4dn.12xlarge": 4.0,
    "g5.12xlarge": 5.5,
    "g6.xlarge": 0.8,
    "p4d.24xlarge": 22.0,
    "p5.48xlarge": 55.0,
}
"""Round figures for an hour on demand, and no vendor's list."""
SPOT_SHARE = 0.4

_LIMITS = {"vision": 9, "language": 8, "speech": 2}
"""What each project's people take when all are at work."""
_FOREACH_FLEET = {"g5.12xlarge": 10, "g6.xlarge": 24, "g4dn.12xlarge": 10}
_FOREACH = Habit("user-b", "vision", "EmbedFlow", "embed", 1000, 1, 240, 78, tuple(_FOREACH_FLEET))
_FOREACH_AGE = 1.5 * HOUR
_LONGER = 70
"""The live team's tasks are short, so that something happens. In the sample they take this many times as long."""


@dataclass
class _Slot:
    """Room for one task at a time."""

    free_at: float
    node: NodeSighting
    has_image: bool = False


def write_sample_history(database: Database, now: float) -> None:
    week = _Week(now)
    prices = [
        Key(name, capacity_type=kind).at(price * share)
        for name, price in PRICES.items()
        for kind, share in (("on-demand", 1), ("spot", SPOT_SHARE))
    ]
    with database.transaction() as connection:
        write_node_rows(connection, SOURCE, [NodeRow(each, each.machine.node_gpus or 0) for each in week.nodes])
        write_quotas(connection, SOURCE, week.quotas())
        write_placements(connection, SOURCE, week.tasks)
        connection.execute(insert(usage_rows), week.usage)
        store_prices(connection, prices)


class _Week:
    def __init__(self, now: float) -> None:
        self.nodes: list[NodeSighting] = []
        self.tasks: list[Placement] = []
        self.usage: list[dict[str, Any]] = []
        self._end = now // 1
        self._chance = random.Random(7)
        self._versions = itertools.count(1)
        self._present: list[NodeSighting] = []
        self._faulty: str | None = None
        self._usual_work()
        self._foreach()

    def quotas(self) -> list[State]:
        """One for each project. An override makes room for the foreach."""
        since, until = (moment(at).isoformat() for at in (self._end - _FOREACH_AGE, self._end))
        specs: dict[str, Json] = {name: {"match": {"project": name}, "limit": gpus} for name, gpus in _LIMITS.items()}
        specs[_FOREACH.project]["overrides"] = [{"limit": 120, "from": since, "until": until}]
        return [
            State(f"sample-{name}", version, at, {"name": name, "spec": spec})
            for name, own in specs.items()
            for version, at, spec in ((1, self._end - WEEK, own), (2, self._end, None))
        ]

    def _usual_work(self) -> None:
        """Each person keeps to a part of a machine, so that none is overfilled."""
        began, numbers = self._end - WEEK, itertools.count(1)
        mishaps = itertools.cycle(NEVER_STARTS)
        machines = {kind: self._machine(kind, began) for kind in ("p4d.24xlarge", "p5.48xlarge", "g5.12xlarge")}
        for habit in HABITS:
            at_once = min(habit.tasks, 4 // habit.gpus)
            kinds = itertools.islice(itertools.cycle(habit.instance_types), at_once)
            slots = [_Slot(began, machines.get(kind) or self._machine(kind, began)) for kind in kinds]
            seconds, at = habit.seconds * _LONGER, began + self._chance.uniform(60, HOUR)
            while at < self._end - 2 * seconds:
                mishap = next(mishaps) if self._chance.random() < 0.07 else None
                self._run(habit._replace(seconds=seconds), f"sample-{next(numbers)}", at, slots, mishap)
                at = max(at + seconds, *(slot.free_at for slot in slots)) + seconds * self._chance.uniform(-0.3, 0.7)
        self._remove_machines(self._end)

    def _foreach(self) -> None:
        """On machines that an autoscaler adds for it, of three kinds."""
        began = self._end - _FOREACH_AGE
        machines = [self._machine(kind, began) for kind, count in _FOREACH_FLEET.items() for _ in range(count)]
        slots = [_Slot(began + 1, machine) for machine in machines for _ in range(machine.machine.node_gpus or 0)]
        self._faulty = machines[3].node_name
        self._run(_FOREACH, FOREACH_RUN, began + 1, slots)
        self._remove_machines(max(slot.free_at for slot in slots) + 600)

    def _machine(self, kind: str, at: float) -> NodeSighting:
        version = next(self._versions)
        name, zone = f"sample-node-{version}", f"us-east-1{self._chance.choice('abc')}"
        body = node(name, kind, spot=kind.startswith("g"), zone=zone, provider_id=f"aws:///{zone}/i-{version:017x}")
        self._present.append(NodeSighting(name, version, name, at, at, read_node(body, GpuResources()).machine))
        return self._present[-1]

    def _remove_machines(self, at: float) -> None:
        gone = [each._replace(version=next(self._versions), seen_at=at, gone=True) for each in self._present]
        self.nodes += self._present + gone
        self._present = []

    def _run(self, habit: Habit, run_id: str, at: float, slots: list[_Slot], mishap: Mishap | None = None) -> None:
        """With a mishap, none of its tasks starts."""
        cores, memory_bytes = habit.request()
        models = tuple(sorted(set(filter(None, map(model_of_instance_type, habit.instance_types)))))
        due: list[tuple[float, Placement]] = []
        for index in range(habit.tasks):
            name, version, created_at = f"{run_id}-{habit.step}-{index}", next(self._versions), at + index * 0.2
            task = Placement(
                id=name,
                version=version,
                state="queued",
                namespace=habit.project,
                pod_name=name,
                engine="metaflow",
                project=habit.project,
                username=habit.user,
                workflow=habit.workflow,
                run_id=run_id,
                step=habit.step,
                map_index=index,
                gpus=habit.gpus,
                cpu_cores=cores,
                memory_bytes=memory_bytes,
                requested_gpu_models=models,
                quotas=(habit.project,),
                was_held=True,
                attempt=0,
                created_at=created_at,
            )
            if mishap:
                self._keep(self._never_started(task, mishap, at + habit.seconds / 2, slots, index), habit)
            else:
                heappush(due, (created_at, task))
        while due:
            task = heappop(due)[1]
            ended = self._placed(task, habit, min(slots, key=lambda slot: slot.free_at))
            self._keep(ended, habit)
            if ended.state != "succeeded" and not task.attempt:
                name, created_at = f"{task.id}-retry", (ended.finished_at or 0) + 5
                retry = task._replace(id=name, pod_name=name, version=next(self._versions), created_at=created_at)
                heappush(due, (created_at, retry._replace(attempt=1)))

    def _keep(self, task: Placement, habit: Habit) -> None:
        if task.finished_at and task.finished_at < self._end:
            self.tasks.append(task._replace(closed_at=task.finished_at))
            self.usage += [self._usage(task, habit)] if task.started_at else []

    def _never_started(
        self, task: Placement, mishap: Mishap, until: float, slots: list[_Slot], index: int
    ) -> Placement:
        """A task that would get as far as a machine stays in the queue if it has none in time."""
        created_at, slot = task.created_at or 0, slots[index % len(slots)]
        if mishap.stage == "pending":
            task = task._replace(released_at=created_at + 0.1)
        elif mishap.stage == "starting" and (at := max(created_at, slot.free_at)) < until:
            slot.free_at = until
            task = task._replace(released_at=at, scheduled_at=at)
            task = task._replace(node_name=slot.node.node_name, bound_version=task.version)
        elif mishap.stage == "starting":
            mishap = FULL
        return waited_in_vain(task, mishap, until)

    def _placed(self, task: Placement, habit: Habit, slot: _Slot) -> Placement:
        released_at = max(task.created_at or 0, slot.free_at) + 0.1
        scheduled_at = released_at + self._chance.uniform(1, 8)
        started_at = scheduled_at + self._chance.uniform(*((4, 12) if slot.has_image else (70, 130)))
        # A task that ran out of memory often does so again, and one machine of the foreach has a faulty card.
        is_faulty = slot.node.node_name == self._faulty and self._chance.random() < 0.35
        is_unlucky = self._chance.random() < (0.25 if task.attempt else 0.03)
        ending = CRASH if is_faulty else self._chance.choice(BAD_ENDINGS) if is_unlucky else None
        work = habit.seconds * SLOWNESS.get(slot.node.machine.instance_type or "", 1)
        slot.free_at = started_at + work * (self._chance.random() if ending else self._chance.lognormvariate(0, 0.09))
        slot.has_image = True
        task = task._replace(
            state="succeeded",
            exit_code=0,
            node_name=slot.node.node_name,
            bound_version=task.version,
            released_at=released_at,
            scheduled_at=scheduled_at,
            started_at=started_at,
            finished_at=slot.free_at,
        )
        return ended_badly(task, ending) if ending else task

    def _usage(self, task: Placement, habit: Habit) -> dict[str, Any]:
        busy = min(habit.gpu_percent * self._chance.uniform(0.9, 1.06), 100) / 100
        usage = Usage(
            gpu_utilisation_percent=100 * busy,
            peak_gpu_memory_bytes=round(14 * 2**30 * busy),
            mean_cpu_cores=(task.cpu_cores or 0) * busy,
            peak_rss_bytes=round((task.memory_bytes or 0) * busy),
        )
        return {"id": task.id, "measured_at": moment(self._end), **usage._asdict()}
