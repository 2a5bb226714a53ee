# A pod with nodeName cannot carry a gate. This refuses such GPU pods, which otherwise count but are never held.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - policy.yaml
