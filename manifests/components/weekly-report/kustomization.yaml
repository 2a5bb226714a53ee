# Mails each person their report on Mondays. It needs the Secrets gpuledger-database and gpuledger-smtp.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - cronjob.yaml
