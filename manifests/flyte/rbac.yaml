# Lets Flyte's cluster resource manager apply gpuquota.yaml. It never deletes what it made.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuledger-flyte
rules:
  - apiGroups: [gpuledger.io]
    resources: [gpuquotas]
    verbs: [create, get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuledger-flyte
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpuledger-flyte}
subjects:
  # The flyte-core chart's account. Change it if yours has another name or namespace.
  - {kind: ServiceAccount, name: flyteadmin, namespace: flyte}
