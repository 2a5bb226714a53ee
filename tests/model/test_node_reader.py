import pytest

from gpuledger.model.gpus.models import model_of_instance_type, model_of_node, model_of_product
from gpuledger.model.gpus.resources import GpuResources
from gpuledger.model.nodes.clouds import capacity_type
from gpuledger.model.nodes.node import read_node

PRODUCTS = {
    "A10": "NVIDIA-A10",
    "A10G": "NVIDIA-A10G a10g",
    "A100": "A100-SXM4-40GB-MIG-1g.5gb-SHARED NVIDIA-A100-80GB-PCIe-MIG-INVALID nvidia-tesla-a100",
    "L4": "nvidia-l4 NVIDIA-L4-SHARED",
    "L40": "NVIDIA-L40",
    "L40S": "NVIDIA-L40S",
    "T4": "Tesla-T4",
    "T4G": "NVIDIA-T4G",
    "H100": "H100_NVLINK_80GB nvidia-h100-mega-80gb",
    "GH200": "NVIDIA-GH200-480GB",
    "GB200": "nvidia-gb200",
    "MI325X": "AMD_Instinct_MI325X",
    "RTX 4070 Ti SUPER": "NVIDIA-GeForce-RTX-4070-Ti-SUPER",
    "RTX A2000": "NVIDIA-RTX-A2000-12GB",
    "RTX 4000 Ada": "NVIDIA-RTX-4000-SFF-Ada-Generation",
    "RTX 6000": "Quadro-RTX-6000",
    "RTX PRO 6000": "NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition nvidia-rtx-pro-6000",
    "NVIDIA-TITAN-RTX": "NVIDIA-TITAN-RTX",
    "H20": "NVIDIA-H20 NVIDIA-H20-3e NVIDIA-H20-MIG-1g.12gb-SHARED h20",
    "L20": "NVIDIA-L20 NVIDIA-L20-SHARED",
    "H800": "NVIDIA-H800 NVIDIA-H800-PCIe NVIDIA-H800-NVL",
    "A800": "NVIDIA-A800-SXM4-80GB NVIDIA-A800-80GB-PCIe NVIDIA-A800-40GB-Active",
    "V100": "Tesla-V100-SXM2-32GB",
    "V100S": "Tesla-V100S-PCIE-32GB",
    "MI250X": "AMD_Instinct_MI250X AMD_Instinct_MI250X_OAM",
    "MI355X": "AMD_Instinct_MI355X AMD_Instinct_MI355X_VF",
    "NVIDIA-X9": "NVIDIA-X9 NVIDIA-X9-SHARED NVIDIA-X9-MIG-1g.9gb NVIDIA-X9-MIG-1g.9gb-SHARED NVIDIA-X9-MIG-INVALID",
}
INSTANCE_TYPES = {
    "K80": "p2.xlarge Standard_NC6 Standard_NC24r Standard_NC12_Promo",
    "M60": "g3.4xlarge g3s.xlarge Standard_NV6 Standard_NV12_Promo Standard_NV12s_v3",
    "P40": "Standard_ND6s Standard_ND24rs",
    "P100": "Standard_NC6s_v2 Standard_NC24rs_v2",
    "V100": "p3.2xlarge p3dn.24xlarge Standard_NC24rs_v3 Standard_ND40rs_v2",
    "T4": "g4dn.metal Standard_NC4as_T4_v3 standard_nc4as_t4_v3",
    "T4G": "g5g.xlarge",
    "V520": "g4ad.xlarge",
    "A10": "Standard_NV6ads_A10_v5",
    "A10G": "g5.xlarge G5.XLARGE",
    "L4": "g6.xlarge g6f.large gr6.4xlarge gr6f.4xlarge g2-standard-4",
    "L40S": "g6e.xlarge",
    "RTX PRO 4500": "g7.2xlarge",
    "RTX PRO 6000": "g7e.2xlarge g4-standard-48",
    "A100": "p4d.24xlarge p4de.24xlarge a2-ultragpu-1g Standard_ND96asr_v4 Standard_NC24ads_A100_v4",
    "H100": "p5.4xlarge a3-highgpu-1g a3-megagpu-8g a3-edgegpu-8g Standard_ND96isr_H100_v5",
    "H200": "p5e.48xlarge p5en.48xlarge a3-ultragpu-8g",
    "B200": "p6-b200.48xlarge a4-highgpu-8g",
    "B300": "p6-b300.48xlarge",
    "GB200": "p6e-gb200.36xlarge a4x-highgpu-4g",
    "GB300": "a4x-maxgpu-4g-metal",
    "MI25": "Standard_NV4as_v4",
    "MI300X": "Standard_ND96isr_MI300X_v5",
    None: "t4g.large g2.2xlarge a1.large n1-standard-8 t2a-standard-4 Standard_A2_v2 Standard_NP10s BM.GPU.H100.8",
}
MODEL_LABELS_IN_ORDER = {
    "nvidia.com/gpu.product": "K80",
    "amd.com/gpu.product-name": "MI210",
    "beta.amd.com/gpu.product-name": "MI250",
    "karpenter.k8s.aws/instance-gpu-name": "M60",
    "eks.amazonaws.com/instance-gpu-name": "P100",
    "karpenter.azure.com/sku-gpu-name": "A16",
    "gpu.nvidia.com/model": "A30",
    "gpu.nvidia.com/class": "A40",
    "cloud.google.com/gke-accelerator": "A2",
}


