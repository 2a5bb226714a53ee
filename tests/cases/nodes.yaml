# Sample nodes and the ledger fields expected from each. All names, ids and tokens are made up.

- name: eks-managed-spot
  note: A managed node group sets no model label, so the family gives it.
  node:
    apiVersion: v1
    kind: Node
    metadata:
      name: ip-10-0-11-21.ec2.internal
      labels:
        beta.kubernetes.io/instance-type: g5.2xlarge
        failure-domain.beta.kubernetes.io/zone: us-east-1a
        failure-domain.beta.kubernetes.io/region: us-east-1
        node.kubernetes.io/instance-type: g5.2xlarge
        topology.kubernetes.io/zone: us-east-1a
        topology.kubernetes.io/region: us-east-1
        eks.amazonaws.com/nodegroup: gpu-spot
        eks.amazonaws.com/capacityType: SPOT
    spec:
      providerID: aws:///us-east-1a/i-0a11b22c33d44e501
    status:
      capacity: {cpu: '8', memory: 31Gi, pods: '110', nvidia.com/gpu: '1'}
      allocatable: {cpu: '8', memory: 31Gi, pods: '110', nvidia.com/gpu: '1'}
  expect:
    instance_type: g5.2xlarge
    zone: us-east-1a
    region: us-east-1
    instance_id: i-0a11b22c33d44e501
    gpu_model: A10G
    capacity_type: spot

- name: eks-capacity-block-mig
  note: A capacity block is reserved. The MIG and sharing suffixes are no part of the model.
  node:
    apiVersion: v1
    kind: Node
    metadata:
      name: ip-10-0-12-22.us-east-2.compute.internal
      labels:
        node.kubernetes.io/instance-type: p4d.24xlarge
        topology.kubernetes.io/zone: us-east-2b
        topology.kubernetes.io/region: us-east-2
        eks.amazonaws.com/nodegroup: block
        eks.amazonaws.com/capacityType: CAPACITY_BLOCK
        nvidia.com/gpu.product: NVIDIA-A100-SXM4-40GB-MIG-1g.5gb-SHARED
        nvidia.com/mig.strategy: single
        nvidia.com/gpu.replicas: '2'
    spec:
      providerID: aws:///us-east-2b/i-0a11b22c33d44e502
    status:
      capacity: {cpu: '96', memory: 1121Gi, pods: '110', nvidia.com/gpu: '112'}
      allocatable: {cpu: '96', memory: 1121Gi, pods: '110', nvidia.com/gpu: '112'}
  expect:
    instance_type: p4d.24xlarge
    zone: us-east-2b
    region: us-east-2
    instance_id: i-0a11b22c33d44e502
    gpu_model: A100
    capacity_type: reserved

- name: karpenter-reserved
  note: Karpenter's label outranks the admin's. L40S is not L4 or L40.
  node:
    apiVersion: v1
    kind: Node
    metadata:
      name: ip-10-0-13-23.us-west-2.compute.internal
      labels:
        node.kubernetes.io/instance-type: g6e.xlarge
        topology.kubernetes.io/zone: us-west-2c
        topology.kubernetes.io/region: us-west-2
        topology.k8s.aws/zone-id: usw2-az3
        karpenter.sh/nodepool: gpu
        karpenter.sh/capacity-type: reserved
        karpenter.k8s.aws/instance-gpu-name: l40s
        node-lifecycle: on-demand
    spec:
      providerID: aws:///us-west-2c/i-0a11b22c33d44e503
    status:
      capacity: {cpu: '4', memory: 30Gi, pods: '110', nvidia.com/gpu: '1'}
      allocatable: {cpu: '4', memory: 30Gi, pods: '110', nvidia.com/gpu: '1'}
  expect:
    instance_type: g6e.xlarge
    zone: us-west-2c
    region: us-west-2
    instance_id: i-0a11b22c33d44e503
    gpu_model: L40S
    capacity_type: reserved

