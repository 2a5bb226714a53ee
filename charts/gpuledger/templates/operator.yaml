{{- range include "gpuledger.read" (list . "manifests/base/operator-rbac.yaml") | fromJsonArray }}
{{- if eq .kind "ServiceAccount" }}
{{- include "gpuledger.annotate" (list . $.Values.operator.serviceAccountAnnotations) }}
{{- end }}
{{- include "gpuledger.write" . }}
{{- end }}

{{- range list "user-roles" "webhook" "protection" }}
{{- include "gpuledger.copy" (list $ (printf "manifests/base/%s.yaml" .)) }}
{{- end }}

{{- if .Values.eviction.enabled }}
{{- include "gpuledger.copy" (list . "manifests/components/eviction/rbac.yaml") }}
{{- end }}

{{- range include "gpuledger.read" (list . "manifests/base/operator.yaml") | fromJsonArray }}
{{- if eq .kind "Deployment" }}
{{- $template := .spec.template }}
{{- $_ := set .spec "replicas" $.Values.operator.replicas }}
{{- with $.Values }}
{{- $byMode := dict "webhook" (dict "admission" "webhook") "fail-open" (dict "failurePolicy" "Ignore") }}
{{- $eviction := dict "eviction" (.eviction.dryRun | ternary "dry-run" "") "evictionsPerMinute" .eviction.perMinute }}
{{- range list .settings (get $byMode .admission.mode | default dict) $eviction }}
{{- include "gpuledger.settings" (list $template .) }}
{{- end }}
{{- include "gpuledger.database" (list $ $template .database.existingSecret) }}
{{- include "gpuledger.prometheus" (list $ $template) }}
{{- include "gpuledger.pod" (list $ $template .operator.pod) }}
{{- end }}
{{- end }}
{{- include "gpuledger.write" . }}
{{- end }}
