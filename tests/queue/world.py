"""A cluster in memory. Pods are real bodies, read by the real reader and released by the real patch."""

from gpuledger.kube import patches
from gpuledger.model import names
from gpuledger.model.namespaces import Namespace
from gpuledger.model.nodes import read_node
from gpuledger.model.pods import PodReader
from gpuledger.model.quotas import read_quota
from gpuledger.model.requests import request_of
from gpuledger.model.values import rfc3339
from gpuledger.queue.explain import Explainer
from gpuledger.queue.standings import standings
from gpuledger.queue.state import QueueState
from gpuledger.queue.step import Release, step
from tests.support import builders

READER = PodReader()
RESERVE_AFTER = 300


class World:
    def __init__(self):
        self.now = 1_800_000_000
        self.pods, self.quotas, self.nodes, self.namespaces = {}, {}, {}, {}
        self.state = QueueState(reserve_after=RESERVE_AFTER)

    def restart(self):
        self.state = QueueState(reserve_after=RESERVE_AFTER)
        for name in sorted(self.pods, reverse=True):
            self.state.put(request_of(READER.read(self.pods[name])))
        for name, body in self.quotas.items():
            self.state.set_quota(name, read_quota(body))
        for name, body in self.nodes.items():
            self.state.set_node(name, read_node(body, READER.resources))
        for name, namespace in self.namespaces.items():
            self.state.set_namespace(name, namespace)

    def quota(self, name, limit, **spec):
        self.quotas[name] = builders.quota(name, limit, **spec)
        self.state.set_quota(name, read_quota(self.quotas[name]))

    def delete_quota(self, name):
        self.quotas.pop(name, None)
        self.state.set_quota(name, None)

    def node(self, name, *shape, ready="True", unschedulable=False, **options):
        body = self.nodes[name] = builders.node(name, *shape, **options)
        body["status"]["conditions"][0]["status"] = ready
        body["spec"]["unschedulable"] = unschedulable
        self.state.set_node(name, read_node(body, READER.resources))

    def label_namespace(self, name="team", **fields):
        self.namespaces[name] = Namespace(**fields)
        self.state.set_namespace(name, self.namespaces[name])

    def add(self, name, gpus=1, *, group=None, gates=(names.GATE,), namespace="team", labels=(), **options):
        labels = dict(labels) | ({names.GROUP: group[0], names.GROUP_SIZE: str(group[1])} if group else {})
        gates = [{"name": gate} for gate in gates]
        body = builders.pod(name, gpus, namespace=namespace, labels=labels, schedulingGates=gates, **options)
        self.pods[name] = body | {"status": {"phase": "Pending"}}
        self.change(name, metadata={"uid": name, "creationTimestamp": rfc3339(self.now)})
        self.now += 1

    def change(self, name, **parts):
        for part, fields in parts.items():
            self.pods[name][part].update(fields)
        self.state.put(request_of(READER.read(self.pods[name])))

    def finish(self, *pods):
        for name in pods:
            self.change(name, status={"phase": "Succeeded"})

    def delete(self, name):
        del self.pods[name]
        self.state.remove(name)

    def step(self):
        """Makes the next release, if there is one, and returns the pod's name."""
        while action := step(self.state, self.now):
            pod = READER.read(self.pods[action.request.id])
            if isinstance(action, Release):
                assert self.state.entries[pod.uid].seat == self.state.seat_of(action.request)
                self.pods[pod.name]["spec"]["schedulingGates"] = []
                self._annotate(pod.name, patches.release(pod, action.charge, self.now))
                return pod.name
            self._annotate(pod.name, patches.recharge(pod, action.charge))
        return None

    def _annotate(self, name, patch):
        annotations = self.pods[name]["metadata"]["annotations"] | patch["metadata"]["annotations"]
        self.change(name, metadata={"annotations": annotations})

    def settle(self):
        return list(iter(self.step, None))

    def waits(self, name):
        self.state.advance(self.now)
        return Explainer(self.state).waits_of(name)

    def standing(self, quota):
        self.state.advance(self.now)
        return standings(self.state)[quota]
