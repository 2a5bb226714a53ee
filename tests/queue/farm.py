"""A cluster in memory where time passes: pods are bound to nodes, end, and are evicted."""

import json
import math
from collections import Counter
from itertools import chain

from gpuledger.model.charge import read_charge
from gpuledger.model.groups import Group
from gpuledger.model.nodes import Machine, Node
from gpuledger.model.quotas import read_quota
from gpuledger.model.requests import Request
from gpuledger.model.saved import read_saved
from gpuledger.queue.evictions import Evict
from gpuledger.queue.explain import Explainer
from gpuledger.queue.standings import standings
from gpuledger.queue.state import QueueState
from gpuledger.queue.step import Release, next_due, step, take_in
from tests.support import builders

MONDAY = 1_799_020_800
"""2027-01-04, at midnight UTC."""
RESERVE_AFTER = 300
GRACE = 30
REFUSAL_SECONDS = 30


class Farm:
    def __init__(self, nodes=(1000,)):
        self.now = MONDAY
        self.pods, self.quotas, self.ends_at, self.lasts = {}, {}, {}, {}
        self.nodes = {
            f"n{i}": Node("", f"n{i}", 1, None, Machine(node_labels={"name": f"n{i}"}), gpus)
            for i, gpus in enumerate(nodes)
        }
        self.protected, self.never_start = set(), set()
        self.retries = False
        self.log = []
        """The time, `release` or the reason of an eviction, and the pod."""
        self.before_action = lambda action: None
        self._count = 0
        self._start_state()

    def _start_state(self):
        self.state = QueueState(reserve_after=RESERVE_AFTER)
        self.state.advance(self.now)
        for request in reversed(self.pods.values()):
            self.state.put(request._replace(charge=request.charge and read_charge(request.charge.to_text())))
        for name, body in reversed(self.quotas.items()):
            self.state.set_quota(name, read_quota(body))
        for name, node in self.nodes.items():
            self.state.set_node(name, node)

    def save(self):
        """Each quota's status, through JSON."""
        statuses = {name: self.state.memory.save(name, self.now).to_status() for name in self.quotas}
        return json.loads(json.dumps(statuses))

    def restart(self, statuses=None, ended=()):
        statuses = statuses or self.save()
        self._start_state()
        self.state.restore({name: read_saved(status) for name, status in statuses.items()}, ended)

    def quota(self, name, limit, **spec):
        self.quotas[name] = builders.quota(name, limit, **spec)
        self.state.set_quota(name, read_quota(self.quotas[name]))

    def team(self, name, guaranteed=0, limit=1000, **spec):
        self.quota(name, limit, match={"project": name}, pool="main", guaranteed=guaranteed, **spec)

    def delete_quota(self, name):
        self.quotas.pop(name, None)
        self.state.set_quota(name, None)

    def new(self, project, gpus=1, *, name=None, lasts=math.inf, group=None, **fields):
        """Pods of one second are in the order of their making."""
        self._count += 1
        name = name or f"{project}-{self._count}"
        group = group and Group(*group)
        self.lasts[name] = lasts
        return Request(name, "waiting", gpus, self.now, "ns", f"{self._count:06}", project, group=group, **fields)

    def add(self, project, gpus=1, **options):
        request = self.new(project, gpus, **options)
        self.put(request)
        return request.id

    def run(self, project, gpus=1, count=1, **options):
        """Adds pods and settles. Returns their names."""
        added = [self.add(project, gpus, **options) for _ in range(count)]
        self.settle()
        return added

    def put(self, request):
        self.pods[request.id] = request
        self.state.put(request)

    def change(self, name, **fields):
        self.put(self.pods[name]._replace(**fields))

    def end(self, *names):
        for name in names:
            request = self.pods.pop(name)
            self.ends_at.pop(name, None)
            self.state.remove(name)
            if request.eviction and self.retries:
                self.add(request.project, request.gpus, group=request.group, priority=request.priority)

    def settle(self, *arrivals):
        """Returns the pods that were released."""
        logged = len(self.log)
        self.pods |= {each.id: each for each in arrivals}
        self._schedule()
        self.state.advance(self.now)
        for action in chain(take_in(self.state, list(arrivals)), iter(lambda: step(self.state, self.now), None)):
            self.before_action(action)
            if isinstance(action, Evict):
                self._evict(action)
                continue
            self.pods[action.request.id] = action.request
            if isinstance(action, Release):
                assert self.state.entries[action.request.id].seat == self.state.seat_of(action.request)
                self.log.append((self.now, "release", action.request.id))
                self._schedule()
        return [name for _, what, name in self.log[logged:] if what == "release"]

    def wait(self, seconds, tick=math.inf):
        """Looks again only when the queue says that something is due, or a pod ends, or at each `tick`."""
        until = self.now + seconds
        self.settle()
        while self.now < until:
            refusals = self.state.evidence.refused_until.values()
            self.now = min(until, self.now + tick, next_due(self.state), *self.ends_at.values(), *refusals)
            self.state.advance(self.now)
            self.end(*[name for name, at in self.ends_at.items() if at <= self.now])
            self.settle()

    def _schedule(self):
        unbound = [pod for pod in self.pods.values() if pod.stage == "holding" and not pod.node_name]
        free = Counter({name: node.usable_gpus for name, node in self.nodes.items()})
        for pod in self.pods.values() if unbound else ():
            free[pod.node_name] -= pod.gpus * (pod.stage == "holding")
        for pod in unbound:
            allowed = [n for n, node in self.nodes.items() if not pod.constraints or pod.constraints.allow(node)]
            if not (node := min((n for n in allowed if free[n] >= pod.gpus), key=free.get, default=None)):
                self.change(pod.id, unschedulable=True)
                continue
            free[node] -= pod.gpus
            started_at = None if pod.id in self.never_start else self.now
            self.change(pod.id, node_name=node, unschedulable=False, started_at=started_at)
            self.ends_at.setdefault(pod.id, self.now + self.lasts[pod.id])

    def _evict(self, action):
        if refused := [each for each in action.requests if each.id in self.protected]:
            for request in action.requests:
                self.state.put(self.pods[request.id])
            self.state.evidence.note_refusal(refused[0], self.now + REFUSAL_SECONDS)
            return
        for request in action.requests:
            self.ends_at[request.id] = self.now + min(GRACE, action.max_grace)
            self.put(request._replace(deletion_deadline=self.ends_at[request.id]))
            self.log.append((self.now, action.eviction.reason, request.id))

    def held(self, project=None):
        return [name for name, pod in self.pods.items() if pod.held and project in (None, pod.project)]

    def running(self, project=None):
        return [name for name, pod in self.pods.items() if pod.stage == "holding" and project in (None, pod.project)]

    def used(self, project=None):
        return sum(self.pods[name].gpus for name in self.running(project))

    def evicted(self):
        return [name for _, what, name in self.log if what != "release"]

    def released_at(self, name):
        return next((at for at, what, each in self.log if (what, each) == ("release", name)), None)

    def waits(self, name):
        return Explainer(self.state).waits_of(name)

    def reason(self, name):
        return self.waits(name)[0].reason

    def standing(self, quota):
        return standings(self.state)[quota]
