{{- /* Clients look for the pod by its name, so a namespace has one recorder and this is fixed. */}}
{{- define "recorder.name" }}nemo-k8s-recorder{{ end }}

{{- define "recorder.selector" -}}
app.kubernetes.io/name: {{ include "recorder.name" . }}
{{- end }}

{{- define "recorder.metadata" -}}
name: {{ include "recorder.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{ include "recorder.selector" . }}
  app.kubernetes.io/instance: {{ .Release.Name | quote }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}
