"""A cluster in memory, in which time passes, and pods are bound to nodes, end and are evicted.

A pod is either a real body (`create`, `edit`), which the real reader reads and the real patch releases, or only the
queue's record of one (`add`, `change`), which is far quicker.
"""

import json
import math
from collections import Counter

from gpuledger.kube import patches
from gpuledger.model import names
from gpuledger.model.groups.group import Group
from gpuledger.model.namespaces import Namespace
from gpuledger.model.nodes.node import read_node
from gpuledger.model.pods.charge import read_charge
from gpuledger.model.pods.constraints import Constraints, read_constraints
from gpuledger.model.pods.footprint import Footprint, Occupant
from gpuledger.model.pods.pinning import REQUIRED
from gpuledger.model.pods.pod import PodReader
from gpuledger.model.quotas.quota import read_quota
from gpuledger.model.quotas.saved import read_saved
from gpuledger.model.requests import Request, request_of
from gpuledger.model.values import rfc3339
from gpuledger.queue import Evict, Queue, Release
from tests.support import builders

MONDAY = 1_799_020_800
"""2027-01-04, at midnight UTC."""
RESERVE_AFTER = 300
GRACE = 30
REFUSAL_SECONDS = 30
PRODUCT, H100, A100 = "nvidia.com/gpu.product", "NVIDIA-H100-80GB-HBM3", "NVIDIA-A100-SXM4-40GB"
READER = PodReader()


def accepting(*products):
    """A pod's affinity for any of these values of `PRODUCT`."""
    term = {"matchExpressions": [{"key": PRODUCT, "operator": "In", "values": list(products)}]}
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}


def only_on(node, **fields):
    return Footprint(constraints=read_constraints({"nodeSelector": {"name": node}}), **fields)