- name: eks-auto-mode
  note: Auto Mode has its own prefix for the model label. T4G is not T4.
  node:
    apiVersion: v1
    kind: Node
    metadata:
      name: i-0a11b22c33d44e504
      labels:
        node.kubernetes.io/instance-type: g5g.2xlarge
        topology.kubernetes.io/zone: eu-central-1a
        topology.kubernetes.io/region: eu-central-1
        eks.amazonaws.com/compute-type: auto
        eks.amazonaws.com/instance-gpu-name: t4g
        karpenter.sh/capacity-type: on-demand
    spec:
      providerID: aws:///eu-central-1a/i-0a11b22c33d44e504
    status:
      capacity: {cpu: '8', memory: 15Gi, pods: '110', nvidia.com/gpu: '1'}
      allocatable: {cpu: '8', memory: 15Gi, pods: '110', nvidia.com/gpu: '1'}
  expect:
    instance_type: g5g.2xlarge
    zone: eu-central-1a
    region: eu-central-1
    instance_id: i-0a11b22c33d44e504
    gpu_model: T4G
    capacity_type: on-demand

- name: aws-just-registered
  note: 'No cloud labels yet: the providerID gives the zone and id, and nothing else is known.'
  node:
    apiVersion: v1
    kind: Node
    metadata:
      name: ip-10-0-15-25.eu-west-1.compute.internal
      labels:
        kubernetes.io/os: linux
        kubernetes.io/arch: amd64
    spec:
      providerID: aws:///eu-west-1b/i-0a11b22c33d44e505
    status:
      capacity: {cpu: '4', memory: 15Gi, pods: '110'}
      allocatable: {cpu: '4', memory: 15Gi, pods: '110'}
  expect:
    instance_type: null
    zone: eu-west-1b
    region: null
    instance_id: i-0a11b22c33d44e505
    gpu_model: null
    capacity_type: null

- name: aws-self-managed-cpu
  note: The t4g family has no GPU. Only the admin's label says spot.
  node:
    apiVersion: v1
    kind: Node
    metadata:
      name: ip-10-0-16-26.ec2.internal
      labels:
        node.kubernetes.io/instance-type: t4g.large
        topology.kubernetes.io/zone: us-east-1d
        topology.kubernetes.io/region: us-east-1
        lifecycle: Ec2Spot
    spec:
      providerID: aws:///us-east-1d/i-0a11b22c33d44e506
    status:
      capacity: {cpu: '2', memory: 7Gi, pods: '110'}
      allocatable: {cpu: '2', memory: 7Gi, pods: '110'}
  expect:
    instance_type: t4g.large
    zone: us-east-1d
    region: us-east-1
    instance_id: i-0a11b22c33d44e506
    gpu_model: null
    capacity_type: spot

- name: kops-spot
  note: kOps marks spot nodes with a role label.
  node:
    apiVersion: v1
    kind: Node
    metadata:
      name: i-0a11b22c33d44e507
      labels:
        node.kubernetes.io/instance-type: g6.xlarge
        topology.kubernetes.io/zone: eu-north-1a
        topology.kubernetes.io/region: eu-north-1
        kops.k8s.io/instancegroup: gpu-nodes
        node-role.kubernetes.io/node: ''
        node-role.kubernetes.io/spot-worker: 'true'
    spec:
      providerID: aws:///eu-north-1a/i-0a11b22c33d44e507
    status:
      capacity: {cpu: '4', memory: 15Gi, pods: '110', nvidia.com/gpu: '1'}
      allocatable: {cpu: '4', memory: 15Gi, pods: '110', nvidia.com/gpu: '1'}
  expect:
    instance_type: g6.xlarge
    zone: eu-north-1a
    region: eu-north-1
    instance_id: i-0a11b22c33d44e507
    gpu_model: L4
    capacity_type: spot

