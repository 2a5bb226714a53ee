apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpuledger
  namespace: gpuledger-system
  labels: &operator
    app.kubernetes.io/name: gpuledger
    app.kubernetes.io/component: operator
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: *operator
  template:
    metadata:
      labels: *operator
    spec:
      serviceAccountName: gpuledger
      priorityClassName: gpuledger-operator
      # The Service's own variables (GPULEDGER_PORT, ...) would land among the operator's settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      # Preferences, so that a cluster with one node or no zones still runs both replicas.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: *operator}
          matchLabelKeys: [pod-template-hash]
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: topology.kubernetes.io/zone
                labelSelector: {matchLabels: *operator}
      containers:
        - name: operator
          image: gpuledger:0.3.0
          args: [run]
          env:
            - name: GPULEDGER_LISTEN_ADDRESS
              value: 0.0.0.0
            - name: GPULEDGER_METRICS_PORT
              value: "8080"
            # Served in every mode, so that any replica can answer midway through a change of mode.
            - name: GPULEDGER_WEBHOOK_PORT
              value: "9443"
            - name: GPULEDGER_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: gpuledger-database, key: url, optional: true}
          ports:
            - {name: webhook, containerPort: 9443, protocol: TCP}
            - {name: metrics, containerPort: 8080, protocol: TCP}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 3
          lifecycle:
            # Keeps the webhook answering until every API server has dropped this pod from the Service.
            preStop:
              sleep: {seconds: 10}
          # No CPU limit: throttling would delay the creation of every GPU pod.
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gpuledger
  namespace: gpuledger-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: gpuledger
      app.kubernetes.io/component: operator
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: gpuledger-operator
value: 1000000000
description: Keeps workloads from preempting gpuledger, without which no GPU pod starts.
