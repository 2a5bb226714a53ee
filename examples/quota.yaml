# The project `vision` may hold two GPUs at once. Its other GPU pods wait as Queued.
apiVersion: gpuledger.io/v1
kind: GpuQuota
metadata:
  name: vision
spec:
  match:
    project: vision
  limit: 2
