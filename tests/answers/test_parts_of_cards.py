"""What a part of a card costs, from the pod and the node as their tools leave them."""

import itertools
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from gpuledger.ledger.database import Database
from gpuledger.ledger.rows import Source
from gpuledger.ledger.schema import migrate
from gpuledger.model.dra.claim_book import ClaimBook, key_of
from gpuledger.model.dra.claims import read_claim
from gpuledger.model.dra.devices import read_slice
from gpuledger.model.dra.inventory import Inventory
from gpuledger.model.gpus.resources import NEURON, GpuResources
from gpuledger.model.nodes.node import read_node
from gpuledger.model.pods.pod import PodReader
from tests.answers.history import History, hour
from tests.support.claims import claim, exactly
from tests.support.devices import DRIVER, device, resource_slice, shareable
from tests.support.parts import ALLOCATED, GPU, discovered, node_body, nvidia, pod_body, registered

HAMI = node_body({GPU: 40}, annotations=registered(20_000, 20_000, 20_000, 10_000))
ONE_UNDER_HAMI = node_body({GPU: 10}, discovered(count=1, memory=20_000))
WHOLE = node_body({GPU: 4}, discovered(count=4, replicas=1, memory=20_000))
CLUSTERS = itertools.count()


@pytest.fixture(scope="module")
def ledger(module_database_url):
    with closing(Database(module_database_url)) as database:
        migrate(database)
        history = History(database)
        for cards in range(1, 5):
            history.price(cards, f"cards-{cards}")
        yield history


class Machine:
    """A node each of whose cards costs 1 an hour."""

    def __init__(self, ledger, body, cards, resources=None):
        self.ledger, self.source, self.ids = ledger, Source(f"c{next(CLUSTERS)}"), []
        self.reader = PodReader(resources)
        facts = read_node(body, self.reader.resources).machine._replace(instance_type=f"cards-{cards}")
        ledger.node("n", 0, 10, self.source, **facts._asdict())

    def run(self, body, since=0, until=1, **more):
        self.hold(self.reader.read(body), since, until, **more)

    def hold(self, pod, since, until, **more):
        self.ids.append(f"{self.source.cluster}/{len(self.ids)}")
        held = {"gpus": pod.gpus, "gpu_cards": pod.gpu_cards, "gpu_parts": list(pod.gpu_parts) or None}
        self.ledger.task(self.ids[-1], "n", since, until, self.source, **held | more)

    def costs(self):
        found = dict(self.ledger.sql("SELECT id, cost FROM gpuledger.costs WHERE id = ANY (:ids)", ids=self.ids))
        return [found[id] for id in self.ids]

    def costs_between(self, since, until):
        query = "SELECT id, cost FROM gpuledger.costs_between(:since, :until)"
        found = dict(self.ledger.sql(query, since=hour(since), until=hour(until)))
        return [found.get(id) or 0 for id in self.ids]


def on_card(card, memory, cores, **limits):
    given = {ALLOCATED: f"GPU-{card},NVIDIA,{memory},{cores}:;"}
    return pod_body(nvidia(gpu=1, **limits), annotations=given)


