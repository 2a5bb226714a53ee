"""What pods and nodes tell of the parts of a card. tests/answers/test_parts_of_cards.py puts the two together."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from gpuledger.model import names
from gpuledger.model.gpus import kai
from gpuledger.model.gpus.parts import Part
from gpuledger.model.gpus.resources import NEURON, GpuResources
from gpuledger.model.nodes.cards import read_cards
from gpuledger.model.nodes.node import read_node
from gpuledger.model.pods.pod import PodReader
from tests.support.parts import ALLOCATED, GPU, discovered, node_body, nvidia, pod_body, registered

GKE_SIZE, GKE_CARD = "cloud.google.com/gke-gpu-partition-size", "cloud.google.com/gke-accelerator"
GKE_CLIENTS = "cloud.google.com/gke-max-shared-clients-per-gpu"
TYPE = "node.kubernetes.io/instance-type"


def read(*limits, **more):
    return PodReader().read(pod_body(*limits, **more))


def machine(*parts):
    return read_node(node_body(*parts), GpuResources()).machine


@pytest.mark.parametrize(
    ("annotations", "part"),
    [
        *(({"gpu-fraction": half}, Part(1, share=0.5)) for half in ("0.5", ".5", "+5E-1", "0x1p-1", "0.5_0")),
        ({"gpu-fraction": "NaN"}, Part(1, share=1)),
        ({"gpu-fraction": "0.25", "gpu-fraction-num-devices": "3"}, Part(3, share=0.25)),
        ({"gpu-fraction": "0.25", "gpu-fraction-num-devices": "-3"}, Part(1, share=0.25)),
        ({"gpu-memory": "2000", "gpu-fraction-num-devices": "2"}, Part(2, memory_mib=2000)),
        ({"gpu-memory": "2000", "gpu-fraction": "0.5"}, Part(1, share=0.5)),
        ({"gpu-memory": "2000", "gpu-fraction": "7"}, Part(1, memory_mib=2000)),
    ],
)
def test_a_kai_fraction_counts_one_for_each_card_that_it_is_on(annotations, part):
    pod = read(annotations=annotations)
    assert (pod.gpus, pod.gpu_parts, kai.may_ask(annotations)) == (part.count, (part,), True)


@pytest.mark.parametrize("value", ["", "0", "-0.5", "1.5", "half", " 0.5", "0.5\n", "500m", "16Gi", "0x1p9999"])
@pytest.mark.parametrize("key", ["gpu-fraction", "gpu-memory"])
def test_a_value_that_kai_ignores_asks_for_nothing(key, value):
    assert read(annotations={key: value, "gpu-fraction-num-devices": "2"}) is None


def test_a_fraction_is_no_discount_on_real_gpus():
    pod = read(nvidia(gpu=8), annotations={"gpu-fraction": "0.01"})
    assert (pod.gpus, pod.gpu_parts) == (8, ())


def test_the_container_with_the_fraction_is_the_main_one():
    body = pod_body({}, {}, annotations={"gpu-fraction": "0.5", "gpu-fraction-container-name": "c1"})
    ends = [{"name": f"c{code}", "state": {"terminated": {"exitCode": code}}} for code in (0, 1)]
    assert PodReader().read(body | {"status": {"phase": "Failed", "containerStatuses": ends}}).life.exit_code == 1


@pytest.mark.parametrize(("namespace", "label"), kai.HELPER_LABELS.items())
def test_kais_own_pods_are_known_by_namespace_and_label_together(namespace, label):
    one = nvidia(gpu=1)
    assert read(one, namespace=namespace, labels={label: "x"}) is None
    assert read(one, namespace=namespace).gpus == read(one, labels={label: "x"}).gpus == 1
    # One that an earlier release gated must still be let go.
    assert read(one, namespace=namespace, labels={label: "x"}, schedulingGates=[{"name": names.GATE}]).is_gated


@pytest.mark.parametrize(
    ("limits", "part"),
    [
        (nvidia(gpu=2, gpumem=3000), Part(2, memory_mib=3000)),
        (nvidia(gpu=1, gpumem="3k", gpucores=30), Part(1, share=0.3, memory_mib=3000)),
        (nvidia(gpu=1, gpumem_percentage=50, gpucores=30), Part(1, share=0.5)),
        (nvidia(gpu=1, gpumem_percentage=50, gpumem=3000), Part(1, memory_mib=3000)),
        (nvidia(gpu=1, gpucores=250), Part(1, share=1)),
        (nvidia(gpu=1, gpucores=0, gpumem=0, gpumem_percentage=0), Part(1, GPU)),
        ({"amd.com/gpu": "1", "amd.com/gpumem": "3000"}, Part(1, share=1, memory_mib=3000)),
        ({"amd.com/gpu": "1", "amd.com/gpucores": "25"}, Part(1, share=0.25)),
    ],
)
def test_hamis_shares_are_of_each_card(limits, part):
    pod = read(limits)
    assert (pod.gpus, pod.gpu_parts) == (part.count, (part,))


def test_each_container_has_its_own_share_and_an_init_container_counts_if_it_is_larger():
    def cards(cores, **more):
        init = {"name": "init", "resources": {"limits": nvidia(gpu=1, gpucores=cores)}, **more}
        pod = read(nvidia(gpu=1, gpucores=20), {}, nvidia(gpu=1, gpucores=30), initContainers=[init])
        return sum(part.count * part.share for part in pod.gpu_parts)

    assert (cards(40), cards(80), cards(40, restartPolicy="Always")) == approx((0.5, 0.8, 0.9))


@pytest.mark.parametrize(
    "allocated",
    [
        "GPU-9,NVIDIA,10,0:;;GPU-0,NVIDIA,4000,5:GPU-1,NVIDIA,4000,5:;",
        ";GPU-0[1-0],NVIDIA,4000,5:GPU-1[1-2],NVIDIA,4000,5:;",
    ],
    ids=["with init containers", "an older release, on MIG"],
)
def test_what_hami_gave_names_the_cards_and_never_lowers_the_request(allocated):
    init = {"name": "init", "resources": {"limits": nvidia(gpu=1, gpumem=10)}}
    pod = read({}, nvidia(gpu=2, gpumem=3000, gpucores=20), annotations={ALLOCATED: allocated}, initContainers=[init])
    assert pod.gpu_parts == tuple(Part(1, share=0.2, memory_mib=4000, card=card) for card in ("GPU-0", "GPU-1"))


@pytest.mark.parametrize("allocated", ["", "nonsense", "GPU-0,NVIDIA,1,1:;", "GPU-0,NVIDIA,-1,1:GPU-1,NVIDIA,x,1:;"])
def test_an_allocation_that_does_not_fit_the_pod_is_ignored(allocated):
    assert read(nvidia(gpu=2, gpucores=20), annotations={ALLOCATED: allocated}).gpu_parts == (Part(2, share=0.2),)


@pytest.mark.parametrize(
    ("gpus", "labels", "cards", "each"),
    [
        (8, discovered(count=8, replicas=0), 8, 1),
        (8, discovered(count=2, replicas=4), 2, 1 / 4),
        (8, discovered(count=2, replicas=1), 2, 1 / 4),
        (2, {GKE_CLIENTS: "2"}, 1, 1 / 2),
        (14, discovered(product="A100-MIG-1g.5gb-SHARED", count=7, replicas=2), 1, 1 / 14),
        (16, discovered(product="NVIDIA-H100-80GB-HBM3-MIG-3g.40gb", count=16), 8, 1 / 2),
        (32, discovered(product="NVIDIA-H100-80GB-HBM3-MIG-1g.20gb", count=32), 8, 1 / 4),
        (28, discovered(product="NVIDIA-H100-80GB-HBM3-MIG-1g.10gb"), 4, 1 / 7),
        (8, discovered(product="NVIDIA-H100-80GB-HBM3-MIG-1g.10gb"), 2, 1 / 7),
        (8, discovered(product="NVIDIA-A100-SXM4-40GB-MIG-1g.10gb"), 2, 1 / 4),
        (8, discovered(product="NVIDIA-A100-SXM4-40GB-MIG-1g.5gb.me"), 8, 1),
        (6, discovered(product="NVIDIA-A100-SXM4-40GB-MIG-1c.3g.20gb"), 1, 1 / 6),
        (4, discovered(product="NVIDIA-A30-MIG-1g.6gb"), 1, 1 / 4),
        (2, discovered(product="NVIDIA-RTX-PRO-4500-Blackwell-MIG-1g.16gb"), 1, 1 / 2),
        (7, {GKE_CARD: "nvidia-tesla-a100", GKE_SIZE: "1g.5gb"}, 1, 1 / 7),
        (3, {GKE_CARD: "nvidia-tesla-a100", GKE_SIZE: "2g.10gb"}, 1, 1 / 3),
        (21, {GKE_CARD: "nvidia-tesla-a100", GKE_SIZE: "1g.5gb", GKE_CLIENTS: "3"}, 1, 1 / 21),
        (4, {GKE_CARD: "nvidia-rtx-pro-6000", GKE_SIZE: "1g.24gb-me"}, 1, 1 / 4),
        (7, {"nvidia.com/mig.config": "all-1g.5gb", "nvidia.com/mig.config.state": "success"}, 1, 1 / 7),
        (2, {"nvidia.com/mig.config": "all-1g.5gb", "nvidia.com/mig.config.state": "failed"}, 2, 1),
        (56, {TYPE: "Standard_ND96asr_v4"}, 8, 1 / 7),
        (4, {TYPE: "g5.xlarge", "karpenter.k8s.aws/instance-gpu-count": "1"}, 1, 1 / 4),
        (4, {TYPE: "p4d.24xlarge"}, 4, 1),
        (10, discovered(count=1), 1, 1),
        (20, discovered(count=2, replicas=1), 2, 1),
    ],
)
def test_the_cards_under_a_nodes_plain_gpus(gpus, labels, cards, each):
    found = machine({GPU: gpus}, labels)
    assert (found.node_gpus, found.node_gpu_cards, found.cards_per_gpu) == approx((gpus, cards, each))


@pytest.mark.parametrize(
    ("labels", "cards", "units"),
    [
        ({}, 2, {"mig-3g.40gb": (1, 3 / 7), "mig-4g.40gb": (1, 4 / 7), "gpu": (1, 1)}),
        ({}, 1, {"mig-1g.6gb": (2, 1 / 4), "mig-2g.12gb": (1, 1 / 2)}),
        (discovered(product="RTX-PRO-6000"), 1, {"mig-1g.24gb.gfx": (2, 1 / 4), "mig-2g.48gb": (1, 1 / 2)}),
        (discovered(product="H100-NVL", count=3), 3, {"mig-1g.24gb": (1, 1 / 7), "gpu": (1, 1)}),
        ({}, 3, {"mig-4g.40gb": (3, 4 / 7), "mig-1g.10gb": (1, 1 / 7)}),
        ({"nvidia.com/mig-1g.5gb.replicas": "2"}, 1, {"mig-1g.5gb.shared": (14, 1 / 14)}),
        (discovered(count=3, replicas=4), 3, {"gpu": (2, 1), "gpu.shared": (4, 1 / 4)}),
    ],
)
def test_the_cards_under_gpus_with_names_of_their_own(labels, cards, units):
    found = machine({f"nvidia.com/{name}": count for name, (count, _) in units.items()}, labels)
    assert found.node_gpu_cards == cards
    assert found.unit_cards == approx({f"nvidia.com/{name}": share for name, (_, share) in units.items()})


def test_amds_partitions():
    found = machine({"amd.com/gpu": 64}, {"amd.com/gpu.compute-memory-partition": "cpx_nps4"})
    assert (found.node_gpu_cards, found.cards_per_gpu) == (8, 1 / 8)


@pytest.mark.parametrize(
    "annotations",
    [
        registered(32768, 16384, product="NVIDIA-Tesla V100-PCIE-32GB"),
        {"hami.io/node-nvidia-register": "GPU-0,10,32768,100,NVIDIA-Tesla V100,0,true:GPU-1,10,16384,100,x,0,true:"},
    ],
    ids=["JSON", "an older release"],
)
def test_hami_tells_a_nodes_cards_where_no_label_does(annotations):
    found = machine({GPU: 20}, {}, annotations)
    assert (found.node_gpus, found.node_gpu_cards, found.cards_per_gpu, found.gpu_model) == (20, 2, 1, "V100")
    assert found.card_memory_mib == {"": 32768, "GPU-1": 16384}


@given(st.text() | st.sampled_from(["[1]", "[{}]", '[{"id": 1, "type": null}]', '[{"id": "", "devmem": -1}]', "a,b:"]))
def test_an_odd_register_leaves_the_node_readable(text):
    found = machine({GPU: 4}, {}, {"hami.io/node-nvidia-register": text})
    assert found.node_gpu_cards >= 1
    assert found.gpu_model != ""


@pytest.mark.parametrize("memory", [40960, 40960 * 2**20])
def test_a_cards_memory_is_in_mebibytes_or_bytes(memory):
    assert machine({GPU: 1}, discovered(memory=memory)).card_memory_mib == {"": 40960}


# For each card: its slices, and the eighths of the memory that each of its profiles takes.
LAYOUTS = {
    "A100-SXM4-40GB": (7, {"1g.5gb": 1, "1g.10gb": 2, "2g.10gb": 2, "3g.20gb": 4, "4g.20gb": 4, "7g.40gb": 8}),
    "NVIDIA-H100-80GB-HBM3": (7, {"1g.10gb": 1, "1g.20gb": 2, "2g.20gb": 2, "3g.40gb": 4, "4g.40gb": 4, "7g.80gb": 8}),
    "NVIDIA-A30": (4, {"1g.6gb": 2, "2g.12gb": 4, "4g.24gb": 8}),
    "NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition": (4, {"1g.24gb": 2, "2g.48gb": 4, "4g.96gb": 8}),
}


@given(st.data(), st.sampled_from(list(LAYOUTS)), st.integers(1, 8), st.integers(1, 3))
def test_the_slices_of_one_card_are_never_more_than_the_card(data, product, count, replicas):
    slices, eighths = LAYOUTS[product]
    profiles = data.draw(st.lists(st.sampled_from(list(eighths)), min_size=1, max_size=3))
    cards = []
    for _ in range(count):
        cards.append(card := [])
        for each in data.draw(st.lists(st.sampled_from(profiles), min_size=1, max_size=7)):
            if sum(int(name[0]) for name in (*card, each)) <= slices and sum(map(eighths.get, (*card, each))) <= 8:
                card.append(each)
    offered = Counter(f"nvidia.com/mig-{each}" for card in cards for each in card * replicas)
    labels = discovered(product=product, count=count) | {f"{name}.replicas": str(replicas) for name in offered}
    found = machine(offered, labels)
    assert found.node_gpu_cards == count
    for card in cards:
        assert sum(found.unit_cards[f"nvidia.com/mig-{each}"] for each in card * replicas) <= 1 + 1e-9


def test_amds_partitions_count_under_their_own_names():
    assert read({"amd.com/cpx_nps4": "3", "amd.com/spx_nps1": "1", "amd.com/gpumem": "9"}).gpus == 4
    found = machine({"amd.com/spx_nps1": 5, "amd.com/cpx_nps1": 24})
    assert (found.node_gpus, found.node_gpu_cards) == (29, 8)


@pytest.mark.parametrize(("named", "units"), [(NEURON, 16), (NEURON[:1], 16), (NEURON[2:], 32)])
def test_neuron_chips_count_once_and_no_name_for_them_passes_the_quota(named, units):
    resources = GpuResources(named).including(["example.com/gpu"])
    found = read_node(node_body(dict(zip(NEURON, (16, 16, 32), strict=True))), resources).machine
    assert (found.node_gpus, found.node_gpu_cards) == (units, 16)
    assert [PodReader(resources).read(pod_body({name: "2"})).gpus for name in NEURON] == [2, 2, 2]


@pytest.mark.parametrize(
    ("offered", "labels", "are_shared"),
    [
        ({GPU: 8}, {}, False),
        ({GPU: 8}, discovered(replicas=4), True),
        ({GPU: 10}, discovered(count=1), True),
        ({"nvidia.com/mig-1g.5gb": 7}, {}, False),
        ({"nvidia.com/mig-1g.5gb.shared": 14}, {"nvidia.com/mig-1g.5gb.replicas": "2"}, True),
        ({"amd.com/cpx_nps4": 8}, {}, False),
    ],
)
def test_a_node_tells_whether_pods_can_meet_on_one_device(offered, labels, are_shared):
    assert read_cards(offered, {}, labels, {}, None).are_shared == are_shared
