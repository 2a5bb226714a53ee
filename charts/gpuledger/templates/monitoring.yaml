{{- with .Values.serviceMonitor }}
{{- if .enabled }}
{{- include "gpuledger.copy" (list $ "manifests/monitoring/scraper.yaml") }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: gpuledger
  namespace: gpuledger-system
  labels: {{ merge (dict "app.kubernetes.io/part-of" "gpuledger") .labels | toJson }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: gpuledger}
  endpoints:
    - port: metrics
      interval: {{ toJson .interval }}
      # Some series name a task's own namespace and pod.
      honorLabels: true
      authorization:
        credentials: {name: gpuledger-scraper, key: token}
{{- end }}
{{- end }}

{{- if .Values.alerts.enabled }}
{{- $rules := include "gpuledger.read" (list . "manifests/monitoring/alerts.yaml") | fromJsonArray | first }}
{{- $metadata := dict "name" "gpuledger" "namespace" "gpuledger-system" "labels" (deepCopy .Values.alerts.labels) }}
{{- include "gpuledger.write" (dict "apiVersion" "monitoring.coreos.com/v1" "kind" "PrometheusRule" "metadata" $metadata "spec" $rules) }}
{{- end }}

{{- with .Values.dashboards }}
{{- if .enabled }}
{{- range $path, $content := $.Files.Glob "files/dashboards/*.json" }}
{{- $name := printf "gpuledger-%s" (base $path) }}
{{- $metadata := pick $.Values.dashboards "labels" "annotations" | deepCopy }}
{{- $_ := merge $metadata (dict "name" (trimSuffix ".json" $name) "namespace" ($.Values.dashboards.namespace | default "gpuledger-system")) }}
{{- include "gpuledger.write" (dict "apiVersion" "v1" "kind" "ConfigMap" "metadata" $metadata "data" (dict $name (toString $content))) }}
{{- end }}
{{- end }}
{{- end }}
