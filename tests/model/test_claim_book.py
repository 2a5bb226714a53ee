"""Pods and their claims come on separate watches, in any order. Each claim counts once whatever the order."""

from hypothesis import given
from hypothesis import strategies as st

from gpuledger.model import names
from gpuledger.model.dra.claim_book import ClaimBook, key_of
from gpuledger.model.dra.claim_totals import tolerations_at_release
from gpuledger.model.dra.claims import read_claim, read_template
from gpuledger.model.dra.inventory import Inventory
from gpuledger.model.pods.charge import Charge, ClaimedGpus
from gpuledger.model.pods.pod import PodReader
from gpuledger.model.requests import request_of
from tests.support.builders import group
from tests.support.claims import ALL, claim, claiming, exactly, template

SIZES = {"a": 1, "b": 2, "c": 4}
NVIDIA = {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}


class Watched:
    """A book, and each pod as its listeners were last told."""

    def __init__(self):
        self.book, self.pods = ClaimBook(Inventory()), {}

    def pod(self, body, stage="held", *, made=None, noted=None):
        name = body["metadata"]["name"]
        annotations = {names.CHARGE: Charge("p", uid=name, claimed=noted).to_text()} if noted else {}
        metadata = body["metadata"] | {"namespace": "ns", "uid": name, "annotations": annotations}
        spec = {"schedulingGates": [{"name": names.GATE}]} if stage == "held" else {"nodeName": "n"}
        status = {"phase": "Succeeded" if stage == "ended" else "Pending"}
        status["resourceClaimStatuses"] = [{"name": "own", "resourceClaimName": made}] if made else []
        self._note(
            self.book.put(PodReader().read({"metadata": metadata, "spec": body["spec"] | spec, "status": status}))
        )
        return self.pods[name]

    def claim(self, body, allocated=None):
        results = [{"request": "r0", "driver": "d", "pool": "p", "device": f"g{n}"} for n in range(allocated or 0)]
        status = {"allocation": {"devices": {"results": results}}} if allocated else {}
        self._note(self.book.set_claim(key_of("ns", body["metadata"]["name"]), read_claim(body | {"status": status})))

    def template(self, body):
        self._note(self.book.set_claim(key_of("ns", body["metadata"]["name"], template=True), read_template(body)))

    def delete_claim(self, name):
        self._note(self.book.set_claim(key_of("ns", name), None))

    def _note(self, pods):
        self.pods |= {pod.name: pod for pod in pods}


@given(st.data())
def test_each_claim_in_use_counts_once_and_a_pod_never_starts_before_its_claim_is_counted(data):
    uses = data.draw(st.lists(st.lists(st.sampled_from("abc"), min_size=1, max_size=3), min_size=1, max_size=5))
    events = [*SIZES, *(index for index in range(len(uses)) for _ in range(3))]
    watched, known, stages = Watched(), set(), {}
    for event in data.draw(st.permutations(events)):
        if event in SIZES:
            known.add(event)
            watched.claim(claim(event, exactly(SIZES[event])))
        else:
            stages[event] = {None: "held", "held": "bound", "bound": "ended"}[stages.get(event)]
            watched.pod(claiming(str(event), *uses[event], priority=event % 2), stages[event])

        def in_use(*wanted):
            return {name for index, stage in stages.items() if stage in wanted for name in uses[index]} & known

        requests = [request_of(pod) for pod in watched.pods.values()]
        assert sum(each.gpus for each in requests if each.stage == "holding") == sum(map(SIZES.get, in_use("bound")))
        asked = sum(each.gpus for each in requests if each.is_gated)
        assert asked == sum(map(SIZES.get, in_use("held") - in_use("bound")))
        for each in (each for each in requests if each.stage == "waiting"):
            needed = set(uses[int(each.name)])
            assert needed <= known and each.gpus == sum(map(SIZES.get, needed - in_use("bound")))
        if set(SIZES) == known and "held" in stages.values():
            assert any(each.stage == "waiting" for each in requests)


def test_a_template_stands_in_until_its_claim_is_made():
    watched, body = Watched(), claiming("p", template="t", gpus=1)
    assert request_of(watched.pod(body)).obstacle == "Waiting for the ResourceClaimTemplate t, which does not exist."
    watched.template(template("t", exactly(2)))
    assert request_of(watched.pods["p"])[1:3] == ("waiting", 3)
    assert watched.pod(body, made="p-1").gpus == 3
    watched.claim(claim("p-1", exactly(4)))
    watched.template(template("t", exactly(1)))
    assert watched.pods["p"].gpus == 5


def test_a_pod_keeps_its_real_count_though_its_claim_is_freed_before_its_end_is_seen():
    watched, body, everything = Watched(), claiming("p", "all"), claim("all", exactly(ALL))
    watched.claim(everything)
    assert watched.pod(body).gpus == 32
    watched.claim(everything, allocated=2)
    watched.claim(everything)
    assert watched.pods["p"].gpus == 32  # As when the scheduler takes an allocation back.
    watched.delete_claim("all")
    assert watched.pod(body, "bound").gpus == watched.pod(body, "ended").gpus == watched.pod(body, "ended").gpus == 2


def test_of_a_pod_that_ended_unseen_only_a_fixed_count_is_believed():
    def hindsight(template_name, noted=None):
        watched = Watched()
        watched.template(template("fixed", exactly(2)))
        watched.template(template("all", exactly(ALL)))
        pod = watched.pod(claiming("p", template=template_name), "ended", noted=noted)
        return pod.claimed.is_for_gpus, None if pod.claimed.is_unknown else pod.gpus

    assert hindsight("fixed") == (True, 2)
    assert hindsight("deleted", ClaimedGpus(4, fixed=True)) == (True, 4)
    assert hindsight("all") == hindsight("deleted", ClaimedGpus(8, fixed=False)) == (True, None)
    assert hindsight("deleted") == (False, 0)


def test_a_group_books_nothing_for_members_that_only_share():
    watched = Watched()
    watched.claim(claim("shared", exactly(4)))
    watched.template(template("t", exactly(1)))
    for name in "ab":
        watched.pod(claiming(name, "shared", labels=group("g", 2)))
    assert [pod.group for pod in watched.pods.values()] == [None, None]
    assert watched.pod(claiming("c", template="t", labels=group("g", 2))).group.size == 2


def test_only_a_gpu_pod_gets_tolerations_and_only_those_that_it_lacks():
    watched, own = Watched(), {"key": "own", "operator": "Exists"}
    watched.template(template("gpu", exactly(1)))
    watched.template(template("nic", exactly(1, "nic")))
    assert tolerations_at_release(watched.pod(claiming("a", template="gpu", tolerations=[own]))) == [own, NVIDIA]
    assert not tolerations_at_release(watched.pod(claiming("b", template="gpu", tolerations=[{"operator": "Exists"}])))
    assert not tolerations_at_release(watched.pod(claiming("c", template="nic")))