@pytest.mark.parametrize(
    ("node", "cards", "pod", "cost"),
    [
        (WHOLE, 4, pod_body(annotations={"gpu-fraction": "0.5"}), 0.5),
        (WHOLE, 4, pod_body(annotations={"gpu-memory": "5000", "gpu-fraction-num-devices": "3"}), 0.75),
        (node_body({GPU: 4}), 4, pod_body(annotations={"gpu-memory": "5000"}), 1),
        (ONE_UNDER_HAMI, 1, pod_body(nvidia(gpu=1)), 1),
        (ONE_UNDER_HAMI, 1, pod_body(nvidia(gpu=1, gpumem=5000, gpucores=10)), 0.25),
        (HAMI, 4, pod_body(nvidia(gpu=2, gpumem_percentage=10, gpucores=30)), 0.6),
        (HAMI, 4, pod_body(nvidia(gpu=1), nvidia(gpu=1, gpumem=5000)), 1.25),
        (HAMI, 4, on_card(3, 5000, 0, gpumem=5000), 0.5),
        (HAMI, 4, on_card(0, 20_000, 25, gpucores=25), 1),
        (HAMI, 4, on_card(0, 2000, 0), 0.1),
        (WHOLE, 4, on_card(0, 2000, 0), 1),
        (node_body({GPU: 7}, {"cloud.google.com/gke-gpu-partition-size": "1g.5gb"}), 1, pod_body({GPU: "1"}), 1 / 7),
        (node_body(nvidia(gpu=1) | {"nvidia.com/mig-1g.24gb": 4}, discovered(product="RTX-PRO-6000")), 2,
         pod_body({"nvidia.com/mig-1g.24gb": "2", GPU: "1"}), 1.5),
        (node_body({"nvidia.com/mig-1g.5gb.shared": 14}, {"nvidia.com/mig-1g.5gb.replicas": "2"}), 1,
         pod_body({"nvidia.com/mig-1g.5gb.shared": "1"}), 1 / 14),
        (node_body({"amd.com/spx_nps1": 1, "amd.com/cpx_nps4": 8}), 2, pod_body({"amd.com/cpx_nps4": "2"}), 0.25),
        (node_body({"amd.com/spx_nps1": 1, "amd.com/cpx_nps4": 8}), 2, pod_body({"amd.com/spx_nps1": "1"}), 1),
    ],
    ids=[
        "KAI: a fraction", "KAI: memory on three cards", "KAI: memory of an unknown card",
        "HAMi: no share", "HAMi: more memory than cores", "HAMi: more cores than memory", "HAMi: two containers",
        "HAMi: a smaller card", "HAMi: cores alone, and so all the memory", "HAMi: a site's default",
        "HAMi's annotation on another node", "MIG on GKE", "MIG in quarters beside a card", "MIG, time-sliced",
        "AMD: two eighths", "AMD: a whole card beside them",
    ],
)  # fmt: skip
def test_a_pod_is_charged_its_part_of_a_card(ledger, node, cards, pod, cost):
    machine = Machine(ledger, node, cards)
    machine.run(pod)
    assert machine.costs() == approx([cost])


def test_a_neuron_core_is_a_part_of_its_chip(ledger):
    chips, _, cores = NEURON
    machine = Machine(ledger, node_body({chips: 4, cores: 8}), 4, GpuResources([chips, cores]))
    machine.run(pod_body({chips: "1"}))
    machine.run(pod_body({cores: "3"}))
    assert machine.costs() == approx([1, 1.5])


def test_claims_that_name_no_size_split_their_card_while_they_overlap(ledger):
    machine, book = Machine(ledger, WHOLE, 4), ClaimBook(Inventory())
    cards = [shareable(device(name), memory="80Gi") for name in ("gpu-0", "gpu-1")]
    book.inventory.set_slice("n", read_slice(resource_slice("n", cards)))
    for name, card, until in (("a", "gpu-0", 2), ("b", "gpu-0", 1), ("c", "gpu-1", 1)):
        given = {"request": "r0", "driver": DRIVER, "pool": "n", "device": card, "consumedCapacity": {"memory": "0"}}
        status = {"allocation": {"devices": {"results": [given]}}}
        book.set_claim(key_of("team-a", name), read_claim(claim(name, exactly(1)) | {"status": status}))
        body = pod_body(resourceClaims=[{"name": "gpu", "resourceClaimName": name}], nodeName="n")
        machine.hold(book.put(machine.reader.read(body)._replace(uid=name))[0], 0, until)
    assert machine.costs() == approx([1.5, 0.5, 1])


def test_the_smallest_fraction_that_kai_takes_stops_no_report(ledger):
    machine = Machine(ledger, WHOLE, 4)
    for fraction in ("5e-324", "0.5"):
        machine.run(pod_body(annotations={"gpu-fraction": fraction}))
    assert machine.costs_between(0, 1) == approx([0, 0.5], abs=1e-6)


