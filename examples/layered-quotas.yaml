# A pod needs room in every quota that matches it, so these three work together.
# All GPU pods: 20 GPUs, and 12 for any one project.
apiVersion: gpuledger.io/v1
kind: GpuQuota
metadata:
  name: cluster
spec:
  limit: 20
  perProjectLimit: 12
---
# One team's namespace: half of the cluster's GPUs, and 4 for any one user.
apiVersion: gpuledger.io/v1
kind: GpuQuota
metadata:
  name: team-a
spec:
  match:
    namespaces: [team-a]
  limit: 50%
  perUserLimit: 4
---
# A limit on trial: it reports its usage and holds nothing.
apiVersion: gpuledger.io/v1
kind: GpuQuota
metadata:
  name: h100
spec:
  match:
    gpuModel: H100
  limit: 4
  mode: Observe
