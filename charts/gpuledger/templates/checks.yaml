{{- if ne .Release.Namespace "gpuledger-system" }}
{{- fail (printf "gpuledger runs only in the namespace gpuledger-system, and not in %s. Pass --namespace gpuledger-system --create-namespace." .Release.Namespace) }}
{{- end }}
{{- with .Values }}
{{- if and (not .prometheus.url) (or .prometheus.headers .prometheus.tokenFile .prometheus.caFile) }}
{{- fail "prometheus.headers, tokenFile and caFile need prometheus.url." }}
{{- end }}
{{- if and .ui.ingress.enabled (not (and .ui.enabled .ui.ingress.host)) }}
{{- fail "ui.ingress.enabled needs ui.enabled and ui.ingress.host." }}
{{- end }}
{{- if and .ui.ingress.enabled (not .ui.proxyPort) (not (and .ui.ingress.hasLogin .networkPolicy.enabled)) }}
{{- fail "The site shows everyone's names and costs, so ui.ingress needs a login. Set ui.proxyPort to a login proxy in its pod, or set ui.ingress.hasLogin and networkPolicy.enabled." }}
{{- end }}
{{- if and .ui.ingress.enabled .networkPolicy.enabled (not .networkPolicy.uiFrom) }}
{{- fail "With a NetworkPolicy, name your ingress controller in networkPolicy.uiFrom, or it cannot reach the site." }}
{{- end }}
{{- if and .batch.enabled (not .batch.region) }}
{{- fail "batch.enabled needs batch.region." }}
{{- end }}
{{- end }}
