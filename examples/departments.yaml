# Two departments share 8 H100s and 8 A100s, as the sandbox has them. Each model has a tree of its own.
apiVersion: gpuledger.io/v1
kind: GpuQuota
metadata: {name: h100}
spec: {match: {gpuModel: H100}, limit: 8, nodes: Fixed, reclaim: {after: 10m, minRuntime: 30m}}
---
apiVersion: gpuledger.io/v1
kind: GpuQuota
metadata: {name: research-h100}
spec: {pool: h100, guaranteed: 6, limit: 8}
---
apiVersion: gpuledger.io/v1
kind: GpuQuota
metadata: {name: product-h100}
spec: {pool: h100, guaranteed: 2, limit: 8}
---
apiVersion: gpuledger.io/v1
kind: GpuQuota
metadata: {name: vision-h100}
spec: {match: {project: vision, gpuModel: H100}, pool: research-h100, guaranteed: 4, limit: 8}
---
apiVersion: gpuledger.io/v1
kind: GpuQuota
metadata: {name: speech-h100}
spec: {match: {project: speech, gpuModel: H100}, pool: research-h100, guaranteed: 2, limit: 8}
---
apiVersion: gpuledger.io/v1
kind: GpuQuota
metadata: {name: search-h100}
spec: {match: {project: search, gpuModel: H100}, pool: product-h100, guaranteed: 2, limit: 8}
---
apiVersion: gpuledger.io/v1
kind: GpuQuota
metadata: {name: a100}
spec: {match: {gpuModel: A100}, limit: 8, nodes: Fixed, reclaim: {after: 10m, minRuntime: 30m}}
---
apiVersion: gpuledger.io/v1
kind: GpuQuota
metadata: {name: research-a100}
spec: {pool: a100, guaranteed: 4, limit: 8}
---
apiVersion: gpuledger.io/v1
kind: GpuQuota
metadata: {name: product-a100}
spec: {pool: a100, guaranteed: 4, limit: 8}
---
apiVersion: gpuledger.io/v1
kind: GpuQuota
metadata: {name: vision-a100}
spec: {match: {project: vision, gpuModel: A100}, pool: research-a100, guaranteed: 2, limit: 8}
---
apiVersion: gpuledger.io/v1
kind: GpuQuota
metadata: {name: speech-a100}
spec: {match: {project: speech, gpuModel: A100}, pool: research-a100, guaranteed: 2, limit: 8}
---
apiVersion: gpuledger.io/v1
kind: GpuQuota
metadata: {name: search-a100}
spec: {match: {project: search, gpuModel: A100}, pool: product-a100, guaranteed: 4, limit: 8}
---
# For the other models, so that no pod is released to one of those while its nodes are full.
apiVersion: gpuledger.io/v1
kind: GpuQuota
metadata: {name: all}
spec: {limit: "100%"}
