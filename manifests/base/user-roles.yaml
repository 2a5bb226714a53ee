# Nobody is bound to the ClusterRoles. Quotas are cluster-scoped, so a binding must be a ClusterRoleBinding.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuledger-quota-reader
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [gpuledger.io]
    resources: [gpuquotas]
    verbs: [get, list, watch]
---
# For `gpuledger queue` and `gpuledger why`. Listing pods shows their specs, environment variables included.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuledger-queue-reader
rules:
  - apiGroups: [""]
    resources: [pods, nodes, namespaces]
    verbs: [get, list]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceclaimtemplates, resourceslices, deviceclasses]
    verbs: [list]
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
  - apiGroups: [gpuledger.io]
    resources: [gpuquotas]
    verbs: [get, list, watch]
---
# For a scraper. Without it, /metrics leaves out the series that name people and runs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuledger-metrics-reader
rules:
  - nonResourceURLs: [/metrics]
    verbs: [get]
---
# The leader fills in `data` with the places in line. They name no pod, person or quota.
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpuledger-line
  namespace: gpuledger-system
---
# The leader writes the queue's settings on its Lease, so that commands and the site answer by the same rules.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpuledger-settings-reader
  namespace: gpuledger-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [gpuledger]
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [gpuledger-line]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpuledger-settings-reader
  namespace: gpuledger-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpuledger-settings-reader}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
