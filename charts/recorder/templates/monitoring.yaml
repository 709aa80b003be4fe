{{- if .Values.monitoring.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "recorder.metadata" . | nindent 2 }}
    {{- range $key, $value := .Values.monitoring.labels }}
    {{ quote $key }}: {{ quote $value }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "recorder.selector" . | nindent 6 }}
  podMetricsEndpoints: [{port: metrics}]
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "recorder.metadata" . | nindent 2 }}
    {{- range $key, $value := .Values.monitoring.labels }}
    {{ quote $key }}: {{ quote $value }}
    {{- end }}
spec:
  {{- /* Each release's rules are for its own namespace, or two releases would alert twice. */}}
  {{- .Files.Get "files/alerts.yaml" | replace `namespace=~".*"` (printf "namespace=%q" .Release.Namespace) | nindent 2 }}
{{- end }}
