# One Postgres pod for trying gpuledger out. It has no backup and no TLS, and waits for the Secret gpuledger-database.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - postgres.yaml
