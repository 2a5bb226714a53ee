"""DRA's selectors, slices and claims, one at a time."""

import pytest

from gpuledger.model.dra.claims import ask_of, read_claim
from gpuledger.model.dra.devices import read_device_class, read_slice
from gpuledger.model.dra.inventory import Inventory
from gpuledger.model.dra.selectors import Condition, read_selector
from gpuledger.model.gpus.resources import GpuResources
from gpuledger.model.nodes.node import read_node
from tests.support.builders import node
from tests.support.claims import ALL, claim, exactly, first_available
from tests.support.devices import DRIVER, device, device_class, gpus, resource_slice, shareable

PRODUCT = "device.attributes['gpu.nvidia.com'].productName"
IS_NVIDIA = Condition("driver", (DRIVER,))
A100 = "NVIDIA A100-SXM4-40GB"
MIG = "mig.nvidia.com"
CLASSES = [
    device_class(extended="nvidia.com/gpu"),
    device_class(MIG, kind="mig"),
    device_class("own-class", extended="example.com/big"),
    device_class("listed", driver="gpu.example.com", extended="example.com/gpu"),
    device_class("nic", driver="nic.example.com", kind="nic", extended="example.com/nic"),
    device_class("channel", driver="compute-domain.nvidia.com", kind="channel"),
]


def mig(name, profile, parent="GPU-a", product=A100):
    return device(name, "mig", profile=profile, parentUUID=parent, productName=product)


def inventory_of(*slices):
    inventory = Inventory(["listed"])
    for body in CLASSES:
        inventory.set_class(body["metadata"]["name"], read_device_class(body))
    for body in slices:
        body["metadata"]["resourceVersion"] = "7"
        inventory.set_slice(body["metadata"]["name"], read_slice(body))
    return inventory


def on_bus(body, bus="0:1", **more):
    return body | {"attributes": body["attributes"] | {"resource.kubernetes.io/pciBusID": {"string": bus}}, **more}


COUNTERS = {"consumesCounters": [{"counterSet": "gpu-0", "counters": {}}]}
AMD_ON_BUS = [on_bus(device(f"p{n}", "amdgpu-partition", productName="MI300X"), f"0:{n // 8}") for n in range(16)]
CUT_ON_DEMAND = [
    on_bus(shareable(device(mode, "amdgpu-partition"), memory="192Gi", partitions=count), **COUNTERS)
    for mode, count in (("dpx", "2"), ("cpx", "8"))
]
IN_FOUR_SHARES = shareable(device("gpu-0"), memory="80Gi", shares="4")
FLEET = inventory_of(
    resource_slice("large", gpus(8)),
    resource_slice("small", gpus(2, "Tesla T4")),
    resource_slice("sliced", [mig("m0", "3g.20gb"), mig("m1", "2g.10gb"), mig("m2", "2g.10gb")]),
    resource_slice("shared", [shareable(device("gpu-0"), memory="80Gi")]),
    resource_slice("shares", [IN_FOUR_SHARES]),
    resource_slice("other", gpus(3), driver="gpu.example.com"),
    resource_slice("large", [device(f"vf-{n}", "nic") for n in range(16)], driver="nic.example.com"),
)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ('device.driver == "gpu.nvidia.com"', [IS_NVIDIA]),
        ("(device.driver=='gpu.nvidia.com' && (a || b))\n&& c > 1", [IS_NVIDIA]),
        (f"{PRODUCT} in ['a', \"b\"]", [Condition("productName", ("a", "b"))]),
        ("device.attributes['d']['type'] == 'a && b'", [Condition("type", ("a && b",))]),
        (f"{PRODUCT}.lowerAscii().matches('^.*a100.*$')", [Condition("productName", ("a100",), partial=True)]),
        (f"{PRODUCT}.matches('(a+)+$')", []),
        ("device.driver == 'gpu.nvidia.com' && a || b", []),
        ("device.driver == 'gpu.nvidia.com' && a ? b : true", []),
        ("(device.driver == 'gpu.nvidia.com' && a) == (b)", []),
        ("!(device.driver == 'gpu.nvidia.com')", []),
        ("device.driver != 'gpu.nvidia.com'", []),
        ("true // && device.driver == 'gpu.nvidia.com'", []),
        pytest.param("(" * 5000 + "true" + ")" * 5000, [], id="deep"),
    ],
)
def test_only_what_a_selector_surely_demands_is_read(expression, expected):
    assert read_selector([{"cel": {"expression": expression}}]) == tuple(expected)


