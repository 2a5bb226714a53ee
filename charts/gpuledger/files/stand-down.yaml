# The Job exists only during an uninstall, and nothing else uses this account.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpuledger-stand-down
  namespace: gpuledger-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuledger-stand-down
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, mutatingadmissionpolicybindings]
    resourceNames: [gpuledger, zzzzzzzz-gpuledger, gpuledger-gate]
    verbs: [delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, patch]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceclaimtemplates, resourceslices, deviceclasses]
    verbs: [list]
  - apiGroups: [gpuledger.io]
    resources: [gpuquotas]
    verbs: [list, release]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuledger-stand-down
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpuledger-stand-down}
subjects:
  - {kind: ServiceAccount, name: gpuledger-stand-down, namespace: gpuledger-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpuledger-stand-down
  namespace: gpuledger-system
rules:
  - apiGroups: [apps]
    resources: [deployments/scale]
    resourceNames: [gpuledger]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpuledger-stand-down
  namespace: gpuledger-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpuledger-stand-down}
subjects:
  - {kind: ServiceAccount, name: gpuledger-stand-down, namespace: gpuledger-system}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: gpuledger-stand-down
  namespace: gpuledger-system
spec:
  backoffLimit: 2
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gpuledger
        app.kubernetes.io/component: stand-down
    spec:
      serviceAccountName: gpuledger-stand-down
      restartPolicy: Never
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: stand-down
          args: [stand-down, "--yes"]
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
