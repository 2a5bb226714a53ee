# The web site. It listens on its pod's loopback and has no Service, so only `kubectl port-forward` reaches it.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - ui.yaml