@pytest.mark.parametrize(("read", "table"), [(model_of_product, PRODUCTS), (model_of_instance_type, INSTANCE_TYPES)])
def test_models(read, table):
    expected = {spelling: model for model, spellings in table.items() for spelling in spellings.split()}
    assert {spelling: read(spelling) for spelling in expected} == expected


def test_a_driver_and_a_label_give_an_unknown_product_one_name():
    assert model_of_product("NVIDIA TITAN V") == model_of_product("NVIDIA-TITAN-V-SHARED") == "NVIDIA-TITAN-V"


def test_the_first_model_label_wins():
    labels = dict(MODEL_LABELS_IN_ORDER)
    for key, model in MODEL_LABELS_IN_ORDER.items():
        assert model_of_node(labels, "g5.xlarge") == model
        del labels[key]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("karpenter.sh/capacity-type=On-Demand", "on-demand"),
        ("cloud.google.com/gke-spot=true cloud.google.com/reservation-name=r", "spot"),
        ("cloud.google.com/gke-provisioning=preemptible", "spot"),
        ("cloud.google.com/gke-provisioning=standard", "on-demand"),
        ("cloud.google.com/gke-nodepool=p cloud.google.com/gke-spot=false", "on-demand"),
        ("cloud.google.com/gke-nodepool=p lifecycle=spot", "spot"),
        ("cloud.google.com/reservation-name=", None),
        ("cloud.google.com/gke-accelerator=nvidia-l4", None),
        ("kubernetes.azure.com/priority=regular kubernetes.azure.com/scalesetpriority=spot", "on-demand"),
        ("kubernetes.azure.com/cluster=c", "on-demand"),
        ("node.kubernetes.io/lifecycle=OnDemand", "on-demand"),
        ("node-role.kubernetes.io/spot-worker=true node-lifecycle=on-demand", "spot"),
        ("eks.amazonaws.com/nodegroup=g", None),
    ],
)
def test_capacity_types(labels, expected):
    assert capacity_type(dict(pair.split("=") for pair in labels.split())) == expected


def node(labels=None, spec=None, ready="True", **status):
    status["conditions"] = [{"type": "Ready", "status": ready}]
    return read_node({"metadata": {"name": "n", "labels": labels}, "spec": spec, "status": status}, GpuResources())


def test_no_fact_waits_for_capacity():
    machine = node({"node.kubernetes.io/instance-type": "g5.xlarge"}).machine
    assert (machine.gpu_model, machine.node_gpus, machine.node_cpu_cores) == ("A10G", None, None)


@pytest.mark.parametrize(
    ("state", "usable", "unreachable"),
    [
        ({}, 3, False),
        ({"spec": {"unschedulable": True}}, 0, False),
        ({"ready": "False"}, 0, False),
        ({"ready": "Unknown"}, 0, True),
    ],
)
def test_only_a_ready_schedulable_node_offers_its_allocatable_gpus(state, usable, unreachable):
    found = node(capacity={"nvidia.com/gpu": "4"}, allocatable={"nvidia.com/gpu": "3"}, **state)
    assert (found.usable_gpus, found.unreachable, found.machine.node_gpus) == (usable, unreachable, 4)