@pytest.mark.parametrize(
    ("requests", "gpus_asked", "is_fixed"),
    [
        ([exactly(4)], 4, True),
        ([{"exactly": {"deviceClassName": "gpu.amd.com"}}], 1, True),
        ([exactly(2), exactly(1, MIG), exactly(5, "nic"), exactly(ALL, "channel")], 3, True),
        ([exactly(2, "own-class"), exactly(1, "listed"), exactly(1, "vfio.gpu.nvidia.com")], 4, True),
        ([exactly(1, "unknown")], 0, True),
        ([exactly(1, "unknown", where="device.driver == 'gpu.nvidia.com'")], 1, True),
        ([exactly(ALL, adminAccess=True)], 0, True),
        ([first_available(exactly(1), exactly(4), exactly(9, "nic"))], 4, False),
        ([first_available(exactly(2), exactly(2, MIG))], 2, True),
        ([exactly(ALL)], 8, False),
        ([exactly(1, allocationMode="FromTheFuture")], 8, False),
        ([exactly(ALL, MIG)], 3, False),
        ([exactly(ALL, "listed")], 3, False),
        ([exactly(ALL, where=f"{PRODUCT} == 'Tesla T4'")], 2, False),
        ([exactly(ALL, where="device.attributes['gpu.nvidia.com'].uuid == 'GPU-1'")], 8, False),
        ([exactly(ALL, "gpu.amd.com")], 32, False),
    ],
)
def test_a_claim_asks_for_the_most_that_it_could_get(requests, gpus_asked, is_fixed):
    ask = ask_of(read_claim(claim("c", *requests)), FLEET)
    assert (ask.gpus, ask.is_fixed, ask.cards) == (gpus_asked, is_fixed, None)


def given(request, pool, name, driver=DRIVER, **more):
    return {"request": request, "driver": driver, "pool": pool, "device": name, **more}


@pytest.mark.parametrize(
    ("asked", "results", "expected"),
    [
        (exactly(ALL), [given("r0", "small", "gpu-0"), given("r0", "small", "gpu-1")], (2, 2)),
        (exactly(2, MIG), [given("r0", "sliced", "m0"), given("r0", "sliced", "m1")], (2, 5 / 7)),
        (first_available(exactly(4), exactly(1, "nic")), [given("r0/a1", "large", "vf-0", "nic.example.com")], (0, 0)),
        (
            first_available(exactly(4), exactly(1, "listed")),
            [given("r0/a1", "other", "gpu-0", "gpu.example.com")],
            (1, 1),
        ),
        (exactly(1, "any-device"), [given("r0", "large", "gpu-0")], (1, 1)),
        (exactly(1, adminAccess=True), [given("r0", "large", "gpu-0", adminAccess=True)], (0, 0)),
        (exactly(1), [given("r0", "shared", "gpu-0", consumedCapacity={"memory": "20Gi"})], (1, 0.25)),
        (exactly(1), [given("r0", "shares", "gpu-0", consumedCapacity={"memory": "0", "shares": "3"})], (1, 0.75)),
        (exactly(1), [given("r0", "gone", "gpu-0")], (1, None)),
    ],
)
def test_an_allocated_claim_counts_what_it_was_given(asked, results, expected):
    body = claim("c", asked) | {"status": {"allocation": {"devices": {"results": results}}}}
    assert ask_of(read_claim(body), FLEET)[:2] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("where", "models"),
    [
        (f"{PRODUCT} == 'NVIDIA H100 80GB HBM3'", {"H100"}),
        (f"{PRODUCT}.lowerAscii().matches('^.*a100.*$')", {"A100"}),
        (f"{PRODUCT}.startsWith('NVIDIA')", set()),
    ],
)
def test_a_selector_names_a_model(where, models):
    assert ask_of(read_claim(claim("c", exactly(1, where=where))), FLEET).models == models


