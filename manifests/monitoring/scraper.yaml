# An account for Prometheus to scrape as. Its token crosses the pod network in the clear, so it has this one right.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpuledger-scraper
  namespace: gpuledger-system
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
metadata:
  name: gpuledger-scraper
  namespace: gpuledger-system
  annotations:
    kubernetes.io/service-account.name: gpuledger-scraper
type: kubernetes.io/service-account-token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuledger-scraper
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpuledger-metrics-reader}
subjects:
  - {kind: ServiceAccount, name: gpuledger-scraper, namespace: gpuledger-system}
