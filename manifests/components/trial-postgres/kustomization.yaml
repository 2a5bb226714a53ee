# One Postgres pod for trying gpuledger out. It has no backup and no TLS, and its password is public.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - postgres.yaml
secretGenerator:
  - name: gpuledger-database
    namespace: gpuledger-system
    options:
      disableNameSuffixHash: true
      labels:
        app.kubernetes.io/part-of: gpuledger
    literals:
      - password=trial-only
      - url=postgresql://trial:trial-only@gpuledger-postgres.gpuledger-system.svc:5432/trial
