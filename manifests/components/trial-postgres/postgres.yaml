apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpuledger-postgres
  namespace: gpuledger-system
  labels:
    app.kubernetes.io/part-of: gpuledger
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: &postgres
      app.kubernetes.io/name: gpuledger
      app.kubernetes.io/component: postgres
  template:
    metadata:
      labels: *postgres
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: postgres
          image: postgres:17
          env:
            - {name: POSTGRES_USER, value: trial}
            - {name: POSTGRES_DB, value: trial}
            - name: POSTGRES_PASSWORD
              valueFrom:
                secretKeyRef: {name: gpuledger-database, key: password}
            # A folder below the mount, because initdb refuses one that holds lost+found.
            - {name: PGDATA, value: /var/lib/postgresql/data/pgdata}
          ports:
            - {name: postgres, containerPort: 5432, protocol: TCP}
          readinessProbe:
            exec:
              command: [pg_isready, --host=127.0.0.1, --username=trial]
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql/data}
            - {name: socket, mountPath: /var/run/postgresql}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: gpuledger-postgres}
        - {name: socket, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: gpuledger-postgres
  namespace: gpuledger-system
  labels:
    app.kubernetes.io/part-of: gpuledger
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 10Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: gpuledger-postgres
  namespace: gpuledger-system
  labels:
    app.kubernetes.io/part-of: gpuledger
spec:
  selector:
    app.kubernetes.io/name: gpuledger
    app.kubernetes.io/component: postgres
  ports:
    - {name: postgres, port: 5432, targetPort: 5432, protocol: TCP}
---
# It has no TLS, so only pods of this namespace may connect.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: gpuledger-postgres
  namespace: gpuledger-system
  labels:
    app.kubernetes.io/part-of: gpuledger
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: gpuledger
      app.kubernetes.io/component: postgres
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
      ports:
        - {port: 5432, protocol: TCP}
