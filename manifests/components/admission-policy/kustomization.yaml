# The API server adds the gate itself, so an outage of the operator only makes GPU pods wait.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - policy.yaml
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
                  - {name: GPULEDGER_ADMISSION, value: policy}