def test_pods_that_take_a_cards_cores_and_its_memory_share_it_only_while_they_overlap(ledger):
    machine = Machine(ledger, HAMI, 4)
    machine.run(on_card(0, 2000, 90, gpumem=2000, gpucores=90), 0, 3)
    machine.run(on_card(0, 12_000, 10, gpumem=12_000, gpucores=10), 1, 2)
    machine.run(on_card(1, 12_000, 10, gpumem=12_000, gpucores=10), 1, 2)
    assert machine.costs() == approx([0.9 + 0.6 + 0.9, 0.4, 0.6])
    assert machine.costs_between(1.5, 2.5) == approx([0.3 + 0.45, 0.2, 0.3])


@pytest.mark.parametrize("until", [48, None], ids=["for days", "still running"])
def test_a_long_neighbour_shares_the_card_too(ledger, until):
    machine = Machine(ledger, HAMI, 4)
    machine.run(on_card(0, 2000, 90, gpucores=90), 1, 2)
    machine.run(on_card(0, 12_000, 10, gpucores=10), 0, until)
    assert machine.costs_between(0, 3) == approx([0.6, 0.6 + 0.4 + 0.6])


def test_a_resized_pod_on_a_crowded_card_has_each_hour_once(ledger):
    machine = Machine(ledger, HAMI, 4)
    requests = [(1, hour(0).timestamp(), 1, 0), (2, hour(2.5).timestamp(), 0, 0)]
    machine.run(on_card(0, 2000, 90, gpucores=90), 0, 3, requests=requests)
    machine.run(on_card(0, 12_000, 10, gpucores=10), 1, 2)
    query = "SELECT gpu_hours, cost FROM gpuledger.costs_between(:since, :until) WHERE id = :id"
    assert ledger.sql(query, since=hour(0), until=hour(9), id=machine.ids[0]) == [approx((3, 2.4))]


def test_a_grant_on_the_view_is_enough(ledger):
    machine = Machine(ledger, HAMI, 4)
    machine.run(on_card(0, 5000, 0, gpumem=5000))
    as_a_reader = """
        CREATE ROLE reader_of_costs; GRANT USAGE ON SCHEMA gpuledger TO reader_of_costs;
        GRANT SELECT ON gpuledger.costs TO reader_of_costs; SET LOCAL ROLE reader_of_costs;
        SELECT cost FROM gpuledger.costs WHERE id = :id"""
    assert ledger.sql(as_a_reader, id=machine.ids[0]) == [(0.25,)]


percents = st.integers(0, 20).map(lambda twentieths: twentieths * 5)
stays = st.tuples(st.integers(0, 1), st.integers(0, 2), st.integers(1, 2), percents.filter(bool), percents)


@settings(max_examples=25)
@given(st.sampled_from(["hami", "kai"]), st.lists(stays, min_size=2, max_size=8))
def test_the_parts_of_one_card_never_cost_more_than_the_card(ledger, tool, wanted):
    """On two cards of four, so that the machine's own price hides nothing. Nor do they cost less than is taken."""
    machine = Machine(ledger, HAMI if tool == "hami" else WHOLE, 4)
    taken, cards = {(card, at): (0, 0) for card in range(2) for at in range(4)}, []
    for card, since, length, memory, cores in wanted:
        cores *= tool == "hami"
        then = {
            (card, at): (taken[card, at][0] + memory, taken[card, at][1] + cores) for at in range(since, since + length)
        }
        if max(map(max, then.values())) > 100:
            continue  # Its scheduler would not put it there.
        taken |= then
        cards.append(card)
        fraction = {"gpu-memory": str(memory * 200)} if since % 2 else {"gpu-fraction": str(memory / 100)}
        by_hami = on_card(card, memory * 200, cores, gpumem_percentage=memory, gpucores=cores)
        machine.run(by_hami if tool == "hami" else pod_body(annotations=fraction), since, since + length)
    hourly = [machine.costs_between(at, at + 1) for at in range(4)]
    for (card, at), used in taken.items():
        cost = sum(cost for cost, own in zip(hourly[at], cards, strict=True) if own == card)
        assert max(used) / 100 - 1e-6 <= cost <= 1 + 1e-6
    assert machine.costs() == approx([sum(costs) for costs in zip(*hourly, strict=True)])
    ledger.sql("TRUNCATE gpuledger.task_rows, gpuledger.node_lives CASCADE")
