# The operator fills in `webhooks` once it answers, so a first install or a missing image blocks no pod.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: gpuledger
---
# The operator fills in `data`. Shipping the Secret spares it the right to create Secrets.
apiVersion: v1
kind: Secret
metadata:
  name: gpuledger-webhook-tls
  namespace: gpuledger-system
type: Opaque
---
apiVersion: v1
kind: Service
metadata:
  name: gpuledger
  namespace: gpuledger-system
  labels: &operator
    app.kubernetes.io/name: gpuledger
    app.kubernetes.io/component: operator
spec:
  selector: *operator
  ports:
    - {name: webhook, port: 443, targetPort: 9443, protocol: TCP}
    - {name: metrics, port: 8080, targetPort: 8080, protocol: TCP}
---
# The API server tries these two halves of the replicas in turn. The operator labels its pods.
apiVersion: v1
kind: Service
metadata:
  name: gpuledger-a
  namespace: gpuledger-system
spec:
  selector: {app.kubernetes.io/name: gpuledger, app.kubernetes.io/component: operator, gpuledger.io/half: a}
  ports:
    - {name: webhook, port: 443, targetPort: 9443, protocol: TCP}
---
apiVersion: v1
kind: Service
metadata:
  name: gpuledger-b
  namespace: gpuledger-system
spec:
  selector: {app.kubernetes.io/name: gpuledger, app.kubernetes.io/component: operator, gpuledger.io/half: b}
  ports:
    - {name: webhook, port: 443, targetPort: 9443, protocol: TCP}
