"""A pool on fixed nodes that come and go. One team's small pods borrow them all, and another's groups reclaim them."""

import json
import time
from collections import defaultdict

from gpuledger.kube.api import NODES, pod_path
from tests.faults.soak.lab import Lab, gpus_of
from tests.faults.soak.witness import was_evicted
from tests.support.builders import group, node, quota

NODE_COUNT, NODE_GPUS, GUARANTEED = 3, 4, 8
_TAINT = {"key": "yard", "value": "true", "effect": "NoSchedule"}


class Yard(Lab):
    model = "H100"

    def __init__(self, cluster, dice):
        super().__init__(cluster, dice)
        self._spec = {"tolerations": [_TAINT], "nodeSelector": {"yard": "true"}}
        self.is_winding_down = self.has_served_all = False
        self.longest_half_placed = 0.0
        self._half_placed_since = {}
        self._bound = set()

    def objects(self):
        yield from (self._node(f"yard-{index}") for index in range(NODE_COUNT))
        yield quota("yard", NODE_COUNT * NODE_GPUS, match={"gpuModel": "H100"}, reclaim={"after": "1s"})
        yield quota("gold", GUARANTEED, match={"project": "gold"}, pool="yard", guaranteed=GUARANTEED)

    def cordon(self, name, is_cordoned):
        self._api.patch(f"{NODES}/{name}", {"spec": {"unschedulable": is_cordoned}})

    def replace(self, name):
        """Its pods are lost with it, and so are their groups."""
        self._api.delete(f"{NODES}/{name}")
        pods = self._api.list(pod_path(self.namespace))
        lost = {_unit_of(each) for each in pods if each["spec"].get("nodeName") == name}
        for each in (each for each in pods if _unit_of(each) in lost):
            self._delete(each["metadata"]["name"])
        self._cluster.create(self._node(name))

    def evicted_in_vain(self):
        """The victims of pods that never got a node, unless those were lost with one."""
        heirs = {
            name: json.loads(body["metadata"]["annotations"]["gpuledger.io/charge"])["eviction"]["for_pod"]
            for name, body in self.last_seen.items()
            if was_evicted(body)
        }
        assert heirs, "nothing was reclaimed"
        return [name for name, heir in heirs.items() if heir not in self._bound]

    def _node(self, name):
        return node(name, "p5.48xlarge", gpus=NODE_GPUS, labels={"yard": "true"}, taints=[_TAINT])

    def _tend(self, body):
        """Noted first, since a round that fails halfway may have removed the pod by then."""
        if "nodeName" in body["spec"] or "deletionTimestamp" in body["metadata"]:
            self._bound.add(body["metadata"]["uid"])
        super()._tend(body)

    def _submit(self, pods, *_):
        self._note_groups(pods)
        staying = [each for each in pods if "deletionTimestamp" not in each["metadata"]]
        gold = [each for each in pods if each["metadata"]["labels"]["gpuledger.io/project"] == "gold"]
        green = [each for each in staying if each not in gold]
        self.has_served_all = self.is_winding_down and not gold
        if not (gold or self.is_winding_down) and sum("nodeName" in each["spec"] for each in green) > NODE_GPUS:
            members = group(f"g{len(self.created_at)}", 2)
            for _ in range(2):
                self._create("gold", "ann", NODE_GPUS, 5, members)
        for _ in range(NODE_COUNT * NODE_GPUS - sum(map(gpus_of, green))):
            self._create("green", "bob", 1, self._dice.choice(["for ever", 30]))

    def _note_groups(self, pods):
        placed, now = defaultdict(set), time.monotonic()
        for each in pods:
            if "deletionTimestamp" not in each["metadata"]:
                placed[_unit_of(each)].add("nodeName" in each["spec"])
        self._half_placed_since = {
            unit: self._half_placed_since.get(unit, now) for unit, each in placed.items() if len(each) > 1
        }
        self.longest_half_placed = max(
            [self.longest_half_placed, *(now - at for at in self._half_placed_since.values())]
        )


def _unit_of(body):
    return body["metadata"]["labels"].get("gpuledger.io/group", body["metadata"]["name"])