- name: gke-spot
  note: An N1 machine takes several kinds of card, so only the label tells.
  node:
    apiVersion: v1
    kind: Node
    metadata:
      name: gke-lab-t4-spot-1a2b3c4d-x7k2
      labels:
        beta.kubernetes.io/instance-type: n1-standard-8
        failure-domain.beta.kubernetes.io/zone: europe-west4-b
        failure-domain.beta.kubernetes.io/region: europe-west4
        node.kubernetes.io/instance-type: n1-standard-8
        topology.kubernetes.io/zone: europe-west4-b
        topology.kubernetes.io/region: europe-west4
        cloud.google.com/gke-nodepool: t4-spot
        cloud.google.com/gke-accelerator: nvidia-tesla-t4
        cloud.google.com/gke-spot: 'true'
        cloud.google.com/gke-provisioning: spot
    spec:
      providerID: gce://example-project/europe-west4-b/gke-lab-t4-spot-1a2b3c4d-x7k2
    status:
      capacity: {cpu: '8', memory: 29Gi, pods: '110', nvidia.com/gpu: '1'}
      allocatable: {cpu: '8', memory: 29Gi, pods: '110', nvidia.com/gpu: '1'}
  expect:
    instance_type: n1-standard-8
    zone: europe-west4-b
    region: europe-west4
    instance_id: gke-lab-t4-spot-1a2b3c4d-x7k2
    gpu_model: T4
    capacity_type: spot

- name: aks-regular-no-zones
  note: Zone "0" is a fault domain. An AKS node with no priority label is on-demand.
  node:
    apiVersion: v1
    kind: Node
    metadata:
      name: aks-gpu-12345678-vmss000003
      labels:
        node.kubernetes.io/instance-type: Standard_NV36ads_A10_v5
        topology.kubernetes.io/zone: '0'
        topology.kubernetes.io/region: westeurope
        kubernetes.azure.com/cluster: MC_lab_lab_westeurope
        kubernetes.azure.com/agentpool: gpu
        kubernetes.azure.com/accelerator: nvidia
    spec:
      providerID: azure:///subscriptions/11111111-2222-4333-8444-555555555555/resourceGroups/mc_lab_lab_westeurope/providers/Microsoft.Compute/virtualMachineScaleSets/aks-gpu-12345678-vmss/virtualMachines/3
    status:
      capacity: {cpu: '36', memory: 432Gi, pods: '110', nvidia.com/gpu: '1'}
      allocatable: {cpu: '36', memory: 432Gi, pods: '110', nvidia.com/gpu: '1'}
  expect:
    instance_type: Standard_NV36ads_A10_v5
    zone: null
    region: westeurope
    instance_id: aks-gpu-12345678-vmss_3
    gpu_model: A10
    capacity_type: on-demand

- name: aks-karpenter-spot
  note: Node auto-provisioning makes single VMs, here in a real zone.
  node:
    apiVersion: v1
    kind: Node
    metadata:
      name: aks-gpu-spot-k4r57
      labels:
        node.kubernetes.io/instance-type: Standard_NC24ads_A100_v4
        topology.kubernetes.io/zone: westus3-2
        topology.kubernetes.io/region: westus3
        kubernetes.azure.com/cluster: MC_lab_lab_westus3
        kubernetes.azure.com/priority: spot
        karpenter.sh/capacity-type: spot
        karpenter.azure.com/sku-gpu-name: A100
    spec:
      providerID: azure:///subscriptions/11111111-2222-4333-8444-555555555555/resourceGroups/mc_lab_lab_westus3/providers/Microsoft.Compute/virtualMachines/aks-gpu-spot-k4r57
    status:
      capacity: {cpu: '24', memory: 216Gi, pods: '110', nvidia.com/gpu: '1'}
      allocatable: {cpu: '24', memory: 216Gi, pods: '110', nvidia.com/gpu: '1'}
  expect:
    instance_type: Standard_NC24ads_A100_v4
    zone: westus3-2
    region: westus3
    instance_id: aks-gpu-spot-k4r57
    gpu_model: A100
    capacity_type: spot

