apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../crds
  - namespace.yaml
  - operator-rbac.yaml
  - user-roles.yaml
  - webhook.yaml
  - protection.yaml
  - operator.yaml
labels:
  - pairs:
      app.kubernetes.io/part-of: gpuledger