class World:
    def __init__(self, nodes=()):
        """Released pods are bound to these nodes, which are given by their GPUs. With none, nothing binds them."""
        self.now = MONDAY
        self.pods, self.bodies, self.quotas, self.nodes, self.namespaces = {}, {}, {}, {}, {}
        self.ends_at, self.lasts = {}, {}
        self.protected, self.never_start, self.hanging = set(), set(), set()
        self.occupants, self.nominees, self.pins, self._uncordoned, self._projects = {}, {}, {}, {}, {}
        self.retries, self.evicts = False, True
        self.log = []
        """The time, `release` or the reason of an eviction, and the pod."""
        self.before_action = lambda action: None
        self._count, self._binds = 0, bool(nodes)
        self._start_queue()
        for index, gpus in enumerate(nodes):
            self.node(f"n{index}", gpus=gpus, labels={"name": f"n{index}"})

    def _start_queue(self):
        self.queue = Queue(reserve_after=RESERVE_AFTER)
        self.queue.advance(self.now)
        for request in reversed(self.pods.values()):
            self.queue.put(request._replace(charge=request.charge and read_charge(request.charge.to_text())))
        for name, body in reversed(self.quotas.items()):
            self.queue.set_quota(name, read_quota(body))
        for name, node in self.nodes.items():
            self.queue.set_node(name, node)
        for name, namespace in self.namespaces.items():
            self.queue.set_namespace(name, namespace)
        for name, occupant in self.occupants.items():
            self.queue.set_occupant(name, occupant)

    def save(self):
        """Each quota's status, through JSON."""
        saved = {name: self.queue.save(name) for name in self.quotas}
        return json.loads(json.dumps({name: each.to_status() if each else {} for name, each in saved.items()}))

    def restart(self, statuses=None, ended=()):
        statuses = statuses or self.save()
        self._start_queue()
        self.queue.restore({name: read_saved(status) for name, status in statuses.items()}, ended)

    def quota(self, name, limit, **spec):
        self.quotas[name] = builders.quota(name, limit, **spec)
        self.queue.set_quota(name, read_quota(self.quotas[name]))

    def team(self, name, guaranteed=0, limit=1000, **spec):
        self.quota(name, limit, **{"match": {"project": name}, "pool": "main", "guaranteed": guaranteed} | spec)

    def delete_quota(self, name):
        self.quotas.pop(name, None)
        self.queue.set_quota(name, None)

    def node(self, name, *shape, ready="True", unschedulable=False, **options):
        body = builders.node(name, *shape, **options)
        body["status"]["conditions"][0]["status"] = ready
        body["spec"]["unschedulable"] = unschedulable
        self.nodes[name] = read_node(body, READER.resources)
        self.queue.set_node(name, self.nodes[name])

    def fleet(self, count, instance_type="p4d.24xlarge", prefix="n", **options):
        """Adds nodes, to which released pods are then bound."""
        self._binds = True
        for name in (f"{prefix}{index}" for index in range(count)):
            self.node(name, instance_type, **options | {"labels": {"name": name, **options.get("labels", {})}})

    def cordon(self, name, is_cordoned=True):
        node = self._uncordoned.setdefault(name, self.nodes[name])
        self.nodes[name] = node.cordoned() if is_cordoned else node
        self.queue.set_node(name, self.nodes[name])

    def occupy(self, node, cpus, **fields):
        """With a pod that has no GPUs."""
        self.occupants[name := f"on-{node}"] = Occupant(node, (("cpu", 1000 * cpus),), **fields)
        self.queue.set_occupant(name, self.occupants[name])

    def hold(self, project, node, gpus=1, **fields):
        """Adds a pod that runs there already, a second older than the next."""
        name = self.add(project, gpus, **{"amounts": (("nvidia.com/gpu", gpus),)} | fields)
        charge = self.queue.charge_for(self.pods[name])
        self.change(name, stage="holding", charge=charge, node_name=node, released_at=self.now, started_at=self.now)
        self.now += 1
        return name

    def node_of(self, name):
        return self.pods[name].node_name

    def label_namespace(self, name="team", **fields):
        self.namespaces[name] = Namespace(**fields)
        self.queue.set_namespace(name, self.namespaces[name])

    def create(self, name, gpus=1, *, group=None, gates=(names.GATE,), namespace="team", labels=(), **options):
        """It takes a second."""
        labels = dict(labels) | (builders.group(*group) if group else {})
        gates = [{"name": gate} for gate in gates]
        body = builders.pod(name, gpus, namespace=namespace, labels=labels, schedulingGates=gates, **options)
        self.bodies[name] = body | {"status": {"phase": "Pending"}}
        self.edit(name, metadata={"uid": name, "creationTimestamp": rfc3339(self.now)})
        self.now += 1

    def edit(self, name, **parts):
        for part, fields in parts.items():
            self.bodies[name][part].update(fields)
        self._put(request_of(READER.read(self.bodies[name])))

    def finish(self, *pods):
        for name in pods:
            self.edit(name, status={"phase": "Succeeded"})

    def add(self, project, gpus=1, *, name=None, lasts=math.inf, group=None, **fields):
        """Pods of one second are in the order of their making."""
        self._count += 1
        name, group = name or f"{project}-{self._count}", group and Group(*group)
        self.lasts[name] = lasts
        self._put(Request(name, "waiting", gpus, self.now, "ns", f"{self._count:06}", project, group=group, **fields))
        return name

    def run(self, project, gpus=1, count=1, **options):
        """Adds pods and settles. Returns their names."""
        added = [self.add(project, gpus, **options) for _ in range(count)]
        self.settle()
        return added

    def change(self, name, **fields):
        self._put(self.pods[name]._replace(**fields))

    def delete(self, *pods):
        for name in pods:
            request = self.pods.pop(name)
            self.bodies.pop(name, None)
            self.ends_at.pop(name, None)
            self.queue.remove(name)
            if request.eviction and self.retries:
                same = {field: getattr(request, field) for field in ("group", "priority", "footprint", "gpu_models")}
                self.add(request.project, request.gpus, **same)

    def step(self):
        """Goes on until a pod is released, and returns its name. None if there is nothing more to do."""
        self._bind()
        while action := self.queue.step(self.now, evict=self.evicts):
            self.before_action(action)
            if isinstance(action, Evict):
                self._evict(action)
                continue
            self._write(action)
            if isinstance(action, Release):
                self.log.append((self.now, "release", action.request.id))
                self._bind()
                return action.request.id
        return None

    def settle(self):
        return list(iter(self.step, None))

    def wait(self, seconds, tick=math.inf):
        """Looks again only when the queue says that something is due, or a pod ends, or at each `tick`."""
        until = self.now + seconds
        self.settle()
        while self.now < until:
            self.now = min(until, self.now + tick, self.queue.next_due(), *self.ends_at.values())
            self.queue.advance(self.now)
            self.delete(*[name for name, at in self.ends_at.items() if at <= self.now])
            self.settle()

    def _put(self, request):
        self.pods[request.id], self._projects[request.id] = request, request.project
        self.queue.put(request)

    def _write(self, action):
        name = action.request.id
        if isinstance(action, Release):
            self.nominees[name], self.pins[name] = action.nominee, action.pin
        if not (body := self.bodies.get(name)):
            self.pods[name] = action.request
            return
        pod = READER.read(body)
        patch = patches.release(pod, action.charge, self.now) if pod.is_gated else patches.recharge(pod, action.charge)
        annotations = body["metadata"]["annotations"] | patch["metadata"]["annotations"]
        self.edit(name, metadata={"annotations": annotations}, spec={"schedulingGates": []})

    def can_take(self, node, pod):
        """As the scheduler would judge it. It shares no code with the queue but the constraints."""
        offered, others = self.nodes[node], [each for each in self.pods.values() if each.node_name == node]
        free = Counter({"any": offered.usable_gpus, **dict(offered.offers_gpus), **dict(offered.offers)})
        for each in (*(each for each in others if each.stage == "holding"), pod):
            free.subtract({"any": each.gpus, **dict(each.amounts), **dict(each.footprint.takes)})
        for each in (each for each in self.occupants.values() if each.node == node):
            free.subtract(dict(each.takes))
        asked = ("any", *dict(pod.amounts), *(name for name, _ in pod.footprint.takes if name in ("cpu", "memory")))
        constraints = pod.footprint.constraints or Constraints()
        allowed = constraints._replace(selector=constraints.selector + self.pins.get(pod.id, ())).allow(offered)
        return allowed and all(free[name] >= 0 for name in asked)

    def _bind(self):
        """Onto the node that was named, or else onto the one with the fewest pods."""
        for pod in [pod for pod in self.pods.values() if self._binds and pod.stage == "holding" and not pod.node_name]:
            load = Counter(each.node_name for each in self.pods.values())
            in_order = sorted(self.nodes, key=lambda node: (node != self.nominees.get(pod.id), load[node]))
            if not (node := next((node for node in in_order if self.can_take(node, pod)), None)):
                self.change(pod.id, unschedulable=True)
                continue
            if pod.id in self.bodies:
                self.bodies[pod.id]["spec"]["nodeName"] = node
            started_at = None if pod.id in self.never_start else self.now
            self.change(pod.id, node_name=node, unschedulable=False, bound_at=self.now, started_at=started_at)
            self.ends_at.setdefault(pod.id, self.now + self.lasts.get(pod.id, math.inf))

    def _evict(self, action):
        if refused := [each for each in action.requests if each.id in self.protected]:
            for request in action.requests:
                self.queue.put(self.pods[request.id])
            self.queue.note_refusal(refused[0], self.now + REFUSAL_SECONDS)
            return
        for request in action.requests:
            deadline = self.now + min(GRACE, action.eviction.max_grace)
            self.ends_at[request.id] = math.inf if request.id in self.hanging else deadline
            self._put(request._replace(deletion_deadline=deadline))
            self.log.append((self.now, action.eviction.reason, request.id))

    def gated(self, project=None):
        return [name for name, pod in self.pods.items() if pod.is_gated and project in (None, pod.project)]

    def running(self, project=None):
        return [name for name, pod in self.pods.items() if pod.stage == "holding" and project in (None, pod.project)]

    def used(self, project=None):
        return sum(self.pods[name].gpus for name in self.running(project))

    def evicted(self, project=None):
        return [name for _, what, name in self.log if what != "release" and project in (None, self._projects[name])]

    def released_at(self, name):
        return next((at for at, what, each in self.log if (what, each) == ("release", name)), None)

    def explain(self):
        self.queue.advance(self.now)
        return self.queue.explain()

    def waits(self, name):
        return self.explain().verdict(name).lasting

    def reason(self, name):
        return self.waits(name)[0].reason

    def message(self, name):
        return self.messages(name)[0]

    def messages(self, name):
        return [self.explain().message(name, wait) for wait in self.waits(name)]

    def standing(self, quota):
        return self.explain().standings()[quota]
