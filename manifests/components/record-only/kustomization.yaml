# Keeps the ledger and the quotas' status, and gates nothing.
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
                  - {name: GPULEDGER_RECORD_ONLY, value: "true"}
