apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuledger-eviction
  labels:
    app.kubernetes.io/part-of: gpuledger
rules:
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # So that no group is evicted in part because its budget allows only some of it to go.
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  # So that no node is freed for a pod whose volumes are elsewhere.
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [get]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuledger-eviction
  labels:
    app.kubernetes.io/part-of: gpuledger
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpuledger-eviction}
subjects:
  - {kind: ServiceAccount, name: gpuledger, namespace: gpuledger-system}
