apiVersion: v2
name: gpuledger
description: Queues GPU pods by quota, shares idle GPUs between teams, and remembers where each task ran
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.30.0-0"
annotations:
  licenses: Apache-2.0
