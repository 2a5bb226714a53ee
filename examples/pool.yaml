# Two teams share 16 GPUs. Each is sure of its part, and borrows what the other leaves idle.
apiVersion: gpuledger.io/v1
kind: GpuQuota
metadata:
  name: main
spec:
  limit: 16
  order: FairShare
---
apiVersion: gpuledger.io/v1
kind: GpuQuota
metadata:
  name: vision
spec:
  match:
    project: vision
  pool: main
  guaranteed: 10
  limit: 16
---
apiVersion: gpuledger.io/v1
kind: GpuQuota
metadata:
  name: speech
spec:
  match:
    project: speech
  pool: main
  guaranteed: 6
  limit: 12
