# A GPU pod that no engine owns, so labels name its project and user.
apiVersion: v1
kind: Pod
metadata:
  name: evaluate
  labels:
    gpuledger.io/project: vision
    gpuledger.io/user: user-b
  annotations:
    sandbox.gpuledger.io/run-seconds: "30" # For the sandbox's kubelet, which runs no container.
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: busybox
      command: [sleep, "30"]
      resources:
        limits:
          nvidia.com/gpu: 2