- name: oke-preemptible
  note: The providerID is a bare OCID, and the zone is an availability domain.
  node:
    apiVersion: v1
    kind: Node
    metadata:
      name: 10.0.10.31
      labels:
        node.kubernetes.io/instance-type: VM.GPU.A10.1
        topology.kubernetes.io/zone: PHX-AD-1
        topology.kubernetes.io/region: us-phoenix-1
        oci.oraclecloud.com/fault-domain: FAULT-DOMAIN-2
        oci.oraclecloud.com/oke-is-preemptible: 'true'
        nvidia.com/gpu.product: NVIDIA-A10
    spec:
      providerID: ocid1.instance.oc1.phx.exampleaaaabbbbccccdddd
    status:
      capacity: {cpu: '30', memory: 235Gi, pods: '110', nvidia.com/gpu: '1'}
      allocatable: {cpu: '30', memory: 235Gi, pods: '110', nvidia.com/gpu: '1'}
  expect:
    instance_type: VM.GPU.A10.1
    zone: PHX-AD-1
    region: us-phoenix-1
    instance_id: ocid1.instance.oc1.phx.exampleaaaabbbbccccdddd
    gpu_model: A10
    capacity_type: spot

- name: coreweave
  note: The GKE accelerator label does not make it a GKE node, so the capacity type stays unknown.
  node:
    apiVersion: v1
    kind: Node
    metadata:
      name: g1a2b3c
      labels:
        node.kubernetes.io/instance-type: gd-8xh200ib-i128
        topology.kubernetes.io/region: US-EAST-04
        gpu.nvidia.com/class: H200
        gpu.nvidia.com/model: H200
        cloud.google.com/gke-accelerator: H200
        node.coreweave.cloud/state: production
    spec: {}
    status:
      capacity: {cpu: '128', memory: 2015Gi, pods: '110', nvidia.com/gpu: '8'}
      allocatable: {cpu: '128', memory: 2015Gi, pods: '110', nvidia.com/gpu: '8'}
  expect:
    instance_type: gd-8xh200ib-i128
    zone: null
    region: US-EAST-04
    instance_id: null
    gpu_model: H200
    capacity_type: null

- name: k3s-workstation
  note: k3s puts its own name where the instance type goes. One card is time-sliced four ways.
  node:
    apiVersion: v1
    kind: Node
    metadata:
      name: desk-1
      labels:
        node.kubernetes.io/instance-type: k3s
        nvidia.com/gpu.product: NVIDIA-GeForce-RTX-4090-SHARED
        nvidia.com/gpu.count: '1'
        nvidia.com/gpu.replicas: '4'
    spec:
      providerID: k3s://desk-1
    status:
      capacity: {cpu: '32', memory: 125Gi, pods: '110', nvidia.com/gpu: '4'}
      allocatable: {cpu: '32', memory: 125Gi, pods: '110', nvidia.com/gpu: '4'}
  expect:
    instance_type: null
    zone: null
    region: null
    instance_id: null
    gpu_model: RTX 4090
    capacity_type: null

- name: bare-metal-unknown-product
  note: An unknown product is kept as its label says.
  node:
    apiVersion: v1
    kind: Node
    metadata:
      name: rack2-gpu7
      labels:
        kubernetes.io/os: linux
        nvidia.com/gpu.product: NVIDIA-Graphics-Device
        nvidia.com/gpu.count: '2'
    spec: {}
    status:
      capacity: {cpu: '64', memory: 503Gi, pods: '110', nvidia.com/gpu: '2'}
      allocatable: {cpu: '64', memory: 503Gi, pods: '110', nvidia.com/gpu: '2'}
  expect:
    instance_type: null
    zone: null
    region: null
    instance_id: null
    gpu_model: NVIDIA-Graphics-Device
    capacity_type: null
