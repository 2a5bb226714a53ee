# Five one-GPU tasks of 20 seconds each, against a quota of two.
apiVersion: gpuledger.io/v1
kind: GpuQuota
metadata:
  name: vision
spec:
  match: {project: vision}
  limit: 2
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 5
  parallelism: 5
  template:
    metadata:
      labels: {gpuledger.io/project: vision, gpuledger.io/user: user-a}
      annotations: {sandbox.gpuledger.io/run-seconds: "20"}
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          resources:
            limits: {nvidia.com/gpu: 1}
