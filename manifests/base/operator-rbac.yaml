apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpuledger
  namespace: gpuledger-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuledger
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceclaimtemplates, resourceslices, deviceclasses]
    verbs: [list, watch]
  # To record that a Job's deadline ended a pod that waited.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get]
  # The owners and PodGroups that tell the size of a group.
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [get]
  - apiGroups: [leaderworkerset.x-k8s.io]
    resources: [leaderworkersets]
    verbs: [get]
  - apiGroups: [kubeflow.org]
    resources: [mpijobs, pytorchjobs, tfjobs, xgboostjobs, paddlejobs, jaxjobs]
    verbs: [get]
  - apiGroups: [scheduling.volcano.sh, scheduling.run.ai, scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [get]
  - apiGroups: [scheduling.k8s.io]
    resources: [podgroups, workloads]
    verbs: [get]
  # `release` is no API call: protection.yaml asks for it of whoever removes the gate.
  - apiGroups: [gpuledger.io]
    resources: [gpuquotas]
    verbs: [list, watch, release]
  - apiGroups: [gpuledger.io]
    resources: [gpuquotas/status]
    verbs: [patch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [gpuledger]
    verbs: [get, patch]
  # What the operator makes itself. It creates them by applying, to which RBAC's names do apply.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [zzzzzzzz-gpuledger]
    verbs: [get, create, patch, delete]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingadmissionpolicies, mutatingadmissionpolicybindings]
    resourceNames: [gpuledger-gate, gpuledger-tolerations]
    verbs: [get, create, patch, delete]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [gpuledger-protection, gpuledger-priority]
    verbs: [get]
  # To ask who scrapes /metrics, and whether they may.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuledger
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpuledger}
subjects:
  - {kind: ServiceAccount, name: gpuledger, namespace: gpuledger-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpuledger
  namespace: gpuledger-system
rules:
  # RBAC cannot limit `create` to one name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [gpuledger]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [gpuledger-webhook-tls]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [gpuledger-line]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpuledger
  namespace: gpuledger-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpuledger}
subjects:
  - {kind: ServiceAccount, name: gpuledger, namespace: gpuledger-system}
