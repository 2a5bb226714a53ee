# While no replica answers, GPU pods are created without the gate. They count against quotas but are not held.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: gpuledger, namespace: gpuledger-system}
      spec:
        template:
          spec:
            containers:
              - name: operator
                env:
                  - {name: GPULEDGER_FAILURE_POLICY, value: Ignore}
