{{- /* Before Helm deletes anything, a Job stops the operator, removes the webhook and releases every held pod. */}}
{{- /* Only the Job is a hook. Argo CD never finds a cluster-scoped hook that it has made, and waits for ever. */}}
{{- range include "gpuledger.read" (list . "stand-down.yaml") | fromJsonArray }}
{{- if eq .kind "Job" }}
{{- $hook := dict "helm.sh/hook" "pre-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- include "gpuledger.annotate" (list . $hook) }}
{{- $placed := pick ($.Values.operator.pod | default dict) "nodeSelector" "tolerations" "securityContext" }}
{{- include "gpuledger.pod" (list $ .spec.template $placed) }}
{{- end }}
{{- include "gpuledger.write" . }}
{{- end }}
