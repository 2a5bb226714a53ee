# Two workers that get their GPUs together or not at all.
apiVersion: batch/v1
kind: Job
metadata:
  name: pretrain
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    metadata:
      labels:
        gpuledger.io/project: vision
        gpuledger.io/group: pretrain
        gpuledger.io/group-size: "2"
      annotations:
        sandbox.gpuledger.io/run-seconds: "30"
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "30"]
          resources:
            limits:
              nvidia.com/gpu: 1