def test_only_the_classes_of_gpus_give_extended_resources():
    implicit = {f"deviceclass.resource.kubernetes.io/{name}" for name in ("own-class", "listed")}
    assert FLEET.extended_resources() == {"nvidia.com/gpu", "example.com/big", "example.com/gpu", *implicit}


@pytest.mark.parametrize(
    ("devices", "name", "consumed", "cards"),
    [(AMD_ON_BUS, "p9", {}, 1 / 8), (CUT_ON_DEMAND, "dpx", {"memory": "96Gi", "partitions": "1"}, 1 / 2)],
)
def test_an_amd_partition_is_its_part_of_the_card(devices, name, consumed, cards):
    result = given("r0", "n", name, "gpu.amd.com", consumedCapacity=consumed)
    body = claim("c", exactly(1, "gpu.amd.com")) | {"status": {"allocation": {"devices": {"results": [result]}}}}
    assert ask_of(read_claim(body), inventory_of(resource_slice("n", devices, driver="gpu.amd.com")))[:2] == (1, cards)


AMD = [
    device(f"p{n}", "amdgpu-partition", parentPciAddr=f"0:{n // 8}", productName="AMD_Instinct_MI300X_OAM")
    for n in range(16)
]


@pytest.mark.parametrize(
    ("slices", "expected"),
    [
        ([resource_slice("n", gpus(8))], (8, 8, 8, "H100")),
        ([resource_slice("n", gpus(8)), resource_slice("n", gpus(7), generation=2)], (7, 7, 7, "H100")),
        ([resource_slice("n", [*gpus(1), device("x") | {"taints": [{"effect": "NoSchedule"}]}])], (2, 2, 1, "H100")),
        ([resource_slice("n", [mig("a", "3g.20gb"), mig("b", "1g.5gb"), *gpus(1, A100)])], (3, 2, 3, "A100")),
        ([resource_slice("n", [mig(f"m{n}", "1g.6gb", product="NVIDIA A30") for n in range(4)])], (4, 1, 4, "A30")),
        ([resource_slice("n", [mig(f"m{n}", "3g.20gb") | COUNTERS for n in range(9)])], (1, 1, 1, "A100")),
        (
            [resource_slice("n", [on_bus(device("v", "vfio", productName="GH100")), *map(on_bus, gpus(1))])],
            (1, 1, 1, "H100"),
        ),
        ([resource_slice("n", AMD, driver="gpu.amd.com")], (16, 2, 16, "MI300X")),
        ([resource_slice("n", AMD_ON_BUS, driver="gpu.amd.com")], (16, 2, 16, "MI300X")),
        ([resource_slice("n", [IN_FOUR_SHARES])], (4, 1, 4, None)),
        ([resource_slice("n", gpus(2), driver="gpu.example.com")], (2, 2, 2, "H100")),
        ([resource_slice("n", gpus(2), driver="compute-domain.nvidia.com")], (0, 0, 0, None)),
        ([resource_slice("elsewhere", gpus(2))], (0, 0, 0, None)),
    ],
    ids=[
        "whole",
        "rewritten",
        "tainted",
        "mig",
        "a30",
        "dynamic mig",
        "vfio",
        "amd",
        "amd by bus",
        "shares",
        "listed",
        "no gpus",
        "elsewhere",
    ],
)
def test_a_nodes_gpus_come_from_its_slices(slices, expected):
    found = inventory_of(*slices).completed(read_node(node("n", "m5.2xlarge"), GpuResources()))
    machine = found.machine
    assert (machine.node_gpus, machine.node_gpu_cards, found.usable_gpus, machine.gpu_model) == pytest.approx(expected)


def test_a_cordoned_node_has_none_to_use_and_a_device_plugin_is_not_added_to():
    cordoned = node("large", gpus=0) | {"spec": {"unschedulable": True}}
    assert FLEET.completed(read_node(cordoned, GpuResources())).usable_gpus == 0
    assert FLEET.completed(read_node(node("large", gpus=8), GpuResources())).machine.node_gpus == 8
