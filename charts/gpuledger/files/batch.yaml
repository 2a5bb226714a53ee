apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpuledger-batch
  namespace: gpuledger-system
---
# To ask who scrapes /metrics, and whether they may.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuledger-batch
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:auth-delegator"}
subjects:
  - {kind: ServiceAccount, name: gpuledger-batch, namespace: gpuledger-system}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpuledger-batch
  namespace: gpuledger-system
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: &batch
      app.kubernetes.io/name: gpuledger
      app.kubernetes.io/component: batch
  template:
    metadata:
      labels: *batch
    spec:
      serviceAccountName: gpuledger-batch
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: collector
          args: [collect-batch]
          env:
            - {name: GPULEDGER_LISTEN_ADDRESS, value: 0.0.0.0}
            - {name: GPULEDGER_METRICS_PORT, value: "8080"}
            - name: GPULEDGER_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: gpuledger-database, key: url}
          ports:
            - {name: metrics, containerPort: 8080, protocol: TCP}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: gpuledger-batch
  namespace: gpuledger-system
  labels: &batch
    app.kubernetes.io/name: gpuledger
    app.kubernetes.io/component: batch
spec:
  selector: *batch
  ports:
    - {name: metrics, port: 8080, targetPort: 8080, protocol: TCP}
