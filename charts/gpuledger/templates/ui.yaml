{{- if .Values.ui.enabled }}
{{- $ui := .Values.ui }}
{{- $isOpen := and $ui.ingress.enabled (not $ui.proxyPort) }}
{{- range include "gpuledger.read" (list . "manifests/components/ui/ui.yaml") | fromJsonArray }}
{{- if eq .kind "ServiceAccount" }}
{{- include "gpuledger.annotate" (list . $ui.serviceAccountAnnotations) }}
{{- else if eq .kind "Deployment" }}
{{- $template := .spec.template }}
{{- $own := dict "uiBanner" $ui.banner "uiAllowedHosts" $ui.ingress.host "uiListenAddress" ($isOpen | ternary "0.0.0.0" "") }}
{{- include "gpuledger.settings" (list $template $own) }}
{{- include "gpuledger.database" (list $ $template $ui.existingSecret) }}
{{- include "gpuledger.prometheus" (list $ $template) }}
{{- include "gpuledger.pod" (list $ $template $ui.pod) }}
{{- end }}
{{- include "gpuledger.write" . }}
{{- end }}

{{- if or $ui.ingress.enabled $ui.proxyPort }}
---
apiVersion: v1
kind: Service
metadata:
  name: gpuledger-ui
  namespace: gpuledger-system
  labels: {app.kubernetes.io/part-of: gpuledger}
spec:
  selector: {app.kubernetes.io/name: gpuledger, app.kubernetes.io/component: ui}
  ports:
    - {name: http, port: 80, targetPort: {{ $ui.proxyPort | default 8000 }}, protocol: TCP}
{{- end }}

{{- with $ui.ingress }}
{{- if .enabled }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: gpuledger-ui
  namespace: gpuledger-system
  labels: {app.kubernetes.io/part-of: gpuledger}
  annotations: {{ toJson .annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ toJson . }}
  {{- end }}
  {{- if .tlsSecret }}
  tls:
    - {hosts: [{{ toJson .host }}], secretName: {{ toJson .tlsSecret }}}
  {{- end }}
  rules:
    - host: {{ toJson .host }}
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: gpuledger-ui, port: {name: http}}}}
{{- end }}
{{- end }}
{{- end }}
