apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpuledger-ui
  namespace: gpuledger-system
  labels:
    app.kubernetes.io/part-of: gpuledger
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuledger-ui
  labels:
    app.kubernetes.io/part-of: gpuledger
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpuledger-queue-reader}
subjects:
  - {kind: ServiceAccount, name: gpuledger-ui, namespace: gpuledger-system}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpuledger-ui
  namespace: gpuledger-system
  labels:
    app.kubernetes.io/part-of: gpuledger
spec:
  replicas: 1
  selector:
    matchLabels: &ui
      app.kubernetes.io/name: gpuledger
      app.kubernetes.io/component: ui
  template:
    metadata:
      labels: *ui
    spec:
      serviceAccountName: gpuledger-ui
      # A Service named gpuledger-ui would set GPULEDGER_UI_PORT.
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: ui
          image: gpuledger:0.3.0
          args: [ui]
          env:
            # Not the operator's Secret, whose user may write. See read-only-role.sql.
            - name: GPULEDGER_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: gpuledger-ui-database, key: url, optional: true}
          # The kubelet's own HTTP probe cannot reach loopback.
          livenessProbe:
            exec:
              command:
                - python
                - -c
                - >-
                  import http.client, os;
                  site = http.client.HTTPConnection("127.0.0.1", int(os.getenv("GPULEDGER_UI_PORT", 8000)));
                  site.request("GET", "/healthz"); assert site.getresponse().status == 200
            initialDelaySeconds: 20
            periodSeconds: 30
            timeoutSeconds: 15
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
